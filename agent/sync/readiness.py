"""Decides when a checkpoint is finished, though the job never says so."""

from __future__ import annotations

import posixpath
import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from agent.records import Outcome
from agent.sync import formats
from agent.sync.formats import TRAINER_STATE, Verdict, is_setting
from agent.sync.units import Fingerprint, Tree, series_of

# How long a checkpoint must stand unchanged and closed, by how it looks.
QUIET_S = {Verdict.DOUBTFUL: 60.0, Verdict.UNKNOWN: 1.0, Verdict.SOUND: 1.0, Verdict.MARKED: 0.4}


@dataclass
class _Sighting:
    fingerprint: Fingerprint
    since: float
    before: Fingerprint  # as it was seen before this
    verdict: Verdict | None = None
    was_open: bool = False


@dataclass
class Readiness:
    node: int | None = None  # in a cluster, where each disk has only its part of a save
    stored: dict[str, Fingerprint] = field(default_factory=dict)  # as last committed
    _last_changed: dict[str, set[str]] = field(default_factory=dict)
    _seen: dict[str, _Sighting] = field(default_factory=dict)
    _ready: dict[str, Fingerprint] = field(default_factory=dict)
    _was_stopped: bool = False
    _unfinished_when_stopped: set[str] = field(default_factory=set)

    def note_stored(self, name: str, fingerprint: Fingerprint) -> None:
        old = self.stored.get(name, {})
        self._last_changed[name] = {p for p, mark in fingerprint.items() if old.get(p) != mark}
        self.stored[name] = fingerprint

    def changed(self, tree: Tree) -> list[str]:
        """Units with something new. One that has only lost files is being deleted."""
        return [
            name
            for name, unit in tree.units.items()
            if not unit.fingerprint.items() <= self.stored.get(name, {}).items()
        ]

    def ready_now(self, tree: Tree, being_written: Callable[[], Collection[str]]) -> list[str]:
        """While the job runs. Call it again and again: it is time that tells."""
        moment, quiet = time.monotonic(), []
        self._seen = {name: seen for name, seen in self._seen.items() if name in tree.units}
        for name in (changed := self.changed(tree)):
            fingerprint, seen = tree.units[name].fingerprint, self._seen.get(name)
            if seen is None or seen.fingerprint != fingerprint:
                before = seen.fingerprint if seen else {}
                seen = self._seen[name] = _Sighting(fingerprint, moment, before)
                self._learn_what_is_saved_together(name, seen)
            # A bad look can be mended from outside the unit, as by DeepSpeed's `latest`.
            if seen.verdict in (None, Verdict.DOUBTFUL):
                seen.verdict = self.verdict(tree, name)
            if seen.verdict and moment - seen.since >= self._quiet_s(seen, seen.verdict):
                quiet.append(name)
        open_files = being_written() if quiet else ()
        for name in list(quiet):
            seen = self._seen[name]
            is_open = any(source.local in open_files for source in tree.units[name].files)
            if is_open or seen.was_open:  # a writer that has just died has closed its files too
                seen.since, seen.was_open = moment, is_open
                quiet.remove(name)
        # Weights in one folder and the optimizer beside it are one save, unless it is numbered.
        is_saving = any(
            name not in quiet and moment - self._seen[name].since < QUIET_S[Verdict.DOUBTFUL]
            for name in changed
        )
        ready = [
            name for name in quiet if not is_saving or series_of(name) or tree.units[name].target
        ]
        self._ready.update((name, self._seen[name].fingerprint) for name in ready)
        return ready

    def note_stop(self, tree: Tree, open_files: Collection[str]) -> None:
        """Called with the job frozen, just before it is signalled."""
        self._was_stopped = True
        for name in self.changed(tree):
            is_open = any(source.local in open_files for source in tree.units[name].files)
            if is_open or self.verdict(tree, name) <= Verdict.DOUBTFUL:
                self._unfinished_when_stopped.add(name)

    def ready_at_end(self, tree: Tree, outcome: Outcome | None) -> list[str]:
        """Once the job is gone. After a kill or a crash, closed and quiet prove nothing."""
        if outcome and outcome.status == "succeeded":
            return self.changed(tree)

        def is_whole(name: str) -> bool:
            verdict = self.verdict(tree, name)
            if self._was_ready(tree, name) or verdict is Verdict.MARKED:
                return True
            if tree.units[name].target:  # it goes only with its target anyway
                return True
            # The job was asked to stop while not saving, saved, and then left by itself.
            left_in_order = self._was_stopped and outcome is not None and outcome.exit_code == 0
            cut_into = name in self._unfinished_when_stopped
            return left_in_order and not cut_into and verdict > Verdict.DOUBTFUL

        changed = self.changed(tree)
        whole = list(filter(is_whole, changed))
        if len(whole) < len(changed):  # the others may be parts of the save that was cut
            whole = [name for name in whole if self._stands_alone(tree, name)]
        for name in set(changed) - set(whole):
            # A save that was ready, and to which the cut one has only added files.
            unit, ready = tree.units[name], self._ready.get(name)
            if (
                ready
                and ready != self.stored.get(name)
                and ready.items() <= unit.fingerprint.items()
            ):
                unit.sources = [source for source in unit.sources if source.entry.path in ready]
                whole.append(name)
        return whole

    def _stands_alone(self, tree: Tree, name: str) -> bool:
        return bool(series_of(name) or tree.units[name].target or self._was_ready(tree, name))

    def verdict(self, tree: Tree, name: str) -> Verdict:
        unit = tree.units[name]
        series = (series_of(name) or ("", 0))[0]
        siblings = [
            n for n in self.stored if n != name and series and (series_of(n) or [0])[0] == series
        ]
        marks = any(posixpath.join(n, TRAINER_STATE) in self.stored[n] for n in siblings)
        # Only node 0 has the trainer's marks, and a restored save has every node's files.
        verdict = (
            formats.judge_files(unit.sources) if self.node else formats.judge(unit.sources, marks)
        )
        fewest = min((len(self.stored[n]) for n in siblings if self.node is None), default=0)
        has_fewer_files = len(unit.files) < fewest
        if has_fewer_files or self._is_half_rewritten(name, unit.fingerprint):
            return min(verdict, Verdict.DOUBTFUL)
        return verdict

    def _is_half_rewritten(self, name: str, fingerprint: Fingerprint) -> bool:
        """Whether files that were saved together last time have not all been saved again."""
        old, together = self.stored.get(name, {}), self._last_changed.get(name, set())
        renumbered = {_without_numbers(path) for path in fingerprint if path not in old}
        together = {
            path
            for path in together & fingerprint.keys()
            if not ("best" in path or is_setting(path) or _without_numbers(path) in renumbered)
        }
        rewritten = {path for path in together if fingerprint[path] != old[path]}
        return bool(rewritten) and rewritten != together

    def _learn_what_is_saved_together(self, name: str, seen: _Sighting) -> None:
        """A file that is saved a second time before the others shows that they are not in step."""
        stored = self.stored.get(name, {})
        ahead = {path for path, mark in seen.before.items() if stored.get(path) != mark}
        for path in ahead & seen.fingerprint.keys():
            (new, _), (old, _) = seen.fingerprint[path], seen.before[path]
            if new != old and new[0] <= old[0] and name in self._last_changed:
                self._last_changed[name] &= ahead

    def _was_ready(self, tree: Tree, name: str) -> bool:
        return self._ready.get(name) == tree.units[name].fingerprint

    @staticmethod
    def _quiet_s(seen: _Sighting, verdict: Verdict) -> float:
        """A lone file that is whole by its format, or was renamed over the last, need not wait."""
        if len(seen.fingerprint) == 1 and seen.fingerprint.keys() == seen.before.keys():
            ((new, _),), ((old, _),) = seen.fingerprint.values(), seen.before.values()
            if new[0] and (verdict is Verdict.SOUND or new[3] != old[3]):
                return 0
        return QUIET_S[verdict]


def _without_numbers(path: str) -> str:
    return re.sub(r"[\d.]*\d", "", path)
