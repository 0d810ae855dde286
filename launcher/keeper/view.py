"""One look at a group: every attempt at its runs, and their pods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from agent.core.records.keeping import Keeping
from agent.core.records.model import LaunchRole, Status
from agent.core.records.run import Launch
from launcher.runs.fleet import Fleet
from launcher.runs.retry_rule import may_be_replaced
from launcher.runs.status import RunStatus


class Attempt(NamedTuple):
    run: RunStatus
    launch: Launch  # without its settings, if it came from the cache

    @property
    def id(self) -> str:
        return self.run.run_id

    @property
    def terms(self) -> Keeping:
        assert self.launch.keeping
        return self.launch.keeping


@dataclass(frozen=True)
class GroupView:
    group: str
    attempts: Mapping[str, Attempt]  # by id, with the own runs of shared pods and of keepers
    moment: datetime
    is_whole: bool  # if not, some record could not be read, or was written during the look

    @cached_property
    def latest(self) -> list[Attempt]:
        """The latest attempt at each of the user's runs, in the order in which they were named."""
        return sorted(self._latest_by_lineage.values(), key=lambda each: each.run.position)

    @property
    def pods(self) -> list[Attempt]:
        """The attempts whose records describe a pod."""
        return [each for each in self.attempts.values() if each.run.role is not LaunchRole.MEMBER]

    @property
    def unsure(self) -> list[Attempt]:
        """The runs that seem to have ended, of which a few more looks will tell."""
        over = (each for each in self.latest if not each.run.liveness(self.moment).needs_pod)
        return [each for each in over if not self.has_surely_ended(each)]

    def pod_of(self, attempt: Attempt) -> Attempt:
        return self.attempts.get(attempt.run.pod_run_id, attempt)

    def served_by(self, pod: Attempt) -> list[Attempt]:
        ids = pod.launch.members or [pod.id]
        return [self.attempts[run_id] for run_id in ids if run_id in self.attempts]

    def before(self, attempt: Attempt) -> list[Attempt]:
        """The latest attempts at the runs that it comes after. Others had succeeded before it."""
        known = (self.attempts[i] for i in attempt.launch.after if i in self.attempts)
        return [self._latest_by_lineage[each.launch.lineage or each.id] for each in known]

    def has_surely_ended(self, attempt: Attempt) -> bool:
        """Whether it is over by more than one answer of a provider, and is done with its pod."""
        run, pod = attempt.run, self.pod_of(attempt)
        if run.liveness(self.moment).needs_pod:
            return False
        if pod.run.status == Status.LOST and not run.outputs_complete:
            last_sign_at = pod.run.heartbeat_at or pod.run.created_at
            return bool(pod.launch.ended_at and pod.launch.ended_at >= last_sign_at)
        return not may_be_replaced(run, self.moment)

    def has_failed_for_good(self, attempt: Attempt) -> bool:
        run = attempt.run
        goes_on = run.ended_as_intended or run.retry_is_due or run.retried_as
        return self.has_surely_ended(attempt) and not goes_on

    @cached_property
    def _latest_by_lineage(self) -> dict[str, Attempt]:
        listed = (each for each in self.attempts.values() if each.run.role.is_listed)
        by_age = sorted(listed, key=lambda each: (len(each.launch.follows), each.run.created_at))
        return {each.launch.lineage or each.id: each for each in by_age}


class Groups:
    """Finds the runs of this project's groups. A run never changes its group, so that is kept."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._group_of: dict[str, str | None] = {}  # None for a run of another project

    def run_ids(self) -> dict[str, list[str]]:
        """By group."""
        fleet, found = self._fleet, dict[str, list[str]]()
        ids = fleet.run_ids()
        for run_id, launch in fleet.launches([i for i in ids if i not in self._group_of]).items():
            is_kept = launch.project == fleet.project.name and fleet.covers(launch)
            self._group_of[run_id] = launch.group if is_kept else None
        for run_id in ids:
            if group := self._group_of.get(run_id):
                found.setdefault(group, []).append(run_id)
        return found

    def view(self, group: str, run_ids: Sequence[str]) -> GroupView:
        moment = self._fleet.clock.now()
        runs, launches = self._fleet.statuses(run_ids), self._fleet.launches(run_ids)
        attempts = {r.run_id: Attempt(r, launches[r.run_id]) for r in runs if r.run_id in launches}
        named = {i for run, _ in attempts.values() for i in (run.retried_as, run.shared_pod) if i}
        agree = all(
            run.is_queued == launch.is_queued or run.phases for run, launch in attempts.values()
        )
        return GroupView(group, attempts, moment, agree and attempts.keys() >= {*run_ids, *named})
