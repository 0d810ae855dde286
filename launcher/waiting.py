"""Waits for runs to end, showing their logs if asked."""

import time
from collections.abc import Callable, Sequence

from agent.errors import StoreError
from launcher.console import warn
from launcher.ending import remove_pod
from launcher.fleet import Fleet
from launcher.log_reader import LogReader, PrefixedLines
from launcher.run_status import RunStatus

MAX_POLL_S = 3.0
SELF_TERMINATION_S = 30.0

Write = Callable[[bytes], None]


def wait_for_runs(fleet: Fleet, runs: Sequence[RunStatus], write: Write | None) -> list[RunStatus]:
    latest = {run.run_id: run for run in runs}
    width = max(len(run.model) for run in runs)
    readers = {run.run_id: LogReader(fleet.store, run.run_id) for run in runs}
    lines = {run.run_id: PrefixedLines(f"{run.model:{width}} | ") for run in runs}
    pending, started = list(latest), time.monotonic()
    while pending:
        try:
            for run in fleet.statuses(pending):
                latest[run.run_id] = run
                if write:  # after the status: a run that is over has its whole log in the store
                    prefixed = lines[run.run_id] if len(runs) > 1 else None
                    for data in readers[run.run_id].read_new():
                        write(prefixed.feed(data) if prefixed else data)
                    if prefixed and run.is_over:
                        write(prefixed.feed(b"", final=True))
                if run.is_over:
                    pending.remove(run.run_id)
        except StoreError as error:
            warn(f"Still waiting. {error}")
        if pending:
            time.sleep(min(0.2 + (time.monotonic() - started) / 20, MAX_POLL_S))
    return list(latest.values())


def wait_for_pods_to_go(fleet: Fleet, runs: Sequence[RunStatus]) -> list[RunStatus]:
    """While the launcher is here anyway, it deletes a finished pod that cannot delete itself."""
    deadline = time.monotonic() + SELF_TERMINATION_S
    settled = []
    for run in runs:
        while run.has_live_pod and not run.is_held:
            if time.monotonic() > deadline and run.outputs_complete:
                warn(f"The pod {run.pod_id} did not end itself, so it is deleted from here.")
                remove_pod(fleet.provider(run.provider), run.pod_name, run.pod_id)
            elif time.monotonic() > deadline:
                break
            time.sleep(0.2)
            run = fleet.status(run.run_id)
        settled.append(run)
    return settled
