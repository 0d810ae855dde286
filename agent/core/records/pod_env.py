"""The environment variables through which the launcher and the provider address the agent."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agent.core.store.address import SECRET_VARIABLES, VARIABLE_PREFIX, StoreAddress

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
GPUS = "MAYFLY_POD_GPUS"  # how many NVIDIA GPUs must work
MIN_CUDA = "MAYFLY_MIN_CUDA"
WEBHOOK = "MAYFLY_WEBHOOK"
WEBHOOK_FORMAT = "MAYFLY_WEBHOOK_FORMAT"
PULSE_FD = "MAYFLY_PULSE_FD"  # where the entrypoint listens for signs of life
SIGNED_URL = "MAYFLY_SIGNED_URL_"  # and a number
RUNPOD_API = "MAYFLY_RUNPOD_API"
VAST_API = "MAYFLY_VAST_API"
AGENT_EXIT = "MAYFLY_AGENT_EXIT"  # set when an agent is called back after a crash
AGENT_SHA256 = "MAYFLY_AGENT_SHA256"  # of the agent that a stock image fetches from the store
BOOT = "MAYFLY_BOOT_"  # and a number: the packed entrypoint for a stock image, in pieces
SSH_LISTEN = "MAYFLY_SSH_LISTEN"
SHARED_PROJECT = "MAYFLY_SHARED_PROJECT"  # set for a run that shares its pod
OWN_COPY = "MAYFLY_OWN_COPY"  # and that run is isolated
NODES = "MAYFLY_POD_NODES"
TRACE_ENDING = "MAYFLY_TRACE_ENDING"  # note each rung of the ladder in the store first

# Tells the entrypoint that nothing is left to do. Not 0, which any stray program returns.
EXIT_DONE = 86

DEFAULT_RUNPOD_API = "https://api.runpod.io"
DEFAULT_VAST_API = "https://console.vast.ai"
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
# What each cloud injects: the pod's id, and a key that can end it.
_INJECTED = {
    "runpod": ("RUNPOD_POD_ID", "RUNPOD_API_KEY"),
    "vast": ("CONTAINER_ID", "CONTAINER_API_KEY"),
}


def is_key(name: str) -> bool:
    """Whether a variable's value is masked wherever it shows."""
    return name in KEY_VARIABLES or name in SECRET_VARIABLES or name.startswith(SIGNED_URL)


def is_private(name: str) -> bool:
    """Whether a variable is kept from the job."""
    return (
        is_key(name)
        or name.startswith((VARIABLE_PREFIX, BOOT))
        or name in (POD_NAME, PULSE_FD, LINEAGE, AGENT_EXIT, SHARED_PROJECT, OWN_COPY, NODES)
        or name in ("MAYFLY_BOOTSTRAP", AGENT_SHA256, TRACE_ENDING)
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
        return self.get(_INJECTED[self.provider][0] if self.is_rented else POD_NAME)

    @property
    def is_rented(self) -> bool:
        return self.provider in _INJECTED

    @property
    def provider_keys(self) -> dict[str, str]:
        names = {"pod_key": _INJECTED[self.provider][1], "account_key": ACCOUNT_KEY}
        return {whose: key for whose, name in names.items() if (key := self.get(name))}

    @property
    def is_member(self) -> bool:
        """Whether this agent has one run of a shared pod, and another agent has the pod."""
        return bool(self.get(SHARED_PROJECT))

    @property
    def nodes(self) -> int:
        return int(self.get(NODES, "1"))

    @property
    def node(self) -> int:
        return int(self.get("NODE_RANK")) if self.nodes > 1 else 0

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
