"""What the store holds of one run's files: every file's newest state, and the whole saves."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec.structs import replace

from agent.core.codec import Record
from agent.core.records.run import Outcome
from agent.core.results.names import is_best, is_temporary
from agent.core.results.places import CHECKPOINTS, SHARED, fetched_paths, scope_of
from agent.core.transfer.manifest import Entry

NOTES = "#notes"  # ends the name of the unit that holds the small files beside a scope's saves
TORN = ".torn"


class Kept(msgspec.Struct, omit_defaults=True):
    """The newest stored state of one path."""

    entry: Entry
    save: str = ""  # the save that it is part of
    is_data: bool = False  # the weights or the database of that save
    torn: bool = False
    intact: Entry | None = None  # while it is torn: the last state that was not
    hidden: bool = False  # not restored after a restart, so its absence is no deletion

    def state_of(self, on_disk: Entry) -> Entry:
        """After a restart, the disk may have the intact state again."""
        return self.intact if self.intact and is_same_state(on_disk, self.intact) else self.entry


class Generation(msgspec.Struct, kw_only=True):
    """The saves of one scope, each in its last state that looked whole."""

    committed_at: datetime
    units: dict[str, list[Entry]]
    sides: set[str] = set()  # the paths among them that are not data

    @property
    def entries(self) -> list[Entry]:
        return list({e.path: e for entries in self.units.values() for e in entries}.values())

    def data(self, name: str) -> list[Entry]:
        return [entry for entry in self.units.get(name, ()) if entry.path not in self.sides]

    @property
    def has_save(self) -> bool:
        return any(map(self.data, self.units))


class Inventory(Record, kw_only=True):
    """Written after the objects that it names, and before any that it no longer names goes."""

    files: list[Kept] = []
    generations: dict[str, list[Generation]] = {}  # by scope, the newest first
    # With the saves of a killed job that may be torn. Used only when the user asks for it.
    unproven: dict[str, Generation] = {}
    partial: list[str] = []  # found folders of which some files are not stored
    outcome: Outcome | None = None  # set once the job has ended and all is stored

    def newest(self, scope: str) -> Generation | None:
        return next(iter(self.generations.get(scope, ())), None)

    def has_save(self, scope: str) -> bool:
        newest = self.newest(scope)
        return scope != SHARED and newest is not None and newest.has_save

    @property
    def can_resume(self) -> bool:
        return any(map(self.has_save, self.generations))

    def with_unproven(self) -> Inventory:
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
        """Every file. A doubtful one has its last whole state, with the newer one as NAME.torn."""
        whole = {
            e.path: e
            for generations in self.generations.values()
            for e in _newest_entries(generations)
        }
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
        """What `fetch` gives, by the path that each entry gets there."""
        entries = [entry for entry in self.as_left() if scope_of(entry.path) != CHECKPOINTS]
        paths = fetched_paths({entry.path: entry.kind == "dir" for entry in entries})
        return {paths[entry.path]: entry for entry in entries}

    def restorable(self, scope: str, generation: Generation | None) -> list[Entry]:
        """A generation's saves, and the files of its scope that belong to no other save."""
        units = generation.units if generation else {}
        in_place = (entry.path for entry in units.get(scope, ()) if not is_best(entry.path))
        folders = set(map(posixpath.dirname, in_place))

        def has_its_save(kept: Kept) -> bool:
            if kept.save == scope:  # a note of the step, beside files that are saved in place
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


def _newest_entries(generations: list[Generation]) -> list[Entry]:
    return generations[0].entries if generations else []


def is_same_state(entry: Entry, other: Entry | None) -> bool:
    return other is not None and _state(entry) == _state(other)


def _state(entry: Entry) -> tuple[object, ...]:
    return entry.kind, entry.size, entry.mtime_ns, entry.link
