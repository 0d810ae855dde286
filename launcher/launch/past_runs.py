"""What the project's earlier runs tell a new launch."""

import contextlib
import statistics
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from agent.core.errors import StoreError
from agent.core.records.entrypoint_error import Cause, read_cause
from agent.core.records.model import Reason, Status, traits_of
from agent.core.records.run import Launch, RunRecords
from launcher.launch.plan import PlannedRun
from launcher.runs.fleet import Fleet
from launcher.runs.order import latest_attempts
from launcher.runs.status import RunStatus

RECENT_RUNS = 200
AVOID_HOST_FOR = timedelta(hours=1)
FINISH_LAUNCH_WITHIN = timedelta(days=1)


class UsualDuration(NamedTuple):
    seconds: float
    runs: int  # how many it was worked out from


def is_hosts_fault(records: RunRecords, reason: str | None, machine: str | None) -> bool:
    """Whether another host may do better. A bad network counts only for a host that has an id."""
    if machine and reason == Reason.BOOTSTRAP_FAILED:
        with contextlib.suppress(StoreError):
            return read_cause(records.store, records.run_id) is Cause.NETWORK
    return traits_of(reason).blames_host


class PastRuns:
    """The recent runs in the store, read once and without asking any provider."""

    def __init__(self, fleet: Fleet, runs_wanted: int) -> None:
        self._fleet = fleet
        recent = fleet.run_ids()[-RECENT_RUNS - runs_wanted :]
        self._all = fleet.statuses(recent, ask_providers=False)
        self._ours = [
            run
            for run in self._all
            if run.project == fleet.project.name and run.role.is_listed and not run.removed
        ]

    def failed_machines(self) -> set[str]:
        """The hosts that have lately failed a run of any project."""
        since = self._fleet.clock.now() - AVOID_HOST_FOR
        return {
            run.machine
            for run in self._all
            if run.machine
            and run.created_at > since
            and is_hosts_fault(self._fleet.records(run.pod_run_id), run.reason, run.machine)
        }

    def queued_in(self, group: str) -> list[RunStatus]:
        return [run for run in self._ours if run.group == group and run.is_queued]

    def usual_duration(self, run: PlannedRun, gpu: str | None) -> UsualDuration | None:
        """The median of the model's successes on this GPU or, if there are none, on any GPU."""
        earlier = [
            r for r in self._ours if r.model == run.model and r.status == Status.SUCCEEDED and r.gpu
        ]
        if not (alike := [r for r in earlier if r.gpu == gpu] or earlier):
            return None
        moment = self._fleet.clock.now()
        return UsualDuration(statistics.median(r.elapsed_s_at(moment) for r in alike), len(alike))

    def of_partial_launch(self, runs: Sequence[PlannedRun]) -> list[RunStatus]:
        """If these runs repeat a launch of which only some got a pod, that launch's runs."""
        jobs = {run.name: run.job for run in runs}
        last = max(
            (r for r in self._ours if r.name in jobs), key=lambda r: r.created_at, default=None
        )
        if last is None or self._fleet.clock.now() - last.created_at > FINISH_LAUNCH_WITHIN:
            return []
        group = latest_attempts(r for r in self._ours if r.group == last.group)
        earlier = [run for run in group if run.name in jobs]
        unplaced = [run for run in earlier if _never_began(run)]
        launches = self._fleet.launches([run.run_id for run in earlier] if unplaced else [])
        if all(_was_never_due(run, launches.get(run.run_id)) for run in unplaced):
            return []
        same = [
            i for i, launch in launches.items() if launch.job == jobs[launch.name or launch.model]
        ]
        return self._fleet.statuses(same)


def _never_began(run: RunStatus) -> bool:
    return traits_of(run.reason).never_ran or (run.is_over and not run.pod_id)


def _was_never_due(run: RunStatus, launch: Launch | None) -> bool:
    """A stage that is cancelled in the queue has not failed to get a pod."""
    return run.status == Status.CANCELLED and bool(
        launch and launch.keeping and launch.keeping.is_queued
    )
