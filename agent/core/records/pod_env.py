"""The environment variables through which the launcher and the provider address the agent."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from agent.core import handover
from agent.core.records import pod_cloud
from agent.core.records.known_clouds import KNOWN_CLOUDS
from agent.core.records.pod_cloud import PodCloud
from agent.core.store.address import SECRET_VARIABLES, VARIABLE_PREFIX, StoreAddress

RUN_ID = "MAYFLY_RUN_ID"
POD_NAME = "MAYFLY_POD_NAME"
PROVIDER = "MAYFLY_PROVIDER"
WORK_DIR = "MAYFLY_WORK_DIR"
MOUNT = "MAYFLY_MOUNT"  # where the store should be mounted, if it is a network volume
KEEPS_DISK = "MAYFLY_KEEPS_DISK"  # the work directory survives a stop
UPLOAD_TIMEOUT = "MAYFLY_UPLOAD_TIMEOUT_S"  # not in the spec, as the store may be down
ACCOUNT_KEY = "MAYFLY_ACCOUNT_KEY"
LINEAGE = "MAYFLY_LINEAGE"  # the first attempt's id; it names a resumed run's directories
PRICE = "MAYFLY_PRICE_PER_HOUR"  # the catalogue's price, used until the real one is known
TRAFFIC_PRICE = "MAYFLY_TRAFFIC_PER_GB"  # set where traffic is billed apart
TRAFFIC_GB = "MAYFLY_TRAFFIC_GB"  # how much of it the stated worst case counts
GPUS = "MAYFLY_POD_GPUS"  # how many NVIDIA GPUs must work
MIN_CUDA = "MAYFLY_MIN_CUDA"
WEBHOOK = "MAYFLY_WEBHOOK"
WEBHOOK_FORMAT = "MAYFLY_WEBHOOK_FORMAT"
WEBHOOK_ABOUT = "MAYFLY_WEBHOOK_ABOUT"  # GROUP/PROJECT, percent-encoded; the store may be down
PULSE_FD = "MAYFLY_PULSE_FD"  # where the entrypoint listens for signs of life
SIGNED_URL = "MAYFLY_SIGNED_URL_"  # followed by a number
AGENT_EXIT = "MAYFLY_AGENT_EXIT"  # set when an agent is restarted after a crash
AGENT_SHA256 = "MAYFLY_AGENT_SHA256"  # of the agent that a stock image fetches from the store
WANTS_UV = "MAYFLY_WANTS_UV"  # set if a stock image is to fetch uv with the agent
BOOT = "MAYFLY_BOOT_"  # followed by a number: a piece of the packed entrypoint for a stock image
NEEDS_NEW_AGENT = "MAYFLY_NEEDS_NEW_AGENT"  # an older one in the image is passed over
SSH_LISTEN = "MAYFLY_SSH_LISTEN"
HAS_NEIGHBOURS = "MAYFLY_HAS_NEIGHBOURS"  # set if other runs of its pod work at the same time
SHARED_PROJECT = "MAYFLY_SHARED_PROJECT"  # set for a run that shares its pod
OWN_COPY = "MAYFLY_OWN_COPY"  # set if that run works in its own copy of the project
IS_GUEST = "MAYFLY_IS_GUEST"  # set if that run takes the project over from an earlier one
NODES = "MAYFLY_POD_NODES"
TRACE_ENDING = "MAYFLY_TRACE_ENDING"  # store each rung's name before it is tried

# Tells the entrypoint that nothing is left to do. Not 0, which any stray program returns.
EXIT_DONE = 86

LOCAL_PROVIDERS = ("local", "docker")  # any other provider bills until the pod is ended
DEFAULT_UPLOAD_TIMEOUT_S = 1800.0
DEFAULT_WORK_DIR = "/mayfly"

KEY_VARIABLES = frozenset(
    {
        ACCOUNT_KEY,
        WEBHOOK,
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "MAYFLY_REGISTRY_PASSWORD",
    }
).union(*(cloud.key_variables for cloud in KNOWN_CLOUDS.values()))


def is_key(name: str) -> bool:
    """Whether a variable holds a key at every cloud. In a pod, use `PodEnv.is_key`."""
    return name in KEY_VARIABLES or name in SECRET_VARIABLES or name.startswith(SIGNED_URL)


def is_private(name: str) -> bool:
    """Whether a variable is kept from jobs at every cloud. In a pod, use `PodEnv.is_private`."""
    return (
        is_key(name)
        or name.startswith((VARIABLE_PREFIX, BOOT, pod_cloud.VARIABLE_PREFIX))
        or name in (POD_NAME, PULSE_FD, LINEAGE, AGENT_EXIT, NODES)
        or name in (SHARED_PROJECT, OWN_COPY, HAS_NEIGHBOURS, IS_GUEST)
        or name in ("MAYFLY_BOOTSTRAP", AGENT_SHA256, WANTS_UV, TRACE_ENDING, NEEDS_NEW_AGENT)
        or name == handover.VARIABLE
    )


@dataclass(frozen=True)
class PodEnv:
    variables: Mapping[str, str] = field(repr=False)

    def get(self, name: str, default: str = "") -> str:
        return self.variables.get(name) or default

    @property
    def run_id(self) -> str:
        return self.get(RUN_ID)

    @cached_property
    def cloud(self) -> PodCloud:
        """The launcher's description, or else a built-in one. An unknown cloud has no ways."""
        name = self.get(PROVIDER)
        if name not in LOCAL_PROVIDERS and (sent := pod_cloud.from_variables(self.variables)):
            return sent
        # A pod that was started by hand at RunPod has only what RunPod injects.
        name = name or ("runpod" if self.get("RUNPOD_POD_ID") else "local")
        return KNOWN_CLOUDS.get(name) or PodCloud(name)

    @property
    def provider(self) -> str:
        return self.cloud.name

    @property
    def pod_id(self) -> str:
        # A local run on a rented machine must never take that machine's id for its own.
        return self.get(self.cloud.id_variable or POD_NAME)

    @property
    def is_rented(self) -> bool:
        return self.provider not in LOCAL_PROVIDERS

    @property
    def is_stand_in(self) -> bool:
        """Whether the cloud's API has been replaced by a test's, whose pods have no GPU."""
        return any(self.get(cloud.api_variable) for cloud in (self.cloud, *KNOWN_CLOUDS.values()))

    @property
    def api(self) -> str:
        """The origin of the cloud's API."""
        return self.get(self.cloud.api_variable, self.cloud.default_api).rstrip("/")

    @property
    def provider_keys(self) -> dict[str, str]:
        """The keys that may be able to end this pod, in the order in which to try them."""
        names = {"pod_key": self.cloud.key_variable, "account_key": ACCOUNT_KEY}
        return {whose: key for whose, name in names.items() if (key := self.get(name))}

    @property
    def is_member(self) -> bool:
        """Whether this agent runs one job of a shared pod, which another agent looks after."""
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
    def key_variables(self) -> dict[str, str]:
        return {name: value for name, value in self.variables.items() if self.is_key(name)}

    @property
    def without_keys(self) -> dict[str, str]:
        """The environment for a process of the agent's, which the job could read."""
        return {name: value for name, value in self.variables.items() if not self.is_key(name)}

    @property
    def keys(self) -> list[str]:
        return list(self.key_variables.values())

    def is_key(self, name: str) -> bool:
        """Whether a variable's value is masked wherever it shows."""
        return is_key(name) or name in self.cloud.key_variables

    def is_private(self, name: str) -> bool:
        """Whether a variable is kept from the job."""
        return is_private(name) or self.is_key(name)
