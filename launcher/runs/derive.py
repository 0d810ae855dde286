"""Puts what a run's records and its provider say together into one status.

The statuses that are derived here keep RUN_PLACEHOLDER in their detail, so that a shared pod's
detail can be passed on to its members. `for_user` fills it in.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from agent.core.records.budget import GIVING_UP_S
from agent.core.records.log import last_lines
from agent.core.records.model import LaunchRole, Phase, PodState, Reason, Status
from agent.core.records.pod_env import DEFAULT_UPLOAD_TIMEOUT_S
from agent.core.records.run import RUN_PLACEHOLDER, Launch, Outcome, Result, State, with_run_id
from launcher.image.older_agent import OLD_AGENT
from launcher.runs.liveness import CREATION_WINDOW, is_lost
from launcher.runs.retry_rule import is_retry_due
from launcher.runs.status import RunStatus

_ELSEWHERE = f"`launcher resume {RUN_PLACEHOLDER}` runs it on a new pod."
POD_ENDED_FIRST = Outcome.failed(
    Reason.NEVER_STARTED, f"The pod ended before the run had begun. {_ELSEWHERE}"
)
NEVER_SENT = Outcome.failed(
    Reason.NEVER_STARTED, "Its launcher stopped before it had told the pod. Spawn it again."
)


class Records(NamedTuple):
    """What is known of one run."""

    launch: Launch
    state: State | None = None
    result: Result | None = None
    entrypoint_error: bytes | None = None
    seen_down_at: datetime | None = None  # when its pod was first seen down, with no result


def for_user(run: RunStatus) -> RunStatus:
    """Fill in the run's id, and turn the enums into plain text, which any serialiser takes."""
    return replace(
        run,
        detail=with_run_id(run.detail, run.run_id),
        status=str(run.status),
        pod_state=str(run.pod_state),
        phase=run.phase and str(run.phase),
        reason=run.reason and str(run.reason),
    )


def derive_status(
    run_id: str, records: Records, pod_state: PodState, moment: datetime
) -> RunStatus:
    launch, state, result, *_ = records
    run = RunStatus(
        run_id=run_id,
        project=launch.project,
        model=launch.model,
        name=launch.name or launch.model,
        group=launch.group or None,
        position=launch.position,
        params=launch.params,
        is_pod=launch.role is LaunchRole.SHARED_POD,
        nodes=launch.nodes,
        machine=launch.machine or None,
        provider=launch.provider,
        pod_id=launch.pod_id or launch.pod_id_given(state),
        pod_name=launch.pod_name,
        pod_state=pod_state,
        gpu=launch.gpu,
        price_per_hour=launch.price_per_hour,
        status=Status.RUNNING if state else Status.STARTING,
        created_at=launch.created_at,
        heartbeat_at=state.heartbeat_at if state else None,
        earlier_runs=launch.follows or list(filter(None, [launch.lineage])),
        retried_as=launch.retried_as or None,
        is_keeper=launch.is_keeper,
        is_guest=launch.is_guest,
        owner=launch.owner or None,
        command=launch.command,
        git_commit=launch.git.commit if launch.git else None,
        git_dirty=launch.git.dirty if launch.git else None,
        image=launch.image or _image_in_settings(launch),
    )
    if terms := launch.keeping:
        run.retries_left, run.keeper = terms.retries_left, terms.keeper or None
    if launch.is_queued and not (state or result):
        run.phase = Phase.QUEUED
    elif ending := _ending(run, records, moment):
        outcome, run.finished_at = ending
        run.status, run.reason = outcome.status, outcome.reason
        run.detail, run.exit_code = outcome.detail, outcome.exit_code
    elif state:
        run.phase, run.progress = state.phase, state.progress
    if latest := result or state:
        run.attempts = latest.attempts if isinstance(latest, Result) else latest.attempt
        run.phases, run.metrics = latest.phases, latest.metrics
        run.warnings, run.command = latest.warnings or [], latest.command or run.command
        if summary := latest.metrics:
            run.score, run.score_metric = summary.score, summary.score_metric
            run.goal, run.diverged = summary.goal, summary.diverged
        if is_from_older_agent(latest) and launch.agent_format > 1:
            run.warnings = [f"{OLD_AGENT} `launcher build-push` renews it."]
    if result:
        run.outputs_complete = result.outputs_complete
        run.unsaved_guest = result.unsaved_guest or None
        if result.held_until:
            run.held_until = max(result.held_until, launch.held_until or result.held_until)
    billed_until, lent_s = billing_end(run, launch, moment), result.lent_s if result else 0
    if result and run.held_until:
        run.held_s = max(0, round((billed_until - result.finished_at).total_seconds() - lent_s, 1))
    if (cost := launch.cost_until(billed_until)) is not None:
        run.pod_cost = round(cost + (latest.traffic_cost if latest else 0), 6)
        # Guests pay for their own time.
        run.cost = max(0, round(run.pod_cost - (launch.price_per_hour or 0) * lent_s / 3600, 6))
    run.warnings = [*run.warnings, *filter(None, [launch.note])]
    return _concluded(run, records, launch)


def derive_member_status(
    run_id: str, records: Records, pod: RunStatus, pod_launch: Launch, moment: datetime
) -> RunStatus:
    """A run that shares a pod costs its part of the price, for the time that it ran."""
    launch, state, result, *_ = records
    run = derive_status(run_id, records, PodState.RUNNING, moment)
    run.shared_pod, run.pod_state, run.pod_cost = pod.run_id, pod.pod_state, pod.pod_cost
    run.gpu, run.machine, run.held_until = pod.gpu, pod.machine, pod.held_until
    run.image = pod.image
    if not launch.is_guest:
        run.warnings = list(dict.fromkeys([*pod.warnings, *run.warnings]))  # the pod ran `setup`
    run.price_per_hour = pod.price_per_hour and pod.price_per_hour / launch.lanes
    if launch.is_guest:
        if not (result or launch.ended):
            _follow_host(run, records, pod, pod_launch, moment)
    elif not (result or launch.ended) and pod.is_over:
        run.status, run.reason, run.phase = pod.status, pod.reason, None
        # Users never see the pod's own run, so its advice names the group.
        run.detail, run.finished_at = with_run_id(pod.detail, launch.group), pod.finished_at
        if pod.reason == Reason.FAIL_FAST:
            run.status = Status.CANCELLED
        elif state and pod.status != Status.LOST:
            run.status, run.reason = Status.LOST, Reason.POD_GONE
    elif not (run.is_over or state):
        run.phase = Phase.QUEUED if pod.phase == Phase.TRAINING else pod.phase
    hours = run.elapsed_s_at(moment) / 3600
    run.cost = run.price_per_hour and round(run.price_per_hour * hours, 6)
    return _concluded(run, records, pod_launch)


def _follow_host(
    run: RunStatus, records: Records, host: RunStatus, host_launch: Launch, moment: datetime
) -> None:
    """For a guest with no result. Its host has ended before it, so only the pod tells."""
    pod_state, state = PodState(host.pod_state), records.state
    was_sent = run.run_id in host_launch.guests or moment - run.created_at < CREATION_WINDOW
    if state and pod_state.is_down:
        outcome = _loss(host_launch, state, pod_state)
    elif state:
        return
    elif pod_state.is_down:
        outcome = POD_ENDED_FIRST
    elif not was_sent:
        outcome = NEVER_SENT
    else:
        run.phase = Phase.QUEUED
        return
    run.status, run.reason, run.detail = outcome.status, outcome.reason, outcome.detail
    run.phase, run.finished_at = None, run.heartbeat_at or run.created_at


def was_seen_down(launch: Launch, state: State | None) -> bool:
    """Whether a keeper has made sure that the pod is lost, and the pod has not reported since."""
    last_sign_at = state.heartbeat_at if state else launch.created_at
    return bool(launch.ended_at and launch.ended_at >= last_sign_at)


def _image_in_settings(launch: Launch) -> str | None:
    """An older launcher wrote it only there."""
    has_image = launch.pod_id and launch.provider != "local"
    return launch.settings.get("image", {}).get("reference") if has_image else None


def _concluded(run: RunStatus, records: Records, pod_launch: Launch) -> RunStatus:
    launch = records.launch
    run.retry_is_due = is_retry_due(run, launch, pod_launch, records.state)
    is_known = launch.follows or not launch.lineage  # an older launcher wrote down no cost
    if is_known and (run.cost is not None or launch.earlier_cost):
        run.total_cost = round((run.cost or 0) + launch.earlier_cost, 6)
    return run


def is_from_older_agent(report: State | Result) -> bool:
    """Whether an agent that reads only specs of format 1 wrote it. Those had no warnings."""
    return report.warnings is None


def _ending(
    run: RunStatus, records: Records, moment: datetime
) -> tuple[Outcome, datetime | None] | None:
    """How and when the run ended, by the best evidence that there is; None if it goes on."""
    launch, state, result, entrypoint_error, _ = records
    if written := result or launch.ended:
        detail = _with_placeholder(written.detail, run.run_id)
        outcome = Outcome(written.status, written.reason, detail, written.exit_code)
        return outcome, result.finished_at if result else launch.ended_at
    if entrypoint_error:
        reason = Reason.AGENT_CRASHED if state else Reason.BOOTSTRAP_FAILED
        return Outcome.failed(reason, " ".join(last_lines(entrypoint_error))), _unseen_end(records)
    pod_state = PodState(run.pod_state)
    if is_lost(run.pod_id, pod_state, launch.created_at, moment):
        return _loss(launch, state, pod_state), _unseen_end(records)
    return None


def _unseen_end(records: Records) -> datetime:
    """The latest that a pod is likely to have billed, given that it left no word of its end.

    An agent that cannot reach the store works on, and then retries for `upload_timeout`.
    """
    launch, state = records.launch, records.state
    if launch.ended_at and was_seen_down(launch, state):
        return launch.ended_at
    if state:
        limits = launch.settings.get("limits", {})
        retrying_s = limits.get("upload_timeout", DEFAULT_UPLOAD_TIMEOUT_S)
        latest = state.heartbeat_at + timedelta(seconds=retrying_s + GIVING_UP_S)
    elif launch.stop_at and not records.entrypoint_error:
        latest = launch.stop_at
    else:
        latest = launch.created_at + timedelta(seconds=launch.start_timeout_s)
    last_sign_at = state.heartbeat_at if state else launch.created_at
    return max(last_sign_at, min(records.seen_down_at or last_sign_at, latest))


def _with_placeholder(detail: str, run_id: str) -> str:
    """Take the run's id out of a stored detail.

    An agent of format 1 wrote a bare RUN in its place. Such records are still in stores, and older
    images still write them. This is the one place that reads the wording of a detail.
    """
    return detail.replace("resume RUN", f"resume {run_id}").replace(run_id, RUN_PLACEHOLDER)


def _loss(launch: Launch, state: State | None, pod_state: PodState) -> Outcome:
    when = f"while {state.phase}" if state else "before its agent had reported"
    resume = f"`launcher resume {RUN_PLACEHOLDER}`"
    if pod_state == PodState.GONE:
        detail = f"The pod disappeared {when}, with no result. Go on with {resume}."
        return Outcome(Status.LOST, Reason.POD_GONE, detail)
    if launch.interruptible:
        detail = (
            f"It was stopped {when}, most likely outbid. {resume} destroys it and goes on from "
            "the stored checkpoints. But if the store was down, its disk may have the only copy "
            f"of the results: then `launcher start {RUN_PLACEHOLDER}` saves them."
        )
        return Outcome(Status.LOST, Reason.OUTBID, detail)
    advice = "Remove it with `launcher down`."
    if launch.keeps_disk and state:
        advice = (
            "Its disk, which still bills, may hold the only copy of the results: "
            f"`launcher start {RUN_PLACEHOLDER}` saves them and ends the pod."
        )
    return Outcome(Status.LOST, Reason.POD_STOPPED, f"The pod was stopped {when}. {advice}")


def billing_end(run: RunStatus, launch: Launch, moment: datetime) -> datetime:
    if run.has_live_pod:
        return moment
    if run.held_until:
        return min(run.held_until, launch.ended_at or moment)
    # A pod that did not end itself has billed until a launcher removed it.
    return max(filter(None, (run.finished_at or moment, launch.ended_at)))
