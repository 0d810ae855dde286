"""The environment variables through which the launcher and the provider address the agent."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agent.store.address import SECRET_VARIABLES, VARIABLE_PREFIX, StoreAddress

RUN_ID = "MAYFLY_RUN_ID"
POD_NAME = "MAYFLY_POD_NAME"
PROVIDER = "MAYFLY_PROVIDER"
WORK_DIR = "MAYFLY_WORK_DIR"
MOUNT = "MAYFLY_MOUNT"  # where the store should be mounted, if it is a network volume
KEEPS_DISK = "MAYFLY_KEEPS_DISK"  # the work directory survives a stop
UPLOAD_TIMEOUT = "MAYFLY_UPLOAD_TIMEOUT_S"  # not in the spec: it must be known with the store down
ACCOUNT_KEY = "MAYFLY_ACCOUNT_KEY"
LINEAGE = "MAYFLY_LINEAGE"  # the first run's id, which names a resumed run's directories too
PRICE = "MAYFLY_PRICE_PER_HOUR"  # the catalogue's, until the real one is known
GPUS = "MAYFLY_GPUS"  # how many NVIDIA GPUs must work
MIN_CUDA = "MAYFLY_MIN_CUDA"
WEBHOOK = "MAYFLY_WEBHOOK"
WEBHOOK_FORMAT = "MAYFLY_WEBHOOK_FORMAT"
PULSE_FD = "MAYFLY_PULSE_FD"  # where the entrypoint listens for signs of life
SIGNED_URL = "MAYFLY_SIGNED_URL_"  # and a number
RUNPOD_API = "MAYFLY_RUNPOD_API"
AGENT_EXIT = (
    "MAYFLY_AGENT_EXIT"  # the entrypoint sets it when it calls the agent back after a crash
)

DEFAULT_RUNPOD_API = "https://api.runpod.io"
DEFAULT_UPLOAD_TIMEOUT_S = 1800.0
DEFAULT_WORK_DIR = "/mayfly"

KEY_VARIABLES = frozenset(
    {
        ACCOUNT_KEY,
        WEBHOOK,
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "CONTAINER_API_KEY",
        "MAYFLY_REGISTRY_PASSWORD",
        "RUNPOD_API_KEY",
        "RUNPOD_S3_ACCESS_KEY",
        "RUNPOD_S3_SECRET",
        "VAST_API_KEY",
    }
)


def is_key(name: str) -> bool:
    """Whether a variable's value is masked wherever it shows."""
    return name in KEY_VARIABLES or name in SECRET_VARIABLES or name.startswith(SIGNED_URL)


def is_private(name: str) -> bool:
    """Whether a variable is kept from the job."""
    return (
        is_key(name)
        or name.startswith(VARIABLE_PREFIX)
        or name in (POD_NAME, PULSE_FD, LINEAGE, AGENT_EXIT)
    )


@dataclass(frozen=True)
class PodEnv:
    variables: Mapping[str, str] = field(repr=False)

    def get(self, name: str, default: str = "") -> str:
        return self.variables.get(name) or default

    @property
    def run_id(self) -> str:
        return self.get(RUN_ID)

    @property
    def provider(self) -> str:
        return self.get(PROVIDER, "runpod" if self.get("RUNPOD_POD_ID") else "local")

    @property
    def pod_id(self) -> str:
        # A local run on a rented machine must never take that machine's id for its own.
        return self.get("RUNPOD_POD_ID" if self.provider == "runpod" else POD_NAME)

    @property
    def store(self) -> StoreAddress:
        return StoreAddress.from_env(self.variables)

    @property
    def work_dir(self) -> Path:
        return Path(self.get(WORK_DIR, DEFAULT_WORK_DIR))

    @property
    def upload_timeout_s(self) -> float:
        return float(self.get(UPLOAD_TIMEOUT) or DEFAULT_UPLOAD_TIMEOUT_S)

    @property
    def keys(self) -> list[str]:
        return [value for name, value in self.variables.items() if is_key(name)]
