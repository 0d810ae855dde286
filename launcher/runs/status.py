"""The status of a run, as `--json` and the Python API show it."""

from collections.abc import Collection
from datetime import datetime

import msgspec

from agent.core.clock import SYSTEM_CLOCK
from agent.core.placeholders import Command
from agent.core.records.metrics_summary import Divergence, Summary
from agent.core.records.model import LaunchRole, Phase, PodState, Reason, Status, is_as_intended
from agent.core.records.run import Launch, PhaseStart
from launcher.runs.liveness import SILENT_AFTER_S, Liveness, judge_liveness
from launcher.runs.made_of import Provenance


class RunStatus(msgspec.Struct, kw_only=True):
    """One item of `--json`, so a new field changes that output.

    Users' programs get it too, so `status`, `pod_state`, `phase` and `reason` hold plain text.
    Each equals a member of the enum of that name.
    """

    run_id: str
    project: str
    model: str
    name: str = ""  # tells the runs of a group apart: the model and its parameters
    group: str | None = None
    position: int = 0  # in its group
    params: dict[str, str] = {}
    provider: str
    pod_id: str | None
    pod_name: str
    pod_state: str
    gpu: str | None
    machine: str | None = None
    price_per_hour: float | None
    status: str
    phase: str | None = None
    progress: str = ""
    attempts: int = 1
    reason: str | None = None
    detail: str = ""
    exit_code: int | None = None
    cost: float | None = None
    shared_pod: str | None = None  # for a member, the id of its pod's own run
    pod_cost: float | None = None  # of the whole pod, which several runs may share
    is_pod: bool = False  # a shared pod's own run, which lists do not show
    is_guest: bool = False  # a member that `spawn --on` sent to the pod of another run
    unsaved_guest: str | None = None  # the one that works on this run's pod, until it is saved
    held_s: float = 0  # how long its pod was held, without guests; `cost` counts that too
    total_cost: float | None = None  # with that of the earlier runs
    earlier_runs: list[str] = []  # the attempts that this one goes on from, the oldest first
    retries_left: int = 0
    retry_is_due: bool = False  # it has ended in a way that a keeper goes on from
    retried_as: str | None = None
    keeper: str | None = None  # the run of the pod that was asked for to keep its group
    is_keeper: bool = False  # such a run, which lists do not show
    score: float | None = None  # its best value of `score_metric`
    score_metric: str | None = None
    goal: str | None = None  # "min" or "max"
    diverged: Divergence | None = None
    owner: str | None = None
    command: Command | None = None  # as it was started; until then, as far as it is known
    git_commit: str | None = None
    git_dirty: bool | None = None
    image: str | None = None  # with its digest, where that is known
    provenance: Provenance | None = None  # it takes requests, so no list of runs has it
    nodes: int = 1
    phases: list[PhaseStart] = []
    metrics: Summary | None = None
    created_at: datetime
    heartbeat_at: datetime | None = None
    finished_at: datetime | None = None
    held_until: datetime | None = None
    outputs_complete: bool = False
    outputs_removed: bool = False  # by `rm`, wholly or in part
    checkpoints_removed: bool = False
    removed: bool = False  # by `rm`: only its cost is left, and lists do not show it
    warnings: list[str] = []

    @property
    def role(self) -> LaunchRole:
        return LaunchRole.of(
            has_members=self.is_pod,
            is_member=bool(self.shared_pod),
            nodes=self.nodes,
            is_keeper=self.is_keeper,
        )

    @property
    def pod_run_id(self) -> str:
        """The run whose records describe the pod: for a member its shared pod, else itself."""
        return self.shared_pod or self.run_id

    @property
    def has_live_pod(self) -> bool:
        return PodState(self.pod_state).is_live

    @property
    def is_over(self) -> bool:
        return Status(self.status).is_over

    @property
    def ended_as_intended(self) -> bool:
        """Whether it has succeeded, or was pruned."""
        return is_as_intended(self.status, self.reason)

    @property
    def is_queued(self) -> bool:
        """Whether it waits for a keeper to rent its pod."""
        return self.phase == Phase.QUEUED and not self.shared_pod

    @property
    def had_pod(self) -> bool:
        return bool(self.pod_id or self.phases or self.heartbeat_at)

    @property
    def is_pod_saved(self) -> bool:
        """Whether the store has its outputs, and those of every guest on its pod."""
        return self.outputs_complete and not self.unsaved_guest

    @property
    def was_saving(self) -> bool:
        """Whether its job had ended, and its results were not yet all in the store."""
        last_phase = self.phases[-1].name if self.phases else None
        return last_phase == Phase.SAVING and not self.outputs_complete

    def liveness(self, moment: datetime, silent_after_s: float = SILENT_AFTER_S) -> Liveness:
        return judge_liveness(self, moment, silent_after_s)

    def elapsed_s_at(self, moment: datetime) -> float:
        """How long it has run. A member's wait for its turn on the pod does not count."""
        began_at, ended_at = self.created_at, self.finished_at or moment
        if self.role is LaunchRole.MEMBER or self.is_queued:
            began_at = self.phases[0].began_at if self.phases else ended_at
        return max(0, (ended_at - began_at).total_seconds())

    # These three go by this machine's time. Code that has a clock calls the two methods above.

    @property
    def is_held(self) -> bool:
        return self.liveness(SYSTEM_CLOCK.now()).is_held

    @property
    def silent_s(self) -> float:
        return self.liveness(SYSTEM_CLOCK.now()).silent_s

    @property
    def elapsed_s(self) -> float:
        return self.elapsed_s_at(SYSTEM_CLOCK.now())


def group_of(run: RunStatus) -> tuple[str, str]:
    """Two projects can have groups of one name. A run without a group stands alone."""
    return run.project, run.group or run.run_id


def total_cost(runs: Collection[RunStatus]) -> float:
    """What their pods cost, and their earlier attempts. Each pod and attempt counts once."""
    listed = {run.run_id for run in runs}
    alone = (run for run in runs if run.total_cost and listed.isdisjoint(run.earlier_runs))
    earlier = sum((run.total_cost or 0) - (run.cost or 0) for run in alone)
    return earlier + sum({run.pod_name: run.pod_cost or 0 for run in runs}.values())


def may_hold_only_copy(run: RunStatus, launch: Launch) -> bool:
    """Whether the pod's disk outlives a stop and can have results that the store lacks."""
    never_ran = run.heartbeat_at is None and run.reason != Reason.UPLOAD_FAILED
    return launch.keeps_disk and bool(run.unsaved_guest or not (never_ran or run.outputs_complete))
