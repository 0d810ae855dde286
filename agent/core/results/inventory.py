"""The record of a run's stored files: each file's newest state, and the saves that are whole."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from datetime import datetime

import msgspec
from msgspec.structs import replace

from agent.core.codec import Record
from agent.core.records.run import Outcome
from agent.core.results.names import is_best, is_temporary
from agent.core.results.places import CHECKPOINTS, SHARED, fetched_paths, scope_of
from agent.core.transfer.manifest import Entry

NOTES = "#notes"  # SCOPE/#notes is the name of the unit that holds a scope's notes
TORN = ".torn"


class Kept(msgspec.Struct, omit_defaults=True):
    """The newest stored state of one path."""

    entry: Entry
    save: str = ""  # the name of the save that it is part of
    is_data: bool = False  # it holds that save's weights or database
    torn: bool = False
    intact: Entry | None = None  # while it is torn, the last state that was not
    # It was not restored at this start, so its absence from the disk is no deletion.
    hidden: bool = False

    def state_of(self, on_disk: Entry) -> Entry:
        """Returns the stored state that is on the disk: a restart may bring the intact one back."""
        return self.intact if self.intact and is_same_state(on_disk, self.intact) else self.entry


class Generation(msgspec.Struct, kw_only=True):
    """The saves of one scope, each in its last state that looked whole."""

    committed_at: datetime
    units: dict[str, list[Entry]]
    sides: set[str] = set()  # the paths in `units` that are side files or notes

    @property
    def entries(self) -> list[Entry]:
        return list({e.path: e for entries in self.units.values() for e in entries}.values())

    def data(self, name: str) -> list[Entry]:
        return [entry for entry in self.units.get(name, ()) if entry.path not in self.sides]

    @property
    def has_save(self) -> bool:
        return any(map(self.data, self.units))


class Inventory(Record, kw_only=True):
    """A run's files.json.gz.

    It is written after the objects that it names, and before any object that it no longer names is
    deleted. A reader can therefore trust all that it lists.
    """

    files: list[Kept] = []
    generations: dict[str, list[Generation]] = {}  # by scope, the newest first
    # By scope: the newest generation, with those saves of a killed job added that may be torn. It
    # is used only when the user passes --unproven.
    unproven: dict[str, Generation] = {}
    partial: list[str] = []  # found folders of which some files are not stored
    outcome: Outcome | None = None  # set once the job has ended and all is stored

    def newest(self, scope: str) -> Generation | None:
        return newest_of(self.generations, scope)

    def has_save(self, scope: str) -> bool:
        newest = self.newest(scope)
        return scope != SHARED and newest is not None and newest.has_save

    @property
    def can_resume(self) -> bool:
        return any(map(self.has_save, self.generations))

    def with_unproven(self) -> Inventory:
        """Returns a copy in which each unproven generation counts as the newest of its scope."""
        ahead = {s: [g, *self.generations.get(s, ())] for s, g in self.unproven.items()}
        return replace(self, generations=self.generations | ahead, unproven={})

    def whole_entries(self) -> Iterator[Entry]:
        for generations in (*self.generations.values(), self.unproven.values()):
            for generation in generations:
                for entries in generation.units.values():
                    yield from entries

    @property
    def keys(self) -> set[str]:
        states = (state for kept in self.files for state in (kept.entry, kept.intact) if state)
        return {key for entry in (*states, *self.whole_entries()) for key in entry.keys}

    def as_left(self) -> list[Entry]:
        """Returns every file as the job left it.

        Where a file's newest state may be torn, its last whole state has the name, and the newer
        one is called NAME.torn.
        """
        newest = filter(None, map(self.newest, self.generations))
        whole = {entry.path: entry for generation in newest for entry in generation.entries}
        torn_saves = {kept.save for kept in self.files if kept.torn and kept.is_data}
        paths, entries = {kept.entry.path for kept in self.files}, []
        for kept in self.files:
            new, old = kept.entry, kept.intact
            if kept.is_data and (self.outcome is None or kept.save in torn_saves):
                old = whole.get(new.path, old)
            if old and old.kind == new.kind and old.hash != new.hash:
                name = new.path + TORN
                while name in paths:
                    name += TORN
                entries += [old, replace(new, path=name)]
            else:
                entries.append(new)
        return entries

    def outputs(self) -> dict[str, Entry]:
        """Returns what `fetch` downloads, by each entry's path in the fetched folder."""
        entries = [entry for entry in self.as_left() if scope_of(entry.path) != CHECKPOINTS]
        paths = fetched_paths({entry.path: entry.kind == "dir" for entry in entries})
        return {paths[entry.path]: entry for entry in entries}

    def restorable(self, scope: str, generation: Generation | None) -> list[Entry]:
        """Returns a generation's saves, and the files of its scope that belong to no other save."""
        units = generation.units if generation else {}
        in_place = (entry.path for entry in units.get(scope, ()) if not is_best(entry.path))
        folders = set(map(posixpath.dirname, in_place))

        def has_its_save(kept: Kept) -> bool:
            if kept.save == scope:  # a step note, which needs the in-place save of its folder
                return posixpath.dirname(kept.entry.path) in folders
            return not kept.save or kept.save in units

        entries = {
            kept.entry.path: kept.intact or kept.entry
            for kept in self.files
            if scope_of(kept.entry.path) == scope
            and not (kept.is_data or kept.hidden)
            and has_its_save(kept)
            and not is_temporary(kept.entry.path)
        }
        entries.update((entry.path, entry) for entry in (generation.entries if generation else ()))
        return list(entries.values())


def newest_of(generations: Mapping[str, list[Generation]], scope: str) -> Generation | None:
    return next(iter(generations.get(scope, ())), None)


def is_same_state(entry: Entry, other: Entry | None) -> bool:
    """Compares kind, size, mtime and link target. It reads no content."""
    return other is not None and _state(entry) == _state(other)


def _state(entry: Entry) -> tuple[object, ...]:
    return entry.kind, entry.size, entry.mtime_ns, entry.link
