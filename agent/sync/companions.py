"""Learns which files a job saves together, so as to recognise a save that is only half done."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from agent.core.results.formats import Verdict
from agent.core.results.inventory import NOTES, Generation
from agent.core.results.names import is_best, is_setting, may_hold_the_step, without_numbers
from agent.core.results.saves import Save, Tree
from agent.core.transfer.scan import Signature, Source
from agent.sync.activity import Activity

# Files that were written within this time of each other are taken for one save.
SAME_SAVE_NS = 10 * 10**9


class Companions:
    """What was learnt of one scope.

    A file is "judged" in the state in which it last looked whole.
    """

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._judged: dict[str, Signature] = {}  # by path: its judged state, stored or not
        self._together: dict[str, set[str]] = {}  # by save: the files that changed last time
        # Files that changed together with others once, and have since shown their own rhythm.
        self._out_of_step: set[str] = set()
        # By path: the states that it has had since it was last judged.
        self._changes: dict[str, set[Signature]] = defaultdict(set)

    def knows(self, name: str) -> bool:
        return name in self._together

    def last_time(self, name: str) -> set[str]:
        """Returns the files that were written together when this save was last whole."""
        return self._together.get(name, set())

    def every_time(self, name: str) -> set[str]:
        """Returns the files that are expected to change each time that this save is written."""
        return self.last_time(name) - self._out_of_step

    def recall(self, whole: Mapping[str, Signature], generation: Generation | None) -> None:
        """For saves that this agent did not see written, groups the files by their mtimes."""
        self._judged = dict(whole)
        if not generation:
            return
        for name, members in generation.units.items():
            data = generation.data(name)
            if ages := [entry.mtime_ns for entry in data if not is_best(entry.path)]:
                notes = generation.units.get(f"{name}/{NOTES}", ())
                steps = [e for e in notes if may_hold_the_step(e.path) and e.mtime_ns >= min(ages)]
                near = (e for e in members + steps if abs(max(ages) - e.mtime_ns) < SAME_SAVE_NS)
                self._together[name] = {entry.path for entry in near}
            else:
                self._together[name] = {entry.path for entry in data}

    def note_whole(self, saves: Sequence[Save], notes: Sequence[Source]) -> None:
        """Learns from saves that have just been judged whole."""
        for save in saves:
            changed = list(filter(self._is_unjudged, save.data))
            if not changed or (
                self.knows(save.name) and all(is_best(s.entry.path) for s in changed)
            ):
                continue
            # A note from before the first save may never be written again, so it is left out.
            first_ns = min(source.entry.mtime_ns for source in changed)
            begun = self._first_half(save, changed, first_ns)
            for source in filter(self._is_unjudged, save.sides if "/" in save.name else notes):
                if source.entry.path in self._judged or source.entry.mtime_ns >= first_ns:
                    changed.append(source)
            self._together[save.name] = begun | {source.entry.path for source in changed}
        for source in (*notes, *(source for save in saves for source in save.members)):
            self._judged[source.entry.path] = source.signature
            self._changes.pop(source.entry.path, None)

    def note_changes(self, tree: Tree) -> None:
        """Notes files that are saved twice before their companions are, and so are out of step."""
        together = self.last_time(tree.scope)
        files = tree.in_place.data + tree.notes.sides
        for source in filter(self._is_unjudged, files):
            seen, path = self._activity[source], source.entry.path
            has_restarted = seen.before and not seen.is_open and source.entry.size <= seen.before[0]
            if path in together and (seen.settled or has_restarted) and seen.verdict:
                self._changes[path].add(source.signature)
        if gone := together - {source.entry.path for source in files}:
            self._out_of_step |= gone & {
                s.entry.path for s in tree.sources if s.entry.kind == "dir"
            }
        idle_notes = {s.entry.path for s in tree.notes.sides if not self._is_saved_again(s)}
        ahead = set(filter(self._is_ahead, together))
        still = {source.entry.path for source in files if not self._is_unjudged(source)}
        if ahead and (behind := together - self._changes.keys()):
            has_data = any(source.entry.path in ahead for source in tree.in_place.data)
            self._out_of_step |= behind & (still | idle_notes | gone) if has_data else ahead

    def is_half_rewritten(
        self, save: Save, sides: Sequence[Source], unrelated: Collection[str]
    ) -> bool:
        """Whether some, but not all, of the files that are saved together have been saved again."""
        here = {source.entry.path: source for source in (*save.data, *sides)}
        newcomers = here.keys() - self._judged.keys() - self.last_time(save.name)
        renumbered = set(map(without_numbers, newcomers))
        together = {
            path
            for path in self.every_time(save.name).difference(unrelated)
            if not (is_best(path) or is_setting(path) or without_numbers(path) in renumbered)
        }
        rewritten = {path for path in together & here.keys() if self._is_saved_again(here[path])}
        if rewritten == together:
            return self._is_a_round_ahead([here[path] for path in together])
        return bool(rewritten)

    def _first_half(self, save: Save, changed: Sequence[Source], first_ns: int) -> set[str]:
        """Returns the files of the last save, if these new ones are just the rest of it.

        When only new files follow a save closely, the job had merely paused in the middle of it.
        """
        if any(source.entry.path in self._judged for source in changed):
            return set()
        recent = (s.entry for s in save.data if first_ns - s.entry.mtime_ns < SAME_SAVE_NS)
        return self.last_time(save.name) & {entry.path for entry in recent}

    def _is_a_round_ahead(self, sources: Sequence[Source]) -> bool:
        """Whether the job has begun yet another save of files that it writes in a fixed order.

        The first of them has then been rewritten twice, and the later ones only once.
        """
        before = {s.entry.path: self._judged.get(s.entry.path, (0, 0))[1] for s in sources}
        return any(
            before[first.entry.path] < before[later.entry.path]
            and first.entry.mtime_ns > later.entry.mtime_ns
            for first in sources
            if self._is_ahead(first.entry.path)
            for later in sources
            if not self._is_ahead(later.entry.path)
        )

    def _is_ahead(self, path: str) -> bool:
        """Whether the file has been saved more than once since it was last judged."""
        return len(self._changes.get(path, ())) > 1

    def _is_unjudged(self, source: Source) -> bool:
        return self._judged.get(source.entry.path) != source.signature

    def _is_saved_again(self, source: Source) -> bool:
        seen = self._activity[source]
        is_done = bool(source.entry.size or source.entry.link) and not seen.is_open
        return self._is_unjudged(source) and is_done and seen.verdict > Verdict.BROKEN
