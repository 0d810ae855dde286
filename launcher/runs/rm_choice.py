"""Decides which runs go, and says why any other stays."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from agent.core.errors import MayflyError
from agent.core.records.model import PodState, Status
from launcher.runs.fleet import Fleet
from launcher.runs.names import RUN_ID
from launcher.runs.rm_needs import FORCE, Needs, lineage_of
from launcher.runs.rm_request import Narrowing
from launcher.runs.scores import comparable, ranked, winners
from launcher.runs.status import RunStatus, group_of

K = TypeVar("K")


class Kept(NamedTuple):
    why: str  # it follows "since"
    is_as_asked: bool = False  # the user's own options keep it


class Choice:
    """`going` has the runs that go. `kept` has, by id, those that were named and stay."""

    def __init__(
        self,
        fleet: Fleet,
        needs: Needs,
        names: Sequence[str],
        narrowing: Narrowing,
        agreed: Collection[str] | None,
    ) -> None:
        """On a second look, only the runs that were `agreed` on after the first can go."""
        self._fleet, self._needs, self._narrowing = fleet, needs, narrowing
        self.kept: dict[str, Kept] = {}
        self.named = self._find(names)
        self.going = {run.run_id: run for run in self.named if not run.removed}
        self._named_ids = set(self.going)
        not_mine = Kept("it is not yours", is_as_asked=not names)
        self._keep((i, not_mine) for i, run in self.going.items() if not fleet.covers(run))
        self._keep(self._too_young())
        self._keep(self._best(is_group_named=bool(names)))
        if not narrowing.checkpoints_only:
            self._add_their_pods()
        self._keep(self._busy())
        unseen = Kept("it was not among the runs that were shown", is_as_asked=True)
        self._keep((i, unseen) for i in self.going if agreed is not None and i not in agreed)
        while self._keep(self._needed()):  # a run that stays has needs of its own
            pass

    def _find(self, names: Sequence[str]) -> list[RunStatus]:
        project = self._fleet.project.name
        ours = [run for run in self._needs.runs if run.project == project]
        if not names:
            return [run for run in ours if run.role.is_listed or run.removed]
        found: dict[str, RunStatus] = {}
        for name in names:
            by_id = self._needs.by_id.get(name)
            runs = [by_id] if by_id else [run for run in ours if run.group == name]
            if not runs:
                raise MayflyError(
                    f"Nothing is under {name!r} in {self._fleet.store.name}, and no run or group "
                    f"of {project} has that name.{self._hint(name)}"
                )
            found |= {r.run_id: r for r in runs if by_id or r.role.is_listed or r.removed}
        return list(found.values())

    def _hint(self, name: str) -> str:
        runs = [run for run in reversed(self._needs.runs) if not run.removed]
        if other := next((run for run in runs if run.group == name), None):
            return f" The project {other.project} has such a group: remove it from there."
        if like := next((r for r in runs if name in (r.model, r.name) or name in r.run_id), None):
            return f" `rm` takes a group's exact name, or a whole id such as {like.run_id}."
        if RUN_ID.fullmatch(name):
            return " A run whose records cannot be read is removed by the paths of its folders."
        return ""

    def _keep(self, reasons: Iterable[tuple[str, Kept]]) -> bool:
        """Returns whether that has changed anything."""
        before = len(self.going)
        for run_id, kept in list(reasons):
            if self.going.pop(run_id, None) and run_id in self._named_ids:
                self.kept[run_id] = kept
        return len(self.going) < before

    def _too_young(self) -> Iterator[tuple[str, Kept]]:
        if (least_s := self._narrowing.older_than_s) is None:
            return
        now = self._fleet.clock.now()
        for run in self.going.values():
            if not run.is_over or (now - (run.finished_at or now)).total_seconds() < least_s:
                yield run.run_id, Kept("it is not that old", is_as_asked=True)

    def _best(self, is_group_named: bool) -> Iterator[tuple[str, Kept]]:
        """A run is ranked within its whole group, by its latest attempt that has ended."""
        if (number := self._narrowing.keep_best) is None:
            return
        groups = {group_of(run) for run in self.going.values()}
        remaining = (r for r in self._needs.runs if r.role.is_listed and not r.removed)
        for group, runs in _by(group_of, (r for r in remaining if group_of(r) in groups)).items():
            attempts = _by(lineage_of, sorted(runs, key=lambda run: run.created_at))
            # A run that goes on takes no place among the best, as it may yet fail.
            latest = comparable([each[-1] for each in attempts.values() if each[-1].is_over])
            goals = {run.goal for run in latest if run.score is not None}
            can_rank = bool(winners(latest)) and len(goals) == 1
            if is_group_named and not can_rank:
                why = "none that succeeded has a score" if len(goals) < 2 else "their goals differ"
                raise MayflyError(
                    f"The runs of {group[1]} cannot be ranked: {why}. Nothing was deleted. "
                    "Name the runs that are to go by their ids."
                )
            fates = dict.fromkeys(attempts, Kept("it has no score to be ranked by"))
            for place, run in enumerate(ranked(latest) if can_rank else ()):
                if run.score is not None and place < number:
                    fates[lineage_of(run)] = Kept("it is among the best", is_as_asked=True)
                elif run.score is not None:
                    del fates[lineage_of(run)]
            for lineage, kept in fates.items():
                is_over = attempts[lineage][-1].is_over
                for run in attempts[lineage]:
                    yield run.run_id, kept if is_over else Kept("its score is not final")

    def _add_their_pods(self) -> None:
        """A shared pod's own run, and a keeper's, go with the last of the runs that they served."""
        served = [*self.going.values(), *(run for run in self.named if run.removed)]
        pods, groups = {run.shared_pod for run in served}, set(map(group_of, served))
        for run in self._needs.runs:
            is_theirs = run.run_id in pods or group_of(run) in groups
            if is_theirs and not (run.role.is_listed or run.removed or run.run_id in self.kept):
                self.going[run.run_id] = run

    def _busy(self) -> Iterator[tuple[str, Kept]]:
        for run in self.going.values():
            if run.retry_is_due:
                why = "a keeper is to retry it. End that with `launcher down`"
            elif not self._needs.may_have_pod(run):
                continue
            elif run.is_over and run.pod_state == PodState.UNKNOWN:
                why = f"{run.provider} cannot be asked whether its pod is gone. {FORCE[:-1]}"
            else:
                what = "still has a pod" if run.is_over else "has not ended"
                why = f"it {what}. Wait for it, or end it with `launcher down`"
            yield run.run_id, Kept(why)

    def _needed(self) -> Iterator[tuple[str, Kept]]:
        if not self.going:
            return
        needs = self._needs
        staying = [r for r in needs.runs if not (r.removed or r.run_id in self.going)]
        yield from self._needed_to_go_on(staying)
        yield from self._needed_as_inputs(staying)
        for run_id in needs.held_runs(self.going.values()):
            yield run_id, Kept("an `upload` or a `spawn` that is under way may use it")
        if not self._narrowing.checkpoints_only:
            yield from self._needed_as_pods(staying)

    def _needed_as_pods(self, staying: Sequence[RunStatus]) -> Iterator[tuple[str, Kept]]:
        groups = {group_of(run) for run in staying if run.role.is_listed}
        for run in self.going.values():
            if run.is_keeper and group_of(run) in groups:
                yield run.run_id, Kept("runs of its group remain")
        for run in staying:
            if run.shared_pod and run.shared_pod in self.going:
                yield run.shared_pod, Kept(f"{run.run_id} ran on its pod")

    def _needed_as_inputs(self, staying: Sequence[RunStatus]) -> Iterator[tuple[str, Kept]]:
        needs, checkpoints_only = self._needs, self._narrowing.checkpoints_only
        attempts = _by(lineage_of, (run for run in needs.runs if run.earlier_runs))
        for run in staying:
            if not (spec := needs.references.specs.get(run.run_id)):
                continue
            taken = [i for key in spec.manifests for i in needs.runs_in(key, checkpoints_only)]
            stages = () if checkpoints_only else map(needs.by_id.get, spec.run_inputs)
            for stage in filter(None, stages):
                # The results are those of the stage's latest attempt.
                taken += [r.run_id for r in (stage, *attempts.get(lineage_of(stage), ())[-1:])]
            for run_id in taken:
                yield run_id, Kept(f"it is an input of {run.run_id}")

    def _needed_to_go_on(self, staying: Sequence[RunStatus]) -> Iterator[tuple[str, Kept]]:
        """What a run has yet to read: the stages before it, and the attempt that it resumes."""
        needs, lineages = self._needs, set(map(lineage_of, self.going.values()))
        active = {run.run_id: run for run in staying if needs.may_go_on(run)}
        if not self._narrowing.checkpoints_only:
            for run_id, launch in self._fleet.launches(list(active)).items():
                stages = {lineage_of(needs.by_id[i]) for i in launch.after if i in needs.by_id}
                for run in self.going.values() if stages & lineages else ():
                    if lineage_of(run) in stages:
                        yield run.run_id, Kept(f"{run_id} comes after it, and has not ended")
        later = [run for run in staying if run.earlier_runs and lineage_of(run) in lineages]
        borrowed = needs.references.borrowed(run.run_id for run in later)
        for run in later:
            has_own_files = run.run_id in borrowed and borrowed[run.run_id].has_files
            is_restored = has_own_files or run.status == Status.SUCCEEDED
            if run.run_id in active or not is_restored:
                for earlier in self.going.values():
                    if lineage_of(earlier) == lineage_of(run) and not _follows(earlier, run):
                        yield earlier.run_id, Kept(f"{run.run_id} goes on from it")


def _follows(run: RunStatus, other: RunStatus) -> bool:
    return other.run_id in run.earlier_runs


def _by(key: Callable[[RunStatus], K], runs: Iterable[RunStatus]) -> dict[K, list[RunStatus]]:
    found = defaultdict(list)
    for run in runs:
        found[key(run)].append(run)
    return dict(found)
