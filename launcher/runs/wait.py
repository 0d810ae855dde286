"""Waits for runs to end, showing their logs if asked."""

from collections.abc import Callable, Sequence

from agent.core.errors import RecordError, StoreError
from launcher.base.errors import WaitTimeoutError
from launcher.base.text import count, duration
from launcher.runs.down import remove_pod
from launcher.runs.fleet import Fleet
from launcher.runs.keepers import no_keeper, with_keeper_warnings
from launcher.runs.logs import Following, LogsSideBySide
from launcher.runs.pod_agents import is_coming_up
from launcher.runs.retry_rule import may_be_replaced
from launcher.runs.run_warnings import LiveWarnings
from launcher.runs.status import RunStatus

MIN_POLL_S, MAX_POLL_S = 0.2, 3.0
SELF_TERMINATION_S = 30.0

Write = Callable[[bytes], None]


def wait_for_runs(
    fleet: Fleet,
    runs: Sequence[RunStatus],
    write: Write | None,
    timeout_s: float | None = None,
    keep: Callable[[], object] | None = None,
) -> list[RunStatus]:
    """Return the runs once all are over. `write` gets their logs. It outlasts a store's outage.

    A keeper's retry takes its run's place. A caller that is the keeper itself gives `keep`, which
    is called before each look.
    """
    latest = {run.run_id: run for run in runs}  # by the id that was given
    logs, warnings = LogsSideBySide(fleet.store, runs), LiveWarnings(fleet.reporter)
    pending, started = {run_id: run_id for run_id in latest}, fleet.clock.monotonic()
    following = Following(fleet)
    while pending:
        if keep:
            keep()
        try:
            current = fleet.statuses(list(pending))
            if not keep:  # the caller's own mark lapses while a laptop sleeps
                current = with_keeper_warnings(fleet, current)
            if not current:
                raise RecordError(f"The records of {next(iter(pending))} can no longer be read.")
            if write:  # after the status: a run that is over has its whole log in the store
                for data in logs.read_new(current):
                    write(data)
                following.renew(current)
            warnings.show(current)
            for run in current:
                latest[pending[run.run_id]] = run
                if run.retried_as in pending:  # both were given
                    del latest[pending.pop(run.run_id)]
                elif run.retried_as:
                    pending[run.retried_as] = pending.pop(run.run_id)
                elif not _goes_on(fleet, run):
                    del pending[run.run_id]
        except StoreError as error:
            fleet.reporter.warn(f"Still waiting. {error}")
        waited_s = fleet.clock.monotonic() - started
        if pending and timeout_s is not None and waited_s >= timeout_s:
            raise WaitTimeoutError(
                f"{count(len(pending), 'run')} had not ended in {duration(timeout_s)}."
            )
        if pending:
            fleet.clock.sleep(min(MIN_POLL_S + waited_s / 20, MAX_POLL_S))
    return list({run.run_id: run for run in latest.values()}.values())


def _goes_on(fleet: Fleet, run: RunStatus) -> bool:
    if may_be_replaced(run, fleet.clock.now()) and fleet.launch(run.run_id).keeping:
        return True  # by the keeper that is starting it, which takes no retry for that
    has_keeper = no_keeper(run.group) not in run.warnings
    return not run.is_over or (run.retry_is_due and has_keeper) or is_coming_up(fleet, run)


def wait_for_pods_to_go(fleet: Fleet, runs: Sequence[RunStatus]) -> list[RunStatus]:
    """Give the pods of ended runs time to end themselves, and return the runs as they then are."""
    deadline = fleet.clock.monotonic() + SELF_TERMINATION_S
    with_pods = [run for run in runs if run.has_live_pod]
    for run_id in dict.fromkeys(run.pod_run_id for run in with_pods):
        _see_pod_off(fleet, run_id, deadline)
    changed = {run.run_id: run for run in fleet.statuses([run.run_id for run in with_pods])}
    return [changed.get(run.run_id, run) for run in runs]


def _see_pod_off(fleet: Fleet, run_id: str, deadline: float) -> None:
    """A pod that is still there at the deadline is deleted, but only if its outputs are saved."""
    clock = fleet.clock
    while (run := fleet.status(run_id)).has_live_pod and not run.liveness(clock.now()).is_held:
        if clock.monotonic() > deadline:
            if not run.is_pod_saved:
                return
            fleet.reporter.warn(
                f"The pod {run.pod_id} did not end itself, so it is deleted from here."
            )
            remove_pod(fleet.provider_of(fleet.launch(run_id)), run.pod_name, run.pod_id, clock)
        clock.sleep(MIN_POLL_S)
