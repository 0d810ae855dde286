"""Ends pods from the launcher's side. A pod is gone only when its provider says so."""

from datetime import datetime

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.errors import MayflyError, StoreError
from agent.core.records.model import LaunchRole, Phase, PodState, Reason, Status
from agent.core.records.run import Launch, Outcome, State
from agent.core.records.wishes import Wish
from launcher.base.errors import ProviderError
from launcher.base.text import duration
from launcher.providers.base import Provider
from launcher.runs.fleet import Fleet
from launcher.runs.lineage import next_id
from launcher.runs.liveness import Stage
from launcher.runs.pod_agents import at_work, unfinished_agents
from launcher.runs.status import RunStatus, may_hold_only_copy
from launcher.runs.wishes import read_wishes, state_wish

CONFIRM_TIMEOUT_S = 30.0
POLL_S = 0.5
RESULT_LOOKS = 10
LINGER_S = 30.0
RESTATE_EVERY_S = 15.0
# A pod on this machine removes its own work directory, if it is given the time to end itself.
TIDY_UP_S = 6.0
FORCED = Outcome(
    Status.CANCELLED, Reason.FORCED, "Removed by `launcher down --force`, without saving."
)
NEVER_STARTED = Outcome(
    Status.CANCELLED, Reason.CANCELLED, "Removed by `launcher down` before it started."
)


def bring_down_with_retry(fleet: Fleet, run_id: str, force: bool, timeout_s: float) -> None:
    """Like `bring_down`, and no keeper goes on with the run. A retry that one has begun ends too.

    The exception is `force` on a stopped pod that was retried, which only discards its disk.
    """
    if terms := (launch := fleet.launch(run_id)).keeping:
        run = fleet.status(run_id)
        # A keeper looks for this wish after it has recorded a retry, so one of us sees the other.
        for each in fleet.statuses(launch.members) or [run]:
            if each.retry_is_due or not each.is_over:
                state_wish(fleet.records(each.run_id), Wish(no_retry=True))
        retry = fleet.records(retry_id := next_id(fleet, run_id)).launch()
        is_retry = (
            retry and not retry.members and retry.keeping and retry.keeping.round == terms.round
        )
        if is_retry and not (force and run.pod_state == PodState.STOPPED):
            bring_down_with_retry(fleet, retry_id, force, timeout_s)
    bring_down(fleet, run_id, force, timeout_s)


def bring_down(fleet: Fleet, run_id: str, force: bool, timeout_s: float) -> None:
    """Stop the job, wait until its outputs are saved, and delete its pod. Repeatable.

    Without `force`, a pod that may have unsaved results is left, with a MayflyError. A shared pod
    is deleted with the last of its members, but outlasts a guest that was still at work.
    """
    launch, run = fleet.launch(run_id), fleet.status(run_id)
    keeps_pod = launch.is_guest and not takes_pod_along(fleet, run, force)
    run, outcome = _stop_job(fleet, run, launch, force, timeout_s)
    if launch.role is LaunchRole.MEMBER:
        if outcome:
            record_ending(fleet, run_id, outcome)
        if keeps_pod:
            fleet.reporter.say(
                f"Its pod stays until idle. `launcher down {launch.shared_pod}` ends it."
            )
        else:
            _end_shared_pod_if_unused(fleet, run_id, launch.shared_pod, force, timeout_s)
    else:
        _end_own_pod(fleet, run, launch, outcome, force)


def takes_pod_along(fleet: Fleet, guest: RunStatus, force: bool) -> bool:
    """A guest at work leaves the pod for the next try, and `--mine` leaves another's pod."""
    return (guest.is_over or force) and fleet.covers(fleet.launch(guest.pod_run_id))


def remove_pod(
    provider: Provider, pod_name: str, pod_id: str | None, clock: Clock = SYSTEM_CLOCK
) -> None:
    """Delete the pod, or with no id every pod of that name. Returns once they are seen to go."""
    try:
        ids = [pod_id] if pod_id else [pod.id for pod in provider.pods() if pod.name == pod_name]
        for each in ids:
            provider.terminate(each)
        if not gone_within(provider, ids, CONFIRM_TIMEOUT_S, clock):
            raise ProviderError("The provider accepted the deletion but still shows the pod.")
    except ProviderError as error:
        raise ProviderError(
            f"The pod {pod_id or pod_name} may still be billing. {error} "
            "Run `launcher down` again, or delete it in the provider's console."
        ) from None


def record_ending(
    fleet: Fleet, run_id: str, outcome: Outcome | None, ended_at: datetime | None = None
) -> None:
    """Write down when the run ended, by default now, and why. An earlier outcome is kept."""
    state_wish(fleet.records(run_id), Wish(ended=outcome, ended_at=ended_at or fleet.clock.now()))


def has_lingered(run: RunStatus, moment: datetime) -> bool:
    """Whether the pod bills on after its run, so that its cost needs the time of its removal."""
    return run.has_live_pod and (moment - (run.finished_at or moment)).total_seconds() > LINGER_S


def _stop_job(
    fleet: Fleet, run: RunStatus, launch: Launch, force: bool, timeout_s: float
) -> tuple[RunStatus, Outcome | None]:
    """Returns the run as it then stands, and the outcome to record if no agent will write one."""
    records, outcome = fleet.records(run.run_id), None
    if not run.is_over:
        outcome = FORCED if force else NEVER_STARTED
    is_busy = run.is_over and not force and at_work(fleet, unfinished_agents(fleet, run, launch))
    is_in_use = outcome or is_busy or (run.held_until and run.role is not LaunchRole.MEMBER)
    # A pod that has not started may escape deletion, and a stopped one may start again by itself.
    if is_in_use or not (run.outputs_complete or run.pod_state == PodState.GONE):
        try:
            state_wish(records, Wish(cancel=True))
        except StoreError as error:
            if is_in_use and not force:
                raise
            if not force and may_hold_only_copy(run, fleet.launch(run.pod_run_id)):
                fleet.reporter.warn(f"{run.run_id} could not be told to end. {error}")
    if is_busy or (outcome and not force and records.state()):
        return _wait_until_saved(fleet, run.run_id, launch, timeout_s), None
    return run, outcome


def _end_own_pod(
    fleet: Fleet, run: RunStatus, launch: Launch, outcome: Outcome | None, force: bool
) -> None:
    may_exist = run.pod_state != PodState.GONE
    is_precious = may_hold_only_copy(run, launch) and not force
    if may_exist and is_precious:
        raise _only_copy(run, run.run_id)
    if run.liveness(fleet.clock.now()).stage is Stage.LOST:
        fleet.reporter.warn(f"{run.run_id} was lost. {run.detail}")
    if is_precious and not launch.site:
        return  # if the provider is wrong to say that it is gone, a deletion would make it so
    provider = fleet.provider_of(launch)
    if launch.site and run.outputs_complete and run.pod_id:
        gone_within(provider, [run.pod_id], TIDY_UP_S, fleet.clock)
    remove_pod(provider, launch.pod_name, run.pod_id, fleet.clock)
    # The end of a hold is the end of its cost.
    if outcome or (run.held_until and may_exist) or has_lingered(run, fleet.clock.now()):
        try:
            record_ending(fleet, run.run_id, outcome)
        except StoreError as error:
            fleet.reporter.warn(f"The pod is gone, but the store could not be told. {error}")


def _only_copy(pod: RunStatus, run_id: str) -> MayflyError:
    way_on = f"`launcher start {run_id}` has it save them and end"
    if pod.has_live_pod:
        way_on = f"It saves them and ends if it can; see `launcher status {run_id}`"
    return MayflyError(
        f"The pod {pod.pod_id} may hold the only copy of the results, so it was left. {way_on}. "
        f"`launcher down --force {pod.run_id}` discards them."
    )


def _end_shared_pod_if_unused(
    fleet: Fleet, run_id: str, shared_pod: str, force: bool, timeout_s: float
) -> None:
    launch = fleet.launch(shared_pod)
    other_ids = [i for i in (*launch.members, *launch.guests) if i != run_id]
    others = fleet.statuses(other_ids)
    if not all(other.is_over for other in others):
        return
    if unreadable := sorted({*other_ids} - {other.run_id for other in others}):
        raise MayflyError(
            f"{run_id} has ended, but its pod was left: {unreadable[0]} cannot be read, and may "
            f"still work there. `launcher down {shared_pod}` ends all of the pod's runs."
        )
    # Forcing one member must not discard the results of another, or a guest those of its host.
    hosts = [] if launch.members else [fleet.status(shared_pod)]
    force = force and not any(
        other.phases and not other.outputs_complete and other.reason != Reason.FORCED
        for other in (*others, *hosts)
    )
    # Outbid members go on when the pod gets its GPU back, unless they too were told to end.
    outbid = (other.run_id for other in others if other.reason == Reason.OUTBID)
    if not (force or all(read_wishes(fleet.records(i)).cancel for i in outbid)):
        pod = fleet.status(shared_pod)
        if pod.pod_state == PodState.STOPPED and may_hold_only_copy(pod, launch):
            raise _only_copy(pod, run_id)
    bring_down(fleet, shared_pod, force, timeout_s)


def _wait_until_saved(fleet: Fleet, run_id: str, launch: Launch, timeout_s: float) -> RunStatus:
    """The timeout starts again at each heartbeat of an agent that is saving."""
    fleet.reporter.say(f"{run_id}: stopping the job and saving its outputs")
    clock, members = fleet.clock, launch.members
    deadline, last_beats, stated_at = clock.monotonic() + timeout_s, None, clock.monotonic()
    while True:
        run, others = fleet.status(run_id), []
        if run.is_over or run.role is LaunchRole.CLUSTER:
            others = at_work(fleet, unfinished_agents(fleet, run, launch))
        if run.is_over and not others:
            return run
        going = [member for member in fleet.statuses(members) if not member.is_over]
        members = [member.run_id for member in going]
        agents: list[RunStatus | State] = [run, *going, *others]
        beats = [agent.heartbeat_at for agent in agents if agent.phase == Phase.SAVING]
        if beats and beats != last_beats:
            deadline, last_beats = clock.monotonic() + timeout_s, beats
        if not beats and clock.monotonic() - stated_at > RESTATE_EVERY_S:
            # An old launcher, or one that died while writing, may have overwritten the wish.
            state_wish(fleet.records(run_id), Wish(cancel=True))
            stated_at = clock.monotonic()
        if clock.monotonic() > deadline:
            raise MayflyError(
                f"No result came within {duration(timeout_s)}, so the pod {run.pod_id} was left "
                "and still bills. Wait longer with --timeout, or discard its outputs with --force."
            )
        # Between looks at the provider, which limits them, the store alone shows the end sooner.
        for _ in range(RESULT_LOOKS):
            clock.sleep(2 * POLL_S / RESULT_LOOKS)
            if not run.is_over and fleet.records(run_id).result():
                break


def gone_within(provider: Provider, pod_ids: list[str], seconds: float, clock: Clock) -> bool:
    deadline = clock.monotonic() + seconds
    while any(provider.get(pod_id) for pod_id in pod_ids):
        if clock.monotonic() > deadline:
            return False
        clock.sleep(POLL_S)
    return True
