"""How to reach a store, in a form that travels to the pod as environment variables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace

VARIABLE_PREFIX = "MAYFLY_STORE_"
POD_KEY = f"{VARIABLE_PREFIX}POD_KEY"  # set if the pod has keys of its own: a packed `Ticket`
AGENT_URL = f"{VARIABLE_PREFIX}AGENT_URL"  # signed and percent-encoded, for a stock image
SECRET_VARIABLES = [
    *(VARIABLE_PREFIX + name for name in ("ACCESS_KEY", "SECRET_KEY", "SESSION_TOKEN")),
    POD_KEY,
    AGENT_URL,
]


@dataclass(frozen=True)
class StoreAddress:
    url: str = ""  # s3://bucket/prefix, or an absolute directory
    endpoint: str = ""
    region: str = ""
    access_key: str = field(default="", repr=False)
    secret_key: str = field(default="", repr=False)
    session_token: str = field(default="", repr=False)
    # Characters that results' keys must not hold, in hex, which no shell or provider alters.
    avoided_hex: str = ""
    ca_bundle: str = ""  # a path on this machine, so it does not travel

    @property
    def is_s3(self) -> bool:
        return self.url.startswith("s3://")

    @property
    def bucket_and_prefix(self) -> tuple[str, str]:
        """The prefix is empty, or ends with a slash."""
        bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        return bucket, f"{prefix.strip('/')}/".lstrip("/")

    def to_env(self) -> dict[str, str]:
        sent = asdict(replace(self, ca_bundle=""))
        return {VARIABLE_PREFIX + name.upper(): value for name, value in sent.items() if value}

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> StoreAddress:
        return cls(**{f.name: env.get(VARIABLE_PREFIX + f.name.upper(), "") for f in fields(cls)})
