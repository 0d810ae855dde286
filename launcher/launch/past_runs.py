"""What the project's earlier runs tell a new launch."""

import statistics
from collections.abc import Sequence
from datetime import timedelta

from agent.core.records.model import Reason, Status, traits_of
from agent.core.records.run import now
from launcher.launch.plan import PlannedRun
from launcher.runs.fleet import Fleet, latest_attempts
from launcher.runs.status import RunStatus

RECENT_RUNS = 200
AVOID_HOST_FOR = timedelta(hours=1)
FINISH_LAUNCH_WITHIN = timedelta(days=1)
_BAD_NETWORK = ("pip ", "The agent could not be read")  # as entrypoint/bootstrap.py words it


def is_hosts_fault(reason: Reason | None, detail: str, machine: str | None) -> bool:
    is_cut_off = machine and reason == Reason.BOOTSTRAP_FAILED and detail.startswith(_BAD_NETWORK)
    return traits_of(reason).blames_host or bool(is_cut_off)


class Precedent:
    def __init__(self, fleet: Fleet, runs_wanted: int) -> None:
        self._fleet = fleet
        self._all = fleet.statuses(
            fleet.run_ids()[-RECENT_RUNS - runs_wanted :], ask_providers=False
        )
        self._ours = [r for r in self._all if r.project == fleet.project.name and not r.is_pod]

    def failed_machines(self) -> set[str]:
        since = now() - AVOID_HOST_FOR
        failed = (r for r in self._all if is_hosts_fault(r.reason, r.detail, r.machine))
        return {run.machine for run in failed if run.machine and run.created_at > since}

    def seconds_for(self, run: PlannedRun, gpu: str | None) -> tuple[float, int] | None:
        """The median of the model's successes, on this GPU if any were, and their number."""
        earlier = [
            r for r in self._ours if r.model == run.model and r.status == Status.SUCCEEDED and r.gpu
        ]
        alike = [r for r in earlier if r.gpu == gpu] or earlier
        return (statistics.median(r.elapsed_s for r in alike), len(alike)) if alike else None

    def already_placed(self, runs: Sequence[PlannedRun]) -> list[RunStatus]:
        """When these runs repeat a launch of which only some got a pod: those that did."""
        jobs = {run.name: run.job for run in runs}
        last = max(
            (r for r in self._ours if r.name in jobs), key=lambda r: r.created_at, default=None
        )
        if last is None or now() - last.created_at > FINISH_LAUNCH_WITHIN:
            return []
        earlier = latest_attempts([r for r in self._ours if r.group == last.group])
        unplaced = (
            r for r in earlier if traits_of(r.reason).never_ran or (r.is_over and not r.pod_id)
        )
        if not any(run.name in jobs for run in unplaced):
            return []
        ids = [r.run_id for r in earlier if r.name in jobs]
        same = [i for i, x in self._fleet.launches(ids).items() if x.job == jobs[x.name or x.model]]
        return [
            r for r in self._fleet.statuses(same) if not r.is_over or r.status == Status.SUCCEEDED
        ]
