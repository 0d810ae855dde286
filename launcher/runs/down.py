"""Ends pods from the launcher's side. A pod is gone only when its provider says so."""

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.errors import MayflyError, StoreError
from agent.core.records.model import LaunchRole, Phase, PodState, Reason, Status
from agent.core.records.run import Launch, Outcome, State
from agent.core.records.wishes import Wish
from agent.core.results.joining import node_records
from launcher.base.errors import ProviderError
from launcher.base.text import duration
from launcher.providers.base import Provider
from launcher.runs.fleet import Fleet
from launcher.runs.liveness import Stage, is_silent
from launcher.runs.status import RunStatus, may_hold_only_copy
from launcher.runs.wishes import state_wish

CONFIRM_TIMEOUT_S = 30.0
POLL_S = 0.5
# A pod on this machine removes its own work directory, if it is given the time to end itself.
TIDY_UP_S = 6.0
FORCED = Outcome(
    Status.CANCELLED, Reason.FORCED, "Removed by `launcher down --force`, without saving."
)
NEVER_STARTED = Outcome(
    Status.CANCELLED, Reason.CANCELLED, "Removed by `launcher down` before it started."
)


def bring_down(fleet: Fleet, run_id: str, force: bool, timeout_s: float) -> None:
    """Stop the job, wait until its outputs are saved, and delete its pod. Repeatable.

    Without `force`, a pod that may have unsaved results is left, with a MayflyError. A shared pod
    is deleted with the last of its members.
    """
    launch = fleet.launch(run_id)
    run, outcome = _stop_job(fleet, fleet.status(run_id), force, timeout_s)
    if launch.role is LaunchRole.MEMBER:
        if outcome:
            record_ending(fleet, run_id, launch, outcome)
        _end_shared_pod_if_unused(fleet, run_id, launch.shared_pod, force, timeout_s)
    else:
        _end_own_pod(fleet, run, launch, outcome, force)


def remove_pod(
    provider: Provider, pod_name: str, pod_id: str | None, clock: Clock = SYSTEM_CLOCK
) -> None:
    """Delete the pod, or with no id every pod of that name. Returns once they are seen to go."""
    try:
        ids = [pod_id] if pod_id else [pod.id for pod in provider.pods() if pod.name == pod_name]
        for each in ids:
            provider.terminate(each)
        if not _gone_within(provider, ids, CONFIRM_TIMEOUT_S, clock):
            raise ProviderError("The provider accepted the deletion but still shows the pod.")
    except ProviderError as error:
        raise ProviderError(
            f"The pod {pod_id or pod_name} may still be billing. {error} "
            "Run `launcher down` again, or delete it in the provider's console."
        ) from None


def record_ending(fleet: Fleet, run_id: str, launch: Launch, outcome: Outcome | None) -> None:
    """Write down when the launcher ended the run, and why. An earlier outcome is kept."""
    state_wish(fleet.records(run_id), Wish(ended=outcome, ended_at=fleet.clock.now()))


def nodes_at_work(fleet: Fleet, run: RunStatus) -> list[State]:
    """The heartbeats of a cluster's other nodes, which can go on after node 0 has ended."""
    if run.role is not LaunchRole.CLUSTER or run.outputs_complete:
        return []
    others = node_records(fleet.records(run.run_id), run.nodes)[1:]
    states = filter(None, (records.state() for records in others if not records.result()))
    return [state for state in states if not is_silent(state.heartbeat_at, fleet.clock.now())]


def _stop_job(
    fleet: Fleet, run: RunStatus, force: bool, timeout_s: float
) -> tuple[RunStatus, Outcome | None]:
    """Returns the run as it then stands, and the outcome to record if no agent will write one."""
    records, outcome = fleet.records(run.run_id), None
    if not run.is_over:
        outcome = FORCED if force else NEVER_STARTED
    has_busy_nodes = run.is_over and run.has_live_pod and not force and nodes_at_work(fleet, run)
    has_hold = run.held_until and run.role is not LaunchRole.MEMBER
    if outcome or has_busy_nodes or has_hold:
        try:
            # Also for a pod that has not started: if it escapes deletion, it ends itself.
            state_wish(records, Wish(cancel=True))
        except StoreError:
            if not force:
                raise
    if has_busy_nodes or (outcome and not force and records.state()):
        _wait_until_saved(fleet, run.run_id, timeout_s)
        return fleet.status(run.run_id), None
    return run, outcome


def _end_own_pod(
    fleet: Fleet, run: RunStatus, launch: Launch, outcome: Outcome | None, force: bool
) -> None:
    may_exist = run.pod_state != PodState.GONE
    if may_exist and may_hold_only_copy(run, launch) and not force:
        raise MayflyError(
            f"The pod {run.pod_id} may hold the only copy of the results. Start it again and it "
            f"saves them and ends, or discard them with `launcher down --force {run.run_id}`."
        )
    if run.liveness(fleet.clock.now()).stage is Stage.LOST:
        fleet.reporter.warn(f"{run.run_id} was lost. {run.detail}")
    provider = fleet.provider_of(launch)
    if launch.site and run.outputs_complete and run.pod_id:
        _gone_within(provider, [run.pod_id], TIDY_UP_S, fleet.clock)
    remove_pod(provider, launch.pod_name, run.pod_id, fleet.clock)
    if outcome or (run.held_until and may_exist):  # the end of a hold is the end of its cost
        try:
            record_ending(fleet, run.run_id, launch, outcome)
        except StoreError as error:
            fleet.reporter.warn(f"The pod is gone, but the store could not be told. {error}")


def _end_shared_pod_if_unused(
    fleet: Fleet, run_id: str, shared_pod: str, force: bool, timeout_s: float
) -> None:
    others = fleet.statuses([i for i in fleet.launch(shared_pod).members if i != run_id])
    if all(other.is_over for other in others):
        # Forcing one member must not discard the results of another.
        has_unsaved = any(
            other.phases and not other.outputs_complete and other.reason != Reason.FORCED
            for other in others
        )
        bring_down(fleet, shared_pod, force and not has_unsaved, timeout_s)


def _wait_until_saved(fleet: Fleet, run_id: str, timeout_s: float) -> None:
    """The timeout starts again at each heartbeat of an agent that is saving."""
    fleet.reporter.say(f"{run_id}: stopping the job and saving its outputs")
    clock, members = fleet.clock, fleet.launch(run_id).members
    deadline, last_beats = clock.monotonic() + timeout_s, None
    while True:
        run = fleet.status(run_id)
        nodes = nodes_at_work(fleet, run) if run.has_live_pod else []
        if run.is_over and not nodes:
            return
        going = [member for member in fleet.statuses(members) if not member.is_over]
        members = [member.run_id for member in going]
        agents: list[RunStatus | State] = [run, *going, *nodes]
        beats = [agent.heartbeat_at for agent in agents if agent.phase == Phase.SAVING]
        if beats and beats != last_beats:
            deadline, last_beats = clock.monotonic() + timeout_s, beats
        if clock.monotonic() > deadline:
            raise MayflyError(
                f"No result came within {duration(timeout_s)}, so the pod {run.pod_id} was left "
                "and still bills. Wait longer with --timeout, or discard its outputs with --force."
            )
        clock.sleep(2 * POLL_S)


def _gone_within(provider: Provider, pod_ids: list[str], seconds: float, clock: Clock) -> bool:
    deadline = clock.monotonic() + seconds
    while any(provider.get(pod_id) for pod_id in pod_ids):
        if clock.monotonic() > deadline:
            return False
        clock.sleep(POLL_S)
    return True
