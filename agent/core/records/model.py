"""The words for a run's state, and what follows from each. The docs' tables are tested on these."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple


class OpenEnum(str, enum.Enum):
    """Each member equals its stored text. A text that only a newer version knows still reads."""

    __str__ = str.__str__
    __repr__ = str.__repr__

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return type(self), (self.value,)

    @classmethod
    def _missing_(cls, value: object) -> Any:
        if not isinstance(value, str):
            return None
        unknown = str.__new__(cls, value)
        unknown._name_, unknown._value_ = value.upper(), value
        return unknown


class Status(OpenEnum):
    """How a run stands. An agent writes only the three in which a run can end by itself."""

    STARTING = "starting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    LOST = "lost"

    @property
    def is_over(self) -> bool:
        return self not in (Status.STARTING, Status.RUNNING)


class PodState(OpenEnum):
    """What the provider says of a pod."""

    STARTING = "starting"
    RUNNING = "running"
    STOPPED = "stopped"  # its GPU is released, but its disk is kept and still bills
    GONE = "gone"
    UNKNOWN = "unknown"  # the provider was not asked, or did not answer

    @property
    def is_live(self) -> bool:
        return self in (PodState.STARTING, PodState.RUNNING)

    @property
    def is_down(self) -> bool:
        """Whether it is certain that no agent runs there."""
        return self in (PodState.STOPPED, PodState.GONE)

    @property
    def exists(self) -> bool:
        """Whether it is certain that the pod is there, and so bills."""
        return self.is_live or self == PodState.STOPPED


class Phase(OpenEnum):
    """What a running run is doing, in the order in which the phases come."""

    QUEUED = "queued"  # waits for a pod, or for its turn on one; only the launcher derives it
    STARTING = "starting"
    PULLING = "pulling"
    SETUP = "setup"
    WAITING = "waiting"  # for the other nodes of its cluster
    READY = "ready"  # for `launcher ssh`, in place of training
    TRAINING = "training"
    SAVING = "saving"


class LaunchRole(enum.Enum):
    """What a run's launch record stands for. It is derived from the record, and never stored."""

    SINGLE = "a run with a pod of its own"
    SHARED_POD = "a pod that carries several runs, and has no command itself"
    MEMBER = "one of the runs on a shared pod"
    CLUSTER = "a run on several nodes, which the provider treats as one pod"
    KEEPER = "a pod whose command is `launcher keep`"

    @property
    def is_listed(self) -> bool:
        """Whether it is one of the user's own runs."""
        return self not in (LaunchRole.SHARED_POD, LaunchRole.KEEPER)

    @classmethod
    def of(cls, *, has_members: bool, is_member: bool, nodes: int, is_keeper: bool) -> LaunchRole:
        if is_keeper:
            return cls.KEEPER
        if has_members:
            return cls.SHARED_POD
        if is_member:
            return cls.MEMBER
        return cls.CLUSTER if nodes > 1 else cls.SINGLE


class Origin(enum.Enum):
    """Where the cause of an ending lies."""

    JOB = "The job"
    GUARD = "A guard"
    POD = "The pod"
    STORE = "The store"
    MAYFLY = "Mayfly"
    UNKNOWN = "A newer version"


class Traits(NamedTuple):
    """The policy that follows from a reason. Code asks this, and keeps no lists of reasons."""

    origin: Origin
    blames_host: bool = False  # another host may do better, so the launcher tries one
    never_ran: bool = False  # the job did not begin, so the same launch again starts it
    refuses_start: bool = False  # the agent turned the run down, so the launcher deletes the pod
    may_hold: bool = True  # `keep_on_failure` may hold the pod afterwards
    may_be_an_echo: bool = False  # in a cluster, another node's failure can be the real cause
    is_retried: bool = False  # the job is not to blame, so a keeper may go on with it


class Reason(OpenEnum):
    """Why a run did not succeed."""

    EXIT_CODE = "exit_code"
    SETUP_FAILED = "setup_failed"
    SIGNAL = "signal"
    COMMAND_NOT_FOUND = "command_not_found"
    CANNOT_EXECUTE = "cannot_execute"
    MISSING_MODULE = "missing_module"
    MISSING_LIBRARY = "missing_library"
    CUDA_OOM = "cuda_oom"
    HOST_OOM = "host_oom"
    SHARED_MEMORY = "shared_memory"
    DISK_FULL = "disk_full"
    DRIVER_TOO_OLD = "driver_too_old"
    UNSUPPORTED_GPU = "unsupported_gpu"
    MAX_RUNTIME = "max_runtime"
    MAX_COST = "max_cost"
    STALL = "stall"
    NAN = "nan"
    FAIL_FAST = "fail_fast"
    RUN_FAILED = "run_failed"
    PRUNED = "pruned"
    STAGE_FAILED = "stage_failed"
    PULL_TIMEOUT = "pull_timeout"
    SETUP_TIMEOUT = "setup_timeout"
    NO_CAPACITY = "no_capacity"
    CREATE_FAILED = "create_failed"
    START_TIMEOUT = "start_timeout"
    NEVER_STARTED = "never_started"
    BOOTSTRAP_FAILED = "bootstrap_failed"
    OVER_PRICE = "over_price"
    OUTBID = "outbid"
    NODE_LOST = "node_lost"
    NODE_FAILED = "node_failed"
    BAD_HOST = "bad_host"
    SYSTEM_ERROR = "system_error"
    INTERRUPTED = "interrupted"
    CRASH_LOOP = "crash_loop"
    SILENT = "silent"
    POD_GONE = "pod_gone"
    POD_STOPPED = "pod_stopped"
    CANCELLED = "cancelled"
    FORCED = "forced"
    PULL_FAILED = "pull_failed"
    STORE_UNWRITABLE = "store_unwritable"
    STORE_UNREACHABLE = "store_unreachable"
    UPLOAD_FAILED = "upload_failed"
    BAD_SPEC = "bad_spec"
    AGENT_CRASHED = "agent_crashed"


TRAITS: dict[str | None, Traits] = {
    Reason.EXIT_CODE: Traits(Origin.JOB, may_be_an_echo=True),
    Reason.SETUP_FAILED: Traits(Origin.JOB),
    Reason.SIGNAL: Traits(Origin.JOB, may_be_an_echo=True),
    Reason.COMMAND_NOT_FOUND: Traits(Origin.JOB),
    Reason.CANNOT_EXECUTE: Traits(Origin.JOB),
    Reason.MISSING_MODULE: Traits(Origin.JOB),
    Reason.MISSING_LIBRARY: Traits(Origin.JOB),
    Reason.CUDA_OOM: Traits(Origin.JOB),
    Reason.HOST_OOM: Traits(Origin.JOB),
    Reason.SHARED_MEMORY: Traits(Origin.JOB),
    Reason.DISK_FULL: Traits(Origin.JOB),
    Reason.DRIVER_TOO_OLD: Traits(Origin.JOB),
    Reason.UNSUPPORTED_GPU: Traits(Origin.JOB),
    Reason.MAX_RUNTIME: Traits(Origin.GUARD),
    Reason.MAX_COST: Traits(Origin.GUARD, may_hold=False),
    Reason.STALL: Traits(Origin.GUARD),
    Reason.NAN: Traits(Origin.GUARD),
    Reason.FAIL_FAST: Traits(Origin.GUARD),
    Reason.RUN_FAILED: Traits(Origin.GUARD),
    Reason.PRUNED: Traits(Origin.GUARD),
    Reason.STAGE_FAILED: Traits(Origin.GUARD),
    Reason.PULL_TIMEOUT: Traits(Origin.GUARD),
    Reason.SETUP_TIMEOUT: Traits(Origin.GUARD),
    Reason.NO_CAPACITY: Traits(Origin.POD, never_ran=True, is_retried=True),
    Reason.CREATE_FAILED: Traits(Origin.POD, never_ran=True, is_retried=True),
    Reason.START_TIMEOUT: Traits(Origin.POD, blames_host=True, never_ran=True, is_retried=True),
    Reason.NEVER_STARTED: Traits(Origin.POD, never_ran=True, is_retried=True),
    Reason.BOOTSTRAP_FAILED: Traits(Origin.POD, never_ran=True, is_retried=True),
    Reason.OVER_PRICE: Traits(Origin.POD, blames_host=True, never_ran=True, is_retried=True),
    Reason.OUTBID: Traits(Origin.POD, is_retried=True),
    Reason.NODE_LOST: Traits(Origin.POD, is_retried=True),
    Reason.NODE_FAILED: Traits(Origin.POD, may_be_an_echo=True),
    Reason.BAD_HOST: Traits(
        Origin.POD,
        blames_host=True,
        never_ran=True,
        refuses_start=True,
        may_hold=False,
        is_retried=True,
    ),
    Reason.SYSTEM_ERROR: Traits(Origin.POD),
    Reason.INTERRUPTED: Traits(Origin.POD, is_retried=True),
    Reason.CRASH_LOOP: Traits(Origin.POD, is_retried=True),
    Reason.SILENT: Traits(Origin.POD, is_retried=True),
    Reason.POD_GONE: Traits(Origin.POD, is_retried=True),
    Reason.POD_STOPPED: Traits(Origin.POD, is_retried=True),
    Reason.CANCELLED: Traits(Origin.POD),
    Reason.FORCED: Traits(Origin.POD),
    Reason.PULL_FAILED: Traits(Origin.STORE),
    Reason.STORE_UNWRITABLE: Traits(Origin.STORE),
    Reason.STORE_UNREACHABLE: Traits(Origin.STORE),
    Reason.UPLOAD_FAILED: Traits(Origin.STORE),
    Reason.BAD_SPEC: Traits(Origin.MAYFLY, refuses_start=True),
    Reason.AGENT_CRASHED: Traits(Origin.MAYFLY),
}


def traits_of(reason: str | None) -> Traits:
    """No reason, and one from a newer version, have the default of each trait."""
    return TRAITS.get(reason, Traits(Origin.UNKNOWN))


def is_as_intended(status: str, reason: str | None) -> bool:
    """Whether a run that ended so needs nothing more. Pruning is meant to stop most of a sweep."""
    return status == Status.SUCCEEDED or reason == Reason.PRUNED
