"""What a run's records and its provider say, put together into one status."""

from datetime import datetime, timedelta
from typing import Literal

import msgspec

from agent.records import Launch, Outcome, Phase, Result, State, now

Status = Literal["starting", "running", "succeeded", "failed", "cancelled", "lost"]
PodState = Literal["starting", "running", "stopped", "gone", "unknown"]

# How long a run without a pod may be one whose launcher is still creating it.
CREATION_WINDOW = timedelta(minutes=3)


class RunStatus(msgspec.Struct, kw_only=True):
    """One item of `--json`."""

    run_id: str
    project: str
    model: str
    name: str = ""  # tells the runs of a group apart: the model and its parameters
    group: str | None = None
    params: dict[str, str] = {}
    provider: str
    pod_id: str | None
    pod_name: str
    pod_state: PodState
    gpu: str | None
    price_per_hour: float | None
    status: Status
    phase: str | None = None
    progress: str = ""
    attempts: int = 1
    reason: str | None = None
    detail: str = ""
    exit_code: int | None = None
    cost: float | None = None
    shared_pod: str | None = None  # the run that pulled and set up for this one
    pod_cost: float | None = None  # of the whole pod, which several runs may share
    nodes: int = 1
    phases: list[Phase] = []
    created_at: datetime
    heartbeat_at: datetime | None = None
    finished_at: datetime | None = None
    held_until: datetime | None = None
    outputs_complete: bool = False

    @property
    def has_live_pod(self) -> bool:
        return self.pod_state in ("starting", "running")

    @property
    def is_held(self) -> bool:
        return self.has_live_pod and self.held_until is not None and self.held_until > now()

    @property
    def is_over(self) -> bool:
        return self.status not in ("starting", "running")


def derive_status(
    run_id: str,
    launch: Launch,
    state: State | None,
    result: Result | None,
    pod_state: PodState,
    moment: datetime,
) -> RunStatus:
    run = RunStatus(
        run_id=run_id,
        project=launch.project,
        model=launch.model,
        provider=launch.provider,
        pod_id=launch.pod_id or (state.pod_id if state else None),
        pod_name=launch.pod_name,
        pod_state=pod_state,
        gpu=launch.gpu,
        price_per_hour=launch.price_per_hour,
        status="running" if state else "starting",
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
    elif pod_state in ("gone", "stopped") and not being_created:
        run.status, run.reason = "lost", f"pod_{pod_state}"
        run.detail = _why_lost(launch, state, pod_state).replace("RUN", run_id)
        run.finished_at = run.heartbeat_at or launch.created_at
    elif state:
        run.phase, run.progress = state.phase, state.progress
    run.attempts = result.attempts if result else state.attempt if state else 1
    if result:
        run.outputs_complete = result.outputs_complete
        run.held_until = result.held_until and (launch.held_until or result.held_until)

    billed_until = run.finished_at or moment
    if run.has_live_pod:
        billed_until = moment
    elif run.held_until:
        billed_until = min(run.held_until, launch.ended_at or moment)
    run.cost = launch.cost_until(billed_until)
    return run


def may_hold_only_copy(run: RunStatus, launch: Launch) -> bool:
    """Whether the pod's disk outlives a stop and can have results that the store lacks."""
    never_ran = run.heartbeat_at is None and run.reason != "upload_failed"
    return launch.keeps_disk and not (never_ran or run.outputs_complete)


def _why_lost(launch: Launch, state: State | None, pod_state: PodState) -> str:
    when = f"while {state.phase}" if state else "before its agent had reported"
    if pod_state == "gone":
        return f"The pod disappeared {when}, with no result. Go on with `launcher resume RUN`."
    if launch.keeps_disk and state:
        return (
            f"The pod was stopped {when}. Its disk, which still bills, may hold the only copy of "
            "the results: start the pod again and it saves them and ends."
        )
    return f"The pod was stopped {when}. Remove it with `launcher down`."
