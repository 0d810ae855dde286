"""Whether a run is alive at a given moment. Every command that needs to know asks here."""

import enum
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol

from agent.core.records.model import Phase, PodState, Status
from agent.core.records.run import Result, State

SILENT_AFTER_S = 120
# For this long, a run without a pod may be one whose launcher is still creating it.
CREATION_WINDOW = timedelta(minutes=3)


class Stage(enum.Enum):
    STARTING = "its agent has not reported yet"
    WORKING = "its agent reports"
    SILENT = "its agent has stopped reporting, and the pod is not known to be down"
    HELD = "it has ended, and its pod is kept running for debugging"
    OVER = "it has ended, and something says how"
    LOST = "its pod went down without a result"


class Liveness(NamedTuple):
    stage: Stage
    quiet_s: float  # since its last heartbeat or, if there was none, since its creation
    hold_left_s: float  # of `keep_on_failure`, whatever has become of the pod
    pod_bills: bool  # the provider shows its pod, running or stopped

    @property
    def is_over(self) -> bool:
        return self.stage in (Stage.HELD, Stage.OVER, Stage.LOST)

    @property
    def is_held(self) -> bool:
        return self.stage is Stage.HELD

    @property
    def needs_pod(self) -> bool:
        """Whether the run has a use for its pod: it has not ended, or it is held."""
        return self.is_held or not self.is_over

    @property
    def is_at_rest(self) -> bool:
        """Whether it has ended and no pod is seen, so that nothing writes to its folders."""
        return self.is_over and not self.pod_bills

    @property
    def silent_s(self) -> float:
        """Zero unless its heartbeat is overdue."""
        return self.quiet_s if self.stage is Stage.SILENT else 0


class SignsOfLife(Protocol):
    """The part of a `RunStatus` by which it is judged."""

    status: str
    pod_state: str
    created_at: datetime
    heartbeat_at: datetime | None
    held_until: datetime | None


def judge_liveness(
    run: SignsOfLife, moment: datetime, silent_after_s: float = SILENT_AFTER_S
) -> Liveness:
    quiet_s = (moment - (run.heartbeat_at or run.created_at)).total_seconds()
    hold_left_s = max(0, (run.held_until - moment).total_seconds()) if run.held_until else 0
    status, pod_state = Status(run.status), PodState(run.pod_state)
    if hold_left_s and pod_state.is_live and status.is_over:  # a guest works on a held pod
        stage = Stage.HELD
    elif status == Status.LOST:
        stage = Stage.LOST
    elif status.is_over:
        stage = Stage.OVER
    elif run.heartbeat_at is None:
        stage = Stage.STARTING
    elif is_silent(run.heartbeat_at, moment, silent_after_s):
        stage = Stage.SILENT
    else:
        stage = Stage.WORKING
    return Liveness(stage, quiet_s, hold_left_s, pod_state.exists)


def is_silent(
    heartbeat_at: datetime, moment: datetime, silent_after_s: float = SILENT_AFTER_S
) -> bool:
    return (moment - heartbeat_at).total_seconds() > silent_after_s


def is_lost(
    pod_id: str | None, pod_state: PodState, created_at: datetime, moment: datetime
) -> bool:
    """For a run that has no result: whether none can come, because its pod is down."""
    is_being_created = pod_id is None and moment - created_at < CREATION_WINDOW
    return pod_state.is_down and not is_being_created


def has_checked_host(report: State | Result | None) -> bool:
    """Whether an agent has got past its first phase, in which it can still refuse the run."""
    if isinstance(report, State):
        return report.phase != Phase.STARTING
    return report is not None
