"""Waits for runs to end, showing their logs if asked."""

import time
from collections.abc import Callable, Sequence

from agent.core.errors import RecordError, StoreError
from launcher.base.console import warn
from launcher.base.errors import WaitTimeoutError
from launcher.base.text import count, duration
from launcher.runs.down import remove_pod
from launcher.runs.fleet import Fleet
from launcher.runs.logs import LogsSideBySide
from launcher.runs.run_warnings import LiveWarnings
from launcher.runs.status import RunStatus

MAX_POLL_S = 3.0
SELF_TERMINATION_S = 30.0

Write = Callable[[bytes], None]


def wait_for_runs(
    fleet: Fleet, runs: Sequence[RunStatus], write: Write | None, timeout_s: float | None = None
) -> list[RunStatus]:
    latest = {run.run_id: run for run in runs}
    logs, warnings = LogsSideBySide(fleet.store, runs), LiveWarnings()
    pending, started = list(latest), time.monotonic()
    while pending:
        try:
            current = fleet.statuses(pending)
            if not current:
                raise RecordError(f"The records of {pending[0]} can no longer be read.")
            latest |= {run.run_id: run for run in current}
            if write:  # after the status: a run that is over has its whole log in the store
                for data in logs.read_new(current):
                    write(data)
            warnings.show(current)
            pending = [run_id for run_id in pending if not latest[run_id].is_over]
        except StoreError as error:
            warn(f"Still waiting. {error}")
        waited_s = time.monotonic() - started
        if pending and timeout_s is not None and waited_s >= timeout_s:
            raise WaitTimeoutError(
                f"{count(len(pending), 'run')} had not ended in {duration(timeout_s)}."
            )
        if pending:
            time.sleep(min(0.2 + waited_s / 20, MAX_POLL_S))
    return list(latest.values())


def wait_for_pods_to_go(fleet: Fleet, runs: Sequence[RunStatus]) -> list[RunStatus]:
    """While the launcher is here anyway, it deletes a finished pod that cannot delete itself."""
    deadline = time.monotonic() + SELF_TERMINATION_S
    for run_id in dict.fromkeys(run.shared_pod or run.run_id for run in runs if run.has_live_pod):
        while (run := fleet.status(run_id)).has_live_pod and not run.is_held:
            if time.monotonic() > deadline and run.outputs_complete:
                warn(f"The pod {run.pod_id} did not end itself, so it is deleted from here.")
                remove_pod(fleet.provider_of(fleet.launch(run_id)), run.pod_name, run.pod_id)
            elif time.monotonic() > deadline:
                break
            time.sleep(0.2)
    changed = {r.run_id: r for r in fleet.statuses([r.run_id for r in runs if r.has_live_pod])}
    return [changed.get(run.run_id, run) for run in runs]
