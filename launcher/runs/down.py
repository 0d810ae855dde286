"""Ends pods from the launcher's side. A pod is gone only when its provider says so."""

import contextlib
import time

from msgspec.structs import replace

from agent.core.errors import MayflyError, StoreError
from agent.core.records.model import Phase, PodState, Reason, Status
from agent.core.records.run import Control, Launch, Outcome, State, now
from agent.core.results.joining import node_records
from launcher.base.console import say, warn
from launcher.base.errors import ProviderError
from launcher.base.text import duration
from launcher.providers.base import Provider
from launcher.runs.fleet import Fleet
from launcher.runs.status import SILENT_AFTER_S, RunStatus, may_hold_only_copy

CONFIRM_TIMEOUT_S = 30.0
POLL_S = 0.5
# A pod on this machine removes its own work directory, if it is left to end itself.
TIDY_UP_S = 6.0
FORCED = Outcome(
    Status.CANCELLED, Reason.FORCED, "Removed by `launcher down --force`, without saving."
)
NEVER_STARTED = Outcome(
    Status.CANCELLED, Reason.CANCELLED, "Removed by `launcher down` before it started."
)


def remove_pod(provider: Provider, pod_name: str, pod_id: str | None) -> None:
    """Delete, and return only once the provider confirms it."""
    try:
        ids = [pod_id] if pod_id else [pod.id for pod in provider.pods() if pod.name == pod_name]
        for each in ids:
            provider.terminate(each)
        if not _gone_within(provider, ids, CONFIRM_TIMEOUT_S):
            raise ProviderError("The provider accepted the deletion but still shows the pod.")
    except ProviderError as error:
        raise ProviderError(
            f"The pod {pod_id or pod_name} may still be billing. {error} "
            "Run `launcher down` again, or delete it in the provider's console."
        ) from None


def record_ending(fleet: Fleet, run_id: str, launch: Launch, outcome: Outcome | None) -> None:
    fleet.records(run_id).write(replace(launch, ended=launch.ended or outcome, ended_at=now()))


def bring_down(fleet: Fleet, run_id: str, force: bool, timeout_s: float) -> None:
    launch, run = fleet.launch(run_id), fleet.status(run_id)
    outcome = None
    if not run.is_over:
        outcome = FORCED if force else NEVER_STARTED
    has_busy_nodes = run.is_over and run.has_live_pod and not force and nodes_at_work(fleet, run)
    if outcome or has_busy_nodes or (run.held_until and not launch.shared_pod):
        with contextlib.suppress(*([StoreError] if force else [])):
            # Also for a pod that has not started: if it escapes deletion, it ends itself.
            fleet.records(run_id).write(Control(cancel=True))
    if has_busy_nodes or (outcome and not force and fleet.records(run_id).state()):
        _wait_until_saved(fleet, run_id, timeout_s)
        run, outcome = fleet.status(run_id), None
    if launch.shared_pod:
        if outcome:
            record_ending(fleet, run_id, launch, outcome)
        _end_pod_if_unused(fleet, run_id, launch.shared_pod, force, timeout_s)
        return

    if run.pod_state != PodState.GONE and may_hold_only_copy(run, launch) and not force:
        raise MayflyError(
            f"The pod {run.pod_id} may hold the only copy of the results. Start it again and it "
            f"saves them and ends, or discard them with `launcher down --force {run_id}`."
        )
    if run.status == Status.LOST:
        warn(f"{run_id} was lost. {run.detail}")
    provider = fleet.provider_of(launch)
    if launch.site and run.outputs_complete and run.pod_id:
        _gone_within(provider, [run.pod_id], TIDY_UP_S)
    remove_pod(provider, launch.pod_name, run.pod_id)
    if outcome or (run.held_until and run.pod_state != PodState.GONE):
        try:
            record_ending(fleet, run_id, launch, outcome)
        except StoreError as error:
            warn(f"The pod is gone, but the store could not be told. {error}")


def nodes_at_work(fleet: Fleet, run: RunStatus) -> list[State]:
    """A cluster's other nodes can go on when node 0 has given up, or is gone."""
    if run.outputs_complete:
        return []
    others = node_records(fleet.records(run.run_id), run.nodes)[1:]
    states = filter(None, (records.state() for records in others if not records.result()))
    return [s for s in states if (now() - s.heartbeat_at).total_seconds() < SILENT_AFTER_S]


def _end_pod_if_unused(fleet: Fleet, run_id: str, pod: str, force: bool, timeout_s: float) -> None:
    others = fleet.statuses([member for member in fleet.launch(pod).members if member != run_id])
    if all(other.is_over for other in others):
        unsaved = (
            o.phases and not o.outputs_complete and o.reason != FORCED.reason for o in others
        )
        bring_down(fleet, pod, force and not any(unsaved), timeout_s)


def _wait_until_saved(fleet: Fleet, run_id: str, timeout_s: float) -> None:
    """An agent that is saving, and says so, gets as long as it needs."""
    say(f"{run_id}: stopping the job and saving its outputs")
    deadline, last_beats = time.monotonic() + timeout_s, None
    members = fleet.launch(run_id).members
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
            deadline, last_beats = time.monotonic() + timeout_s, beats
        if time.monotonic() > deadline:
            raise MayflyError(
                f"No result came within {duration(timeout_s)}, so the pod {run.pod_id} was left "
                "and still bills. Wait longer with --timeout, or discard its outputs with --force."
            )
        time.sleep(2 * POLL_S)


def _gone_within(provider: Provider, pod_ids: list[str], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while any(provider.get(pod_id) for pod_id in pod_ids):
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_S)
    return True
