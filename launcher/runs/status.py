"""What a run's records and its provider say, put together into one status."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from agent.core.records.log import last_lines
from agent.core.records.metrics_summary import Summary
from agent.core.records.model import Phase, PodState, Reason, Status
from agent.core.records.run import Launch, Outcome, PhaseStart, Result, State, now
from launcher.image.older_agent import OLD_AGENT

# How long a run without a pod may be one whose launcher is still creating it.
CREATION_WINDOW = timedelta(minutes=3)
SILENT_AFTER_S = 120


class RunStatus(msgspec.Struct, kw_only=True):
    """One item of `--json`."""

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
    pod_state: PodState
    gpu: str | None
    machine: str | None = None
    price_per_hour: float | None
    status: Status
    phase: Phase | None = None
    progress: str = ""
    attempts: int = 1
    reason: Reason | None = None
    detail: str = ""
    exit_code: int | None = None
    cost: float | None = None
    shared_pod: str | None = None  # the run that pulled and set up for this one
    pod_cost: float | None = None  # of the whole pod, which several runs may share
    is_pod: bool = False  # a shared pod's own run, which lists do not show
    nodes: int = 1
    phases: list[PhaseStart] = []
    metrics: Summary | None = None
    created_at: datetime
    heartbeat_at: datetime | None = None
    finished_at: datetime | None = None
    held_until: datetime | None = None
    outputs_complete: bool = False
    warnings: list[str] = []

    @property
    def has_live_pod(self) -> bool:
        return self.pod_state.is_live

    @property
    def is_held(self) -> bool:
        return self.has_live_pod and self.held_until is not None and self.held_until > now()

    @property
    def is_over(self) -> bool:
        return self.status.is_over

    @property
    def was_saving(self) -> bool:
        """Whether its job had ended, and its results were not yet all in the store."""
        return (
            bool(self.phases) and self.phases[-1].name == Phase.SAVING and not self.outputs_complete
        )

    @property
    def silent_s(self) -> float:
        """Zero unless a live run's heartbeat is overdue."""
        quiet_s = (now() - self.heartbeat_at).total_seconds() if self.heartbeat_at else 0
        return quiet_s if quiet_s > SILENT_AFTER_S and not self.is_over else 0

    @property
    def elapsed_s(self) -> float:
        """Without the time that it waited for its turn on a shared pod."""
        began_at = self.created_at
        if self.shared_pod:
            began_at = self.phases[0].began_at if self.phases else self.finished_at or now()
        return max(0, ((self.finished_at or now()) - began_at).total_seconds())


class Records(NamedTuple):
    launch: Launch
    state: State | None = None
    result: Result | None = None
    last_words: bytes | None = None  # the entrypoint's


def total_cost(runs: Iterable[RunStatus]) -> float:
    return sum({run.pod_name: run.pod_cost or 0 for run in runs}.values())


def derive_status(
    run_id: str, records: Records, pod_state: PodState, moment: datetime
) -> RunStatus:
    launch, state, result, last_words = records
    run = RunStatus(
        run_id=run_id,
        project=launch.project,
        model=launch.model,
        name=launch.name or launch.model,
        group=launch.group or None,
        position=launch.position,
        params=launch.params,
        is_pod=bool(launch.members),
        nodes=launch.nodes,
        machine=launch.machine or None,
        provider=launch.provider,
        pod_id=launch.pod_id or (state.pod_id if state and launch.nodes == 1 else None),
        pod_name=launch.pod_name,
        pod_state=pod_state,
        gpu=launch.gpu,
        price_per_hour=launch.price_per_hour,
        status=Status.RUNNING if state else Status.STARTING,
        created_at=launch.created_at,
        heartbeat_at=state.heartbeat_at if state else None,
    )
    being_created = run.pod_id is None and moment - launch.created_at < CREATION_WINDOW
    ending: Result | Outcome | None = result or launch.ended
    if ending:
        run.status, run.reason = ending.status, ending.reason
        run.detail, run.exit_code = (
            ending.detail.replace("resume RUN", f"resume {run_id}"),
            ending.exit_code,
        )
        run.finished_at = result.finished_at if result else launch.ended_at
    elif last_words:
        run.status = Status.FAILED
        run.reason = Reason.AGENT_CRASHED if state else Reason.BOOTSTRAP_FAILED
        run.detail = " ".join(last_lines(last_words))
        run.finished_at = run.heartbeat_at or launch.created_at
    elif pod_state.is_down and not being_created:
        run.status, run.reason = Status.LOST, _reason_for_loss(launch, pod_state)
        run.detail = _why_lost(launch, state, pod_state).replace("RUN", run_id)
        run.finished_at = run.heartbeat_at or launch.created_at
    elif state:
        run.phase, run.progress = state.phase, state.progress
    run.attempts = result.attempts if result else state.attempt if state else 1
    if latest := result or state:
        run.phases, run.metrics = latest.phases, latest.metrics
        run.warnings = latest.warnings or []
        if latest.warnings is None and launch.agent_format > 1:
            run.warnings = [f"{OLD_AGENT} `launcher build-push` renews it."]
    if result:
        run.outputs_complete = result.outputs_complete
        run.held_until = result.held_until and (launch.held_until or result.held_until)

    billed_until = run.finished_at or moment
    if run.has_live_pod:
        billed_until = moment
    elif run.held_until:
        billed_until = min(run.held_until, launch.ended_at or moment)
    run.cost = run.pod_cost = launch.cost_until(billed_until)
    return run


def derive_member_status(
    run_id: str, records: Records, pod: RunStatus, moment: datetime
) -> RunStatus:
    """A run that shares a pod costs its part of the price, for the time that it ran."""
    launch, state, result, _ = records
    run = derive_status(run_id, records, PodState.RUNNING, moment)
    run.shared_pod, run.pod_state, run.pod_cost = pod.run_id, pod.pod_state, pod.cost
    run.gpu, run.machine, run.held_until = pod.gpu, pod.machine, pod.held_until
    run.warnings = list(dict.fromkeys([*pod.warnings, *run.warnings]))  # the pod ran `setup`
    run.price_per_hour = pod.price_per_hour and pod.price_per_hour / launch.lanes
    if not (result or launch.ended) and pod.is_over:
        run.status, run.reason, run.phase = pod.status, pod.reason, None
        run.detail, run.finished_at = pod.detail.replace(pod.run_id, launch.group), pod.finished_at
        if pod.reason == Reason.FAIL_FAST:
            run.status = Status.CANCELLED
        elif state and pod.status != Status.LOST:
            run.status, run.reason = Status.LOST, Reason.POD_GONE
    elif not (run.is_over or state):
        run.phase = Phase.QUEUED if pod.phase == Phase.TRAINING else pod.phase
    run.cost = run.price_per_hour and round(run.price_per_hour * run.elapsed_s / 3600, 6)
    return run


def may_hold_only_copy(run: RunStatus, launch: Launch) -> bool:
    """Whether the pod's disk outlives a stop and can have results that the store lacks."""
    never_ran = run.heartbeat_at is None and run.reason != Reason.UPLOAD_FAILED
    return launch.keeps_disk and not (never_ran or run.outputs_complete)


def _reason_for_loss(launch: Launch, pod_state: PodState) -> Reason:
    if pod_state == PodState.GONE:
        return Reason.POD_GONE
    return Reason.OUTBID if launch.interruptible else Reason.POD_STOPPED


def _why_lost(launch: Launch, state: State | None, pod_state: PodState) -> str:
    when = f"while {state.phase}" if state else "before its agent had reported"
    if pod_state == PodState.GONE:
        return f"The pod disappeared {when}, with no result. Go on with `launcher resume RUN`."
    if launch.interruptible:
        return (
            f"It was stopped {when}, most likely outbid. `launcher resume RUN` destroys it and "
            "goes on from the stored checkpoints. But if the store was down, its disk may have "
            "the only copy of the results: then start it again, and it saves them."
        )
    if launch.keeps_disk and state:
        return (
            f"The pod was stopped {when}. Its disk, which still bills, may hold the only copy of "
            "the results: start the pod again and it saves them and ends."
        )
    return f"The pod was stopped {when}. Remove it with `launcher down`."
