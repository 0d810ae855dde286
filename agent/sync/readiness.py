"""Decides when a save is whole, which the job never says. docs/checkpoints.md has the rules."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Sequence

from agent.core.clock import Clock
from agent.core.records.model import Status
from agent.core.records.run import Outcome
from agent.core.results.formats import TRAINER_STATE, Verdict, judge_markers
from agent.core.results.inventory import Generation, is_same_state
from agent.core.results.saves import Save, Tree, series_of
from agent.core.transfer.scan import Signature, Source, is_within
from agent.sync.activity import Activity, FileActivity
from agent.sync.companions import Companions
from agent.sync.comparisons import (
    Siblings,
    StoredSaves,
    has_file_to_come,
    has_shrunk,
    has_twin,
    is_followed,
)

DOUBT_S = 60.0  # a doubtful save counts as whole once it has stood unchanged this long
# How long settled data waits for a side file that has not settled.
SIDES_WAIT_S = 2.0
# After waiting this long, a save may count as whole without having settled. Some jobs save so often
# that their files are never quiet.
OVERDUE_AFTER_S = 3.0
# A file that is still open or broken is unrelated to a save that began this much later.
UNRELATED_AFTER_S = 10.0


class Readiness:
    """Judges the saves of one scope. It chooses what a job resumes from, never what is stored."""

    def __init__(self, activity: Activity, clock: Clock, node: int) -> None:
        self._activity, self._clock, self._node = activity, clock, node
        self._whole: dict[str, Signature] = {}  # the files of the newest generation
        self._companions = Companions(activity)
        self._stored = StoredSaves()
        self._ready: dict[str, Save] = {}  # as each was when it last looked whole
        # The saves that were under way when the job was stopped. None if it was not stopped.
        self._interrupted: set[str] | None = None
        self._waiting_since: float | None = None
        self._unwatched: set[Signature] = set()  # files that were here before this agent
        self._pointers: set[str] = set()  # notes that have ever named a save
        self.unrelated: set[str] = set()  # in-place files that never close, and are in no save

    def is_new(self, source: Source) -> bool:
        """Whether this state of the file is not in the newest generation."""
        return self._whole.get(source.entry.path) != source.signature

    def waited_s(self) -> float:
        """Returns for how long, without a break, some save has been waiting to look whole."""
        return 0 if self._waiting_since is None else self._clock.monotonic() - self._waiting_since

    @property
    def is_overdue(self) -> bool:
        return self.waited_s() >= OVERDUE_AFTER_S

    def note_whole(self, saves: Sequence[Save]) -> None:
        """Notes that these saves are now stored as whole."""
        self._whole.update((s.entry.path, s.signature) for save in saves for s in save.members)
        self._stored.file_counts.update((save.name, len(save.members)) for save in saves)

    def forget(self, paths: Collection[str]) -> None:
        """Notes that these files have left the store, so that they count as new again."""
        for path in paths:
            self._whole.pop(path, None)

    def ever_changing_notes(self, tree: Tree) -> list[str]:
        """Returns the notes that never settle, and so belong to no one state of a save."""
        return [s.entry.path for s in tree.notes.sides if self._keeps_changing(self._activity[s])]

    def recall(self, tree: Tree, generation: Generation | None) -> None:
        """Takes the files on the disk for a stored generation's, where size and mtime agree."""
        stored = {entry.path: entry for entry in generation.entries} if generation else {}
        self._whole = {
            source.entry.path: source.signature
            for source in tree.sources
            if is_same_state(source.entry, stored.get(source.entry.path))
        }
        self._unwatched = {source.signature for source in tree.in_place.data}
        self._companions.recall(self._whole, generation)
        if generation:
            units = generation.units.items()
            self._stored.file_counts = {name: len(entries) for name, entries in units}

    def changed(self, tree: Tree) -> list[Save]:
        """Returns the saves that have a new file, oldest first. Losing a file is no change."""
        saves = [
            save
            for save in (self._without_unrelated(tree.in_place), *tree.numbered.values())
            if any(map(self.is_new, save.data))
            or any(self.is_new(s) and self._activity[s].settled for s in save.sides)
        ]
        return sorted((save for save in saves if save.data), key=lambda save: save.saved_at_ns)

    def whole_now(self, tree: Tree, generation: Generation | None) -> list[Save]:
        """Returns the changed saves that are whole, while the job runs.

        The oldest comes first. The notes come last, as a save without data, if they can be stored
        too.
        """
        self._companions.note_changes(tree)
        changed, ready = self.changed(tree), []
        for save in changed:
            if self._is_ready(tree, save, generation):
                ready.append(Save(save.name, save.data, self._usable(save.sides)))
        self._ready.update((save.name, save) for save in ready)
        pending, usable = self._pending(tree, changed, ready), self._usable(tree.notes.sides)
        if not pending:
            self._waiting_since = None
        elif self._waiting_since is None:
            self._waiting_since = self._clock.monotonic()
        notes = self._notes(tree, generation, ready, pending, usable)
        self._companions.note_whole(ready, notes)
        return self._with_notes(tree, ready, notes)

    def note_stop(self, tree: Tree, generation: Generation | None) -> None:
        """Notes which saves are under way. Call it with the job frozen, just before the signal."""
        self._interrupted = {
            save.name
            for save in self.changed(tree)
            if any(self._activity[source].is_open for source in save.data)
            or self.verdict(tree, save, generation) <= Verdict.DOUBTFUL
        }

    def whole_at_end(
        self, tree: Tree, generation: Generation | None, outcome: Outcome | None
    ) -> list[Save]:
        """Like `whole_now`, for after the job's end.

        After a kill or a crash every file is closed and quiet, so a save needs other evidence.
        """
        if outcome and outcome.status == Status.SUCCEEDED:
            self.unrelated = set()
            saves = (tree.in_place, *tree.numbered.values(), tree.notes)
            saves_with_news = [save for save in saves if any(map(self.is_new, save.members))]
            return sorted(saves_with_news, key=lambda save: (not save.data, save.saved_at_ns))
        exited_cleanly = (
            self._interrupted is not None and outcome is not None and outcome.exit_code == 0
        )
        changed, whole = self.changed(tree), []
        for save in changed:
            verdict, is_interrupted = (
                self.verdict(tree, save, generation),
                save.name in (self._interrupted or ()),
            )
            if verdict is Verdict.MARKED or (
                not is_interrupted
                and verdict > Verdict.DOUBTFUL
                and (
                    exited_cleanly
                    or is_followed(tree, save)
                    or self._proves_itself(tree, save, generation)
                )
            ):
                whole.append(Save(save.name, save.data, self._unbroken(save.sides)))
            elif earlier := self._still_ready(save):
                whole.append(earlier)
        pending = self._pending(tree, changed, whole)
        notes = [
            source
            for source in self._unbroken(tree.notes.sides)
            if (seen := self._activity[source]).settled
            or exited_cleanly
            or (whole and not seen.was_open)
        ]
        return self._with_notes(tree, whole, self._notes(tree, generation, whole, pending, notes))

    def verdict(self, tree: Tree, save: Save, generation: Generation | None) -> Verdict:
        """Judges a save by its files' formats, its trainer's markers and the saves before it."""
        sides = save.sides if series_of(save.name) else tree.notes.sides
        verdict = min(self._activity[source].verdict for source in save.data)
        siblings = self._stored.siblings(save, generation)
        # In a cluster, the trainer writes its markers only on node 0.
        if verdict and not self._node:
            marks = self._marks(save, sides, siblings)
            if marks is Verdict.DOUBTFUL and has_twin(tree, save):
                marks = None  # another save has just these files too, so no more are to come
            verdict = verdict if marks is None else marks
        if verdict > Verdict.DOUBTFUL and (
            self._stored.has_fewer_files(tree, save, siblings)
            or self._companions.is_half_rewritten(save, sides, self.unrelated)
            or has_file_to_come(tree, save, self._may_be_mixed(tree, save))
            or (verdict is Verdict.UNKNOWN and has_shrunk(save, generation, siblings, 0.5))
        ):
            return Verdict.DOUBTFUL
        return verdict

    def _keeps_changing(self, seen: FileActivity) -> bool:
        return not seen.settled and self._clock.monotonic() - seen.began >= SIDES_WAIT_S

    def _marks(self, save: Save, sides: list[Source], siblings: Siblings) -> Verdict | None:
        has_marks = any(
            e.path.endswith(f"/{TRAINER_STATE}") for each in siblings.values() for e in each
        )
        marks = judge_markers(save.data + sides, has_marks)
        # A marker in one folder proves nothing of in-place files in other folders.
        folders = {posixpath.dirname(s.entry.path) for s in filter(self.is_new, save.data)}
        is_spread = not series_of(save.name) and len(folders) > 1
        return None if marks is Verdict.MARKED and is_spread else marks

    def _is_ready(self, tree: Tree, save: Save, generation: Generation | None) -> bool:
        data = [self._activity[source] for source in filter(self.is_new, save.data)]
        if any(seen.is_open for seen in data):
            return False
        if not all(seen.settled for seen in data):
            if not self.is_overdue or any(seen.was_open for seen in data):
                return False
            verdict = self.verdict(tree, save, generation)
            if len(save.data) == 1 and not series_of(save.name) and verdict > Verdict.DOUBTFUL:
                return verdict >= Verdict.SOUND or data[0].was_renamed
            has_earlier_save = self._companions.knows(save.name) or self._stored.siblings(
                save, generation
            )
            return verdict is Verdict.MARKED or (
                verdict is Verdict.SOUND
                and bool(has_earlier_save)
                and self._proves_itself(tree, save, generation)
            )
        quiet_s = self._clock.monotonic() - max((seen.since for seen in data), default=0)
        sides = save.sides if series_of(save.name) else tree.notes.sides
        together = self._companions.every_time(save.name)
        for seen in (self._activity[side] for side in sides):
            is_awaited = seen.source.entry.path in together and not self._keeps_changing(seen)
            if not seen.settled and (is_awaited or quiet_s < SIDES_WAIT_S):
                return False
        verdict = self.verdict(tree, save, generation)
        return verdict > Verdict.DOUBTFUL or (verdict is Verdict.DOUBTFUL and quiet_s >= DOUBT_S)

    def _proves_itself(self, tree: Tree, save: Save, generation: Generation | None) -> bool:
        """Whether an unsettled save is whole by its formats and its likeness to the last."""
        unseen = [self._activity[s] for s in save.data if self.is_new(s)]
        unseen = [seen for seen in unseen if not seen.settled]
        if any(seen.verdict < Verdict.SOUND or seen.was_open for seen in unseen):
            return False
        if unseen and has_shrunk(save, generation, self._stored.siblings(save, generation), 0.95):
            return False
        if unseen and self._may_be_mixed(tree, save):
            return False
        steps = [self._activity[s] for s in tree.notes.sides if s.entry.path in tree.step_notes]
        if not series_of(save.name) and any(not (s.settled or s.verdict) for s in steps):
            return False
        # A job writes its files in the same order each time, so another order means half a save.
        now = {source.entry.path: source.entry.mtime_ns for source in save.data}
        together = self._companions.last_time(save.name) & now.keys()
        before = [e for e in generation.data(save.name) if e.path in together] if generation else []
        before.sort(key=lambda entry: (entry.mtime_ns, now[entry.path]))
        return not unseen or all(now[a.path] <= now[b.path] for a, b in zip(before, before[1:]))

    def _may_be_mixed(self, tree: Tree, save: Save) -> bool:
        """Whether an in-place save's files may come from different steps.

        That is so if they may have been rewritten, and were never seen whole together.
        """
        files = (*save.data, *(s for s in tree.notes.sides if s.entry.path in tree.step_notes))
        if series_of(save.name) or self._companions.knows(save.name) or len(files) < 2:
            return False
        return any(self._activity[s].before or s.signature in self._unwatched for s in files)

    def _still_ready(self, save: Save) -> Save | None:
        """Returns an earlier whole state that is not stored yet, if its files are unchanged."""
        earlier = self._ready.get(save.name)
        here = {source.entry.path: source.signature for source in save.members}
        if not earlier or not any(map(self.is_new, earlier.data)):
            return None
        if any(here.get(source.entry.path) != source.signature for source in earlier.data):
            return None
        sides = [s for s in earlier.sides if here.get(s.entry.path) == s.signature]
        return Save(save.name, earlier.data, sides)

    def _usable(self, sides: Sequence[Source]) -> list[Source]:
        """Returns the side files that can be stored with their save now."""
        return [
            source
            for source in self._unbroken(sides)
            if (seen := self._activity[source]).settled
            or (self.is_overdue and (not seen.is_open or seen.verdict >= Verdict.SOUND))
        ]

    def _unbroken(self, sides: Sequence[Source]) -> list[Source]:
        def is_truncated(source: Source) -> bool:
            was_full = self._whole.get(source.entry.path, (0,))[0] > 0
            return was_full and not source.entry.size

        return [s for s in sides if self._activity[s].verdict and not is_truncated(s)]

    def _pending(self, tree: Tree, changed: list[Save], ready: list[Save]) -> list[Save]:
        """Returns the unfinished saves, but no numbered one that a finished save is newer than."""
        whole = {save.name: save for save in ready}
        unfinished = [
            save
            for save in changed
            if save.name not in whole or len(whole[save.name].data) < len(save.data)
        ]
        names = {save.name for save in unfinished}
        done = (save for save in tree.numbered.values() if save.data and save.name not in names)
        newest_ns = max((save.saved_at_ns for save in done), default=0)
        return [s for s in unfinished if not series_of(s.name) or s.saved_at_ns >= newest_ns]

    def _notes(
        self,
        tree: Tree,
        generation: Generation | None,
        ready: list[Save],
        pending: list[Save],
        usable: list[Source],
    ) -> list[Source]:
        """Returns the usable notes that may join the whole state.

        A note that may refer to an unfinished save is left out, so that its earlier state stays.
        """
        self._pointers.update(tree.pointers)
        if not any(map(self.is_new, usable)):
            return []
        if not pending and self._companions.is_half_rewritten(
            tree.in_place, tree.notes.sides, self.unrelated
        ):
            newest = max(self._activity[source].since for source in usable)
            if not ready and self._clock.monotonic() - newest < DOUBT_S:
                return []
        unfinished = [s for save in pending for s in save.data if self.is_new(s)]
        from_ns = min((source.entry.mtime_ns for source in unfinished), default=float("inf"))
        whole = [s.entry.path for save in ready for s in save.data]
        whole += [entry.path for entry in generation.entries] if generation else []

        def may_go(note: Source) -> bool:
            if target := tree.pointers.get(note.entry.path):
                return any(is_within(path, target) for path in whole) or (
                    bool(note.entry.link) and not is_within(target, tree.scope)
                )
            if note.entry.path in self._pointers:  # it is being rewritten
                return False
            if note.entry.path in tree.step_notes and any(s.name == tree.scope for s in pending):
                return False
            if not ready and note.entry.path in self._companions.last_time(tree.scope):
                return not pending
            return note.entry.mtime_ns < from_ns

        return list(filter(may_go, usable))

    def _with_notes(self, tree: Tree, saves: list[Save], notes: list[Source]) -> list[Save]:
        """Adds the notes to the saves.

        A note that is always written with the in-place save becomes its side file, so that both are
        stored or neither is.
        """
        together = self._companions.every_time(tree.scope)
        for save in (save for save in saves if save.name == tree.scope):
            save.sides = [note for note in notes if note.entry.path in together]
            notes = [note for note in notes if note.entry.path not in together]
        if any(map(self.is_new, notes)):
            return [*saves, Save(tree.notes.name, [], notes)]
        return saves

    def _without_unrelated(self, save: Save) -> Save:
        """Drops the files that stayed open or broken while the job went on to save others."""
        seen = [self._activity[source] for source in save.data]
        good = [each for each in seen if each.settled and each.verdict]
        moment, latest = self._clock.monotonic(), max((each.began for each in good), default=0)

        def is_unrelated(source: Source) -> bool:
            each = self._activity[source]
            if not good or not self.is_new(source) or (each.settled and each.verdict):
                return False
            if not (each.is_open or each.settled):
                return source.entry.path in self.unrelated
            is_abandoned = source.entry.path not in self._whole and moment - each.since >= DOUBT_S
            return is_abandoned or latest - each.began >= UNRELATED_AFTER_S

        unrelated = {source.entry.path for source in save.data if is_unrelated(source)}
        self.unrelated = {
            s.entry.path
            for s in save.data
            if s.entry.path in unrelated and self._activity[s].verdict
        }
        return Save(
            save.name, [source for source in save.data if source.entry.path not in unrelated]
        )
