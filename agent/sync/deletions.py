"""Decides when a file that the job has deleted is deleted from the store too."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from agent.core.results.inventory import Generation, Kept
from agent.core.results.names import is_temporary
from agent.core.results.places import parents, scope_of
from agent.core.results.saves import series_of
from agent.core.transfer.scan import is_within
from agent.sync.finder import Scan

# For this long, a save that has lost some of its files may be about to lose the rest.
HALF_DELETED_S = 8.0


class Deletions:
    """It holds what was seen since the job last started."""

    def __init__(self) -> None:
        # By scope: the data files that its last in-place save wrote.
        self.saved_together: dict[str, list[str]] = {}
        # By the path of each pointer in a whole state: its target.
        self.pointed_to: dict[str, str] = {}
        self.job_seen_at = 0.0  # the time of the last scan while the job ran
        self._gone_at: dict[str, float] = {}

    def to_follow(
        self,
        gone: Sequence[Kept],
        scan: Scan,
        files: Mapping[str, Kept],
        newest: Mapping[str, Generation],
    ) -> set[str]:
        """Returns the deleted paths that may leave the store, as it has a newer whole state."""
        paths = (kept.entry.path for kept in gone)
        self._gone_at = {path: self._gone_at.get(path, self.job_seen_at) for path in paths}
        if not gone:
            return set()
        on_disk = {name for tree in scan.trees.values() for name in tree.numbered}
        half_deleted = [
            kept.entry.path
            for kept in gone
            if kept.save in on_disk
            and self.job_seen_at - self._gone_at[kept.entry.path] < HALF_DELETED_S
        ]
        return _replaced(gone, files, newest.values(), [*self._needed(newest), *half_deleted])

    def _needed(self, newest: Mapping[str, Generation]) -> list[str]:
        """Returns what a resumed job would look for. It stays until a later save replaces it."""
        needed = list(self.pointed_to.values())
        for scope, generation in newest.items():
            saves = {name: generation.data(name) for name in generation.units}
            last = max(
                saves, key=lambda n: max((e.mtime_ns for e in saves[n]), default=0), default=""
            )
            if last == scope:
                needed += self.saved_together.get(scope, ())
        return needed


def _replaced(
    gone: Sequence[Kept],
    files: Mapping[str, Kept],
    generations: Iterable[Generation],
    needed: Collection[str],
) -> set[str]:
    """Returns the paths among `gone` that something newer in the store has superseded."""
    paths = {kept.entry.path for kept in gone}
    saves = {}  # by name: the mtime and the size of what the disk still has of the save
    for generation in generations:
        for name in generation.units:
            if data := [entry for entry in generation.data(name) if entry.path not in paths]:
                saves[name] = max(e.mtime_ns for e in data), sum(e.size for e in data)
    newest_ns: dict[tuple[str, str], int] = defaultdict(int)  # by scope and suffix
    for path, kept in files.items():
        if not (path in paths or kept.torn or kept.is_data or is_temporary(path)):
            newest_ns[_kind_of(path)] = max(newest_ns[_kind_of(path)], kept.entry.mtime_ns)
    saved_ns = max((at_ns for at_ns, _ in saves.values()), default=0)

    by_save: dict[str, list[Kept]] = defaultdict(list)
    result = set()
    for kept in (kept for kept in gone if kept.entry.kind != "dir"):
        entry = kept.entry
        if kept.save:
            by_save[kept.save].append(kept)
        elif is_temporary(entry.path) or entry.mtime_ns <= max(
            saved_ns, newest_ns[_kind_of(entry.path)]
        ):
            result.add(entry.path)
    for name, members in by_save.items():
        data = [kept.entry for kept in members if kept.is_data]
        at_ns = max((entry.mtime_ns for entry in data), default=0)
        least = sum(entry.size for entry in data) / 4  # a much smaller file cannot replace weights
        if series_of(name):  # the rest of a half-deleted save does not replace it
            at_ns = max(at_ns, saves.get(name, (0,))[0])
        others = (
            state
            for other, state in saves.items()
            if scope_of(other) == scope_of(name) and (other != name or not series_of(name))
        )
        is_needed = any(is_within(k.entry.path, path) for k in members for path in needed)
        if not is_needed and any(later_ns >= at_ns and size >= least for later_ns, size in others):
            result.update(kept.entry.path for kept in members)
    folders = paths - {kept.entry.path for kept in gone if kept.entry.kind != "dir"}
    if folders:
        staying = (path for path in files if path not in result and path not in folders)
        result |= folders - {parent for path in staying for parent in parents(path)}
    return result


def _kind_of(path: str) -> tuple[str, str]:
    return scope_of(path), posixpath.splitext(path)[1]
