"""What `resume` and a keeper do with the stopped pod of an earlier attempt."""

from agent.core.errors import MayflyError
from agent.core.records.model import Reason
from agent.core.records.pod_env import DEFAULT_UPLOAD_TIMEOUT_S
from agent.core.records.run import Launch, Outcome
from launcher.runs.down import record_ending, remove_pod
from launcher.runs.fleet import Fleet
from launcher.runs.status import RunStatus, may_hold_only_copy


def plan_for_stopped_pod(fleet: Fleet, run_id: str) -> bool:
    """Whether the pod is to be destroyed. Tells the user if it is not."""
    run, launch = fleet.status(run_id), fleet.launch(run_id)
    if run.reason == Reason.OUTBID and _was_saving(fleet, run, launch):
        raise MayflyError(
            f"{run_id} was outbid while saving, and its disk has the only copy of some results. "
            f"`launcher start {run_id}` saves them; `launcher down --force {run_id}` discards them."
        )
    if _was_outbid_at_work(fleet, run, launch):
        return True
    advice = "See `launcher reap`."
    if may_hold_only_copy(run, launch):
        advice = (
            f"Its disk still bills, and may hold newer results: `launcher start {run_id}` saves "
            f"them and ends it, and `launcher down --force {run_id}` discards them."
        )
    fleet.reporter.warn(f"The stopped pod {run.pod_id} is kept, and will not train. {advice}")
    return False


def destroy_if_outbid(fleet: Fleet, run_id: str) -> None:
    """Looks again first. A failure stops nothing, since the old pod can no longer train."""
    try:
        run, launch = fleet.status(run_id), fleet.launch(run_id)
        if _was_outbid_at_work(fleet, run, launch) and not _was_saving(fleet, run, launch):
            remove_pod(fleet.provider_of(launch), run.pod_name, run.pod_id, fleet.clock)
            outcome = Outcome.failed(Reason.OUTBID, "Outbid, then resumed.")
            record_ending(fleet, run_id, outcome, run.finished_at)
            fleet.reporter.say(f"Destroyed the outbid instance {run.pod_id}.")
    except MayflyError as error:
        fleet.reporter.warn(f"The outbid pod of {run_id} may be left. {error}")


def _was_saving(fleet: Fleet, run: RunStatus, launch: Launch) -> bool:
    return any(each.was_saving for each in (run, *map(fleet.status, launch.members)))


def _was_outbid_at_work(fleet: Fleet, run: RunStatus, launch: Launch) -> bool:
    """A pod that stopped itself with unsaved results looks just like one that was outbid.

    But an agent does that only after the store has refused it for all of `upload_timeout`. So a
    pod whose last heartbeat is younger than that was stopped by its host.
    """
    if run.reason != Reason.OUTBID:
        return False
    timeout_s = launch.settings.get("limits", {}).get("upload_timeout", DEFAULT_UPLOAD_TIMEOUT_S)
    quiet_s = run.liveness(fleet.clock.now()).quiet_s
    return bool(quiet_s < timeout_s) or not may_hold_only_copy(run, launch)
