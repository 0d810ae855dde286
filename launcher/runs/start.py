"""Starts a stopped pod, so that it saves what its disk holds and ends itself.

The run is cancelled first. So the pod never trains again, beside a successor or past its budget.
"""

from dataclasses import dataclass
from datetime import datetime

from agent.core.errors import MayflyError, StoreError
from agent.core.records.model import PodState
from agent.core.records.run import Launch
from agent.core.records.wishes import Wish
from agent.core.store.base import takes_writes
from launcher.base.errors import NoCapacityError, ProviderError
from launcher.base.text import dollars, duration
from launcher.runs.deadline import grant, read_terms
from launcher.runs.down import bring_down, gone_within, record_ending
from launcher.runs.fleet import Fleet
from launcher.runs.keepers import refuse_if_queued
from launcher.runs.status import RunStatus, may_hold_only_copy
from launcher.runs.wait import SELF_TERMINATION_S
from launcher.runs.wishes import read_wishes, state_wish

POLL_S = 1.0
STILL_READS_STOPPED_S = 60.0  # a provider can take this long to show that it starts a pod


@dataclass(frozen=True)
class Started:
    before: RunStatus  # the pod's own run
    launch: Launch
    at_s: float  # on the monotonic clock
    last_beat: datetime | None  # of the agent that is to save


def pods_to_start(fleet: Fleet, name: str) -> list[str]:
    """The own runs of the pods that a name means. Of a group's, those that hold something."""
    if not (run_ids := fleet.group(name, this_project=True)):
        run_id = fleet.resolve(name, this_project=True)
        return [fleet.launch(run_id).shared_pod or run_id]
    pods = fleet.launches(sorted({x.shared_pod or i for i, x in fleet.launches(run_ids).items()}))
    idle = {
        run.run_id
        for run in fleet.statuses(list(pods))
        if not may_hold_only_copy(run, pods[run.run_id])
        or run.pod_state == PodState.GONE
        or (run.has_live_pod and not _was_started(fleet, run))
    }
    if not (wanted := [run_id for run_id in pods if run_id not in idle]):
        raise MayflyError(
            f"No pod of {name} is stopped with results to save. See `launcher status {name}`."
        )
    return wanted


def start_pod(fleet: Fleet, run_id: str) -> Started | None:
    """Ask for the pod, without waiting. None if it is at work and was never stopped. Repeatable."""
    refuse_if_queued(run := fleet.status(run_id))
    terms = read_terms(fleet, run_id)
    launch, clock, beat = terms.launch, fleet.clock, _last_beat(fleet, run)
    if run.has_live_pod:
        fleet.reporter.say(f"The pod of {run_id} is up already.")
        return Started(run, launch, clock.monotonic(), beat) if terms.wishes.started_at else None
    _require_worth_starting(fleet, run, launch)
    moment = clock.now()
    wish = Wish(cancel=True, started_at=moment)
    wish.spare_s = terms.seconds_past_limit(terms.done_by(wish))
    grant(fleet, terms, wish)
    price = _price(launch, terms.upload_timeout_s)
    fleet.reporter.say(f"{run_id}: starting the pod {run.pod_id}.{price}")
    try:
        fleet.provider_of(launch).start(run.pod_id or "")
    except NoCapacityError as error:
        raise NoCapacityError(
            f"{error} The pod stays stopped with its disk, and only saves whenever it starts. Run "
            f"`launcher start {run_id}` again later, or discard what it holds with "
            f"`launcher down --force {run_id}`."
        ) from None
    stopped_at = run.held_until if run.unsaved_guest else run.finished_at
    if stopped_at:  # its cost was counted until then; a guest's lease may reach further
        state_wish(terms.records, Wish(stops=[(min(stopped_at, moment), moment)]))
    return Started(run, launch, clock.monotonic(), beat)


def await_saved(fleet: Fleet, started: Started, timeout_s: float | None) -> None:
    """Return once the results are stored and the pod is gone, or else raise a MayflyError."""
    launch, run = started.launch, _await_outcome(fleet, started, timeout_s)
    if not run.is_pod_saved:
        fate = "is gone" if run.pod_state == PodState.GONE else "has stopped again with its disk"
        raise MayflyError(f"The pod {run.pod_id} {fate}, and not all is saved. {run.detail}")
    provider = fleet.provider_of(launch)
    if not gone_within(provider, [run.pod_id or ""], SELF_TERMINATION_S, fleet.clock):
        bring_down(fleet, run.run_id, force=False, timeout_s=0)
    elif run.held_until:  # a cancelled run's pod is not held, so its cost ends here
        record_ending(fleet, run.run_id, None)


def _await_outcome(fleet: Fleet, started: Started, timeout_s: float | None) -> RunStatus:
    """The timeout starts again at each heartbeat."""
    clock, run, launch = fleet.clock, started.before, started.launch
    patience_s = launch.start_timeout_s if timeout_s is None else timeout_s
    heard_at_s, last_beat, was_up = started.at_s, started.last_beat, False
    while True:
        try:
            run = fleet.status(run.run_id)
            beat = _last_beat(fleet, run)
        except StoreError as error:
            fleet.reporter.warn(f"Still waiting. {error}")
        else:
            if beat != last_beat:
                heard_at_s, last_beat, was_up = clock.monotonic(), beat, True
            was_up |= run.pod_state == PodState.RUNNING
            has_had_time = was_up or clock.monotonic() - started.at_s > STILL_READS_STOPPED_S
            if run.is_pod_saved or (PodState(run.pod_state).is_down and has_had_time):
                return run
        if clock.monotonic() - heard_at_s > patience_s:
            raise _give_up(fleet, started, patience_s)
        clock.sleep(POLL_S)


def _last_beat(fleet: Fleet, run: RunStatus) -> datetime | None:
    """A host's own run is over, so only its guest's agent reports."""
    if not run.unsaved_guest:
        return run.heartbeat_at
    state = fleet.records(run.unsaved_guest).state()
    return state.heartbeat_at if state else None


def _give_up(fleet: Fleet, started: Started, patience_s: float) -> MayflyError:
    """A pod whose agent never came up cannot end itself, so it is stopped from here."""
    run_id, pod_id = started.before.run_id, started.before.pod_id or ""
    silence = f"The pod {pod_id} said nothing for {duration(patience_s)}"
    state = fleet.records(started.before.unsaved_guest or run_id).state()
    if started.before.has_live_pod or (state and state.heartbeat_at != started.last_beat):
        return MayflyError(
            f"{silence}. It may still be saving, so it was left and still bills. Wait on with "
            f"`launcher start {run_id}`; `launcher reap` stops it if it stays silent."
        )
    fleet.provider_of(started.launch).stop(pod_id)
    return MayflyError(
        f"{silence}, so it was stopped again with its disk. Look at its log in the provider's "
        "console, or wait longer with --timeout."
    )


def _require_worth_starting(fleet: Fleet, run: RunStatus, launch: Launch) -> None:
    if run.pod_state == PodState.UNKNOWN:
        raise ProviderError(
            f"{launch.provider} cannot be asked about the pod of {run.run_id}, so nothing was "
            "changed. `launcher doctor` checks the key."
        )
    name = launch.group if run.is_pod else run.run_id
    way_on = f"`launcher resume {name}` goes on from what is stored."
    if run.outputs_complete:
        way_on = f"`launcher fetch {name}` gets its results."
    if run.pod_state == PodState.GONE:
        raise MayflyError(f"{run.run_id} has no pod to start. {way_on}")
    if not may_hold_only_copy(run, launch):
        raise MayflyError(
            f"The stopped pod {run.pod_id} holds nothing that the store lacks. {way_on} "
            f"`launcher down {run.run_id}` removes the pod."
        )
    if not takes_writes(fleet.store):
        raise StoreError(
            f"{fleet.store.name} takes no writes, so the pod could not save and stays stopped. "
            "`launcher doctor` says why; `launcher rm` frees space."
        )


def _was_started(fleet: Fleet, run: RunStatus) -> bool:
    return bool(read_wishes(fleet.records(run.run_id)).started_at)


def _price(launch: Launch, retry_s: float) -> str:
    if not (price := launch.price_per_hour):
        return ""
    return (
        f" It costs {dollars(price)}/h until it has saved, whatever the run's budget, and "
        f"{dollars(price * retry_s / 3600)} more if the store fails for {duration(retry_s)}."
    )
