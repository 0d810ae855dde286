"""Compares a save with others of its kind, and with the temporary files beside it."""

from __future__ import annotations

import posixpath
from collections import defaultdict

from agent.core.results.inventory import Generation
from agent.core.results.names import without_numbers
from agent.core.results.saves import Save, Tree, series_of
from agent.core.transfer.manifest import Entry

COMPARED = 5  # how many other saves of its series a save is compared with

Siblings = dict[str, list[Entry]]  # stored saves by name, the newest last


class StoredSaves:
    """Knows the stored saves of one scope."""

    def __init__(self) -> None:
        self.file_counts: dict[str, int] = {}  # by save, before the job deleted any of its files
        # A cache: the generation that was last asked about, and its saves' names by series.
        self._sorted: tuple[Generation | None, dict[str | None, list[str]]] = None, {}

    def siblings(self, save: Save, generation: Generation | None) -> Siblings:
        """Returns the newest few stored saves of this save's series, without the save itself."""
        if not (generation and (series := series_of(save.name))):
            return {}
        if generation is not self._sorted[0]:
            units, by_series = generation.units, defaultdict(list)
            for name in sorted(units, key=lambda n: max(entry.mtime_ns for entry in units[n])):
                by_series[series_of(name)].append(name)
            self._sorted = generation, by_series
        newest = self._sorted[1].get(series, [])[-COMPARED:]
        return {name: generation.units[name] for name in newest if name != save.name}

    def has_fewer_files(self, tree: Tree, save: Save, siblings: Siblings) -> bool:
        """Whether the save has fewer files than each of the others that it is compared with."""
        counts = [
            self.file_counts.get(name, len(entries))
            for name, entries in siblings.items()
            if not any(entry.writer for entry in entries)
        ]
        if not siblings:  # none is stored yet, so those on the disk must serve
            first = [
                s for s in tree.series.get(series_of(save.name), [])[:COMPARED] if s is not save
            ]
            earlier = [other for other in first if other.saved_at_ns < save.saved_at_ns]
            # The oldest save is compared with later ones, since the job may be deleting it.
            counts = [len(other.members) for other in earlier or first]
        return len(save.members) < min(counts, default=0)


def is_followed(tree: Tree, save: Save) -> bool:
    """Whether the job began the next save of this series after it had written all of this one."""
    newest = tree.series.get(series_of(save.name), [save])[-1]
    return min(source.entry.mtime_ns for source in newest.data) > save.saved_at_ns


def has_twin(tree: Tree, save: Save) -> bool:
    """Whether another save of its series has exactly these file names, and none has others."""

    def file_names(one: Save) -> set[str]:
        return {source.entry.path[len(one.name) :] for source in one.members}

    own = file_names(save)
    others = [s for s in tree.series.get(series_of(save.name), [])[:COMPARED] if s is not save]
    is_like_all = all(file_names(other) <= own for other in others)
    return is_like_all and any(file_names(other) == own for other in others)


def has_file_to_come(tree: Tree, save: Save, may_be_mixed: bool) -> bool:
    """Whether a temporary file, newer than the save, is about to be renamed into it."""
    folders = {posixpath.dirname(source.entry.path) for source in save.data}
    return any(
        entry.mtime_ns >= save.saved_at_ns
        and posixpath.dirname(entry.path) in folders
        and (
            may_be_mixed
            or not any(_is_temporary_name_of(entry.path, s.entry.path) for s in save.data)
        )
        for entry in (source.entry for source in tree.temporary)
    )


def _is_temporary_name_of(temporary: str, path: str) -> bool:
    stem = without_numbers(posixpath.basename(path).partition(".")[0])
    return stem in without_numbers(posixpath.basename(temporary))


def has_shrunk(save: Save, generation: Generation | None, siblings: Siblings, share: float) -> bool:
    """Whether a data file has less than `share` of the size that it had in the save before."""
    before = {without_numbers(e.path): e.size for e in next(reversed(siblings.values()), ())}
    same = {entry.path: entry.size for entry in generation.data(save.name)} if generation else {}
    return any(
        entry.size < share * same.get(entry.path, before.get(without_numbers(entry.path), 0))
        for entry in (source.entry for source in save.data)
    )
