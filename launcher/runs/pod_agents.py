"""What the agents on one pod are doing. A run's status speaks only for the first of them."""

from agent.core.records.model import LaunchRole, PodState
from agent.core.records.run import Launch, State
from agent.core.results.joining import node_records
from launcher.runs.fleet import Fleet
from launcher.runs.liveness import SILENT_AFTER_S, is_silent
from launcher.runs.status import RunStatus
from launcher.runs.wishes import read_wishes


def unfinished_agents(fleet: Fleet, run: RunStatus, launch: Launch) -> list[State]:
    """The last heartbeats of the pod's own agent, members and nodes that have not ended since.

    A record that cannot be read is an error, since its agent may well be working.
    """
    is_down = PodState(run.pod_state).is_down
    if run.unsaved_guest and not is_down:  # it counts until its host has seen it saved
        return list(filter(None, [fleet.records(run.unsaved_guest).state()]))
    if is_down or run.outputs_complete or launch.role is LaunchRole.MEMBER:
        return []
    nodes = node_records(fleet.records(run.run_id), run.nodes)
    states = []
    for records in (*nodes, *map(fleet.records, launch.members)):
        result = records.result()
        state = None if result and result.outputs_complete else records.state()
        if state and not (result and state.heartbeat_at <= result.finished_at):
            states.append(state)
    return states


def at_work(
    fleet: Fleet, states: list[State], silent_after_s: float = SILENT_AFTER_S
) -> list[State]:
    moment = fleet.clock.now()
    return [state for state in states if not is_silent(state.heartbeat_at, moment, silent_after_s)]


def is_coming_up(fleet: Fleet, run: RunStatus) -> bool:
    """Whether `launcher start` has just asked for the pod, so that its records are out of date."""
    if run.is_pod_saved or not run.has_live_pod:
        return False
    if not (started_at := read_wishes(fleet.records(run.pod_run_id)).started_at):
        return False
    patience_s = fleet.launch(run.pod_run_id).start_timeout_s
    return (fleet.clock.now() - started_at).total_seconds() < patience_s
