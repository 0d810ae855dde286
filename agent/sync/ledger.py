"""The agent's working copy of a run's inventory. It also knows which objects are still needed."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cached_property

from msgspec.structs import replace

from agent.core import layout
from agent.core.clock import Clock
from agent.core.codec import Record
from agent.core.errors import RecordError
from agent.core.records.run import Outcome, RunRecords
from agent.core.results.inventory import Generation, Inventory, Kept, newest_of
from agent.core.results.manifests import (
    CheckpointsManifest,
    as_checkpoints,
    as_outputs,
    read_inventory,
)
from agent.core.results.places import CHECKPOINTS, parents, scope_of
from agent.core.store.base import save
from agent.core.transfer import key_names
from agent.core.transfer.manifest import Entry
from agent.core.transfer.push import plain_key
from agent.core.transfer.scan import is_within


class Ledger:
    """Only one thread at a time may use it. Creating one reads the store."""

    def __init__(
        self,
        records: RunRecords,
        model: str,
        clock: Clock,
        in_cluster: bool = False,
        avoided: str = "",
    ) -> None:
        """No key will hold a character of `avoided`."""
        self._records, self._clock, self._in_cluster = records, clock, in_cluster
        self._avoided = avoided
        # A stopped pod can be started after its run was resumed. The later run points at this
        # one's objects, so from then on none is deleted or replaced.
        self._only_adds = _has_successor(records)
        self.outputs_folder = key_names.outputs_folder(avoided, model, records.run_id)
        self.checkpoints_folder = layout.checkpoints(records.run_id)
        stored = read_inventory(records)
        self.take(stored or Inventory())
        self.is_dirty = False
        # The keys of this run's own objects. Only these are ever deleted.
        self._owned = set(filter(self.is_own, self.inventory().keys))
        self._written = self.inventory().keys  # keys that the stored inventory may name
        # The keys that the stored inventory may pin.
        self._pinned_there = self._pinned()
        self._views: dict[str, Record] = {"checkpoints": CheckpointsManifest()}

    def take(self, inventory: Inventory) -> None:
        """Replaces all that the ledger holds."""
        self.files = {kept.entry.path: kept for kept in inventory.files}
        self.generations, self.unproven = dict(inventory.generations), dict(inventory.unproven)
        self.partial, self.outcome = inventory.partial, inventory.outcome
        self.is_dirty = True

    def inventory(self) -> Inventory:
        return Inventory(
            files=list(self.files.values()),
            generations=dict(self.generations),
            unproven=dict(self.unproven),
            partial=self.partial,
            outcome=self.outcome,
        )

    def newest(self, scope: str) -> Generation | None:
        return newest_of(self.generations, scope)

    def folder_of(self, path: str) -> str:
        """Returns the folder of the store that holds this file's objects."""
        return self.checkpoints_folder if scope_of(path) == CHECKPOINTS else self.outputs_folder

    def plain_key_of(self, fetched_path: str) -> str:
        name = key_names.without(self._avoided, fetched_path)
        return plain_key(f"{self.outputs_folder}/{name}", self.outputs_folder)

    def is_own(self, key: str) -> bool:
        """Whether the object is this run's. A resumed run also names those of the run before it."""
        return key.startswith((f"{self.outputs_folder}/", f"{self.checkpoints_folder}/"))

    def put(self, kept: Kept) -> None:
        path = kept.entry.path
        if (old := self.files.get(path)) != kept:
            if old and old.entry.kind != kept.entry.kind:  # a file became a folder, or the reverse
                was_folder = old.entry.kind == "dir"
                self.drop([p for p in self.files if is_within(p, path)] if was_folder else [path])
            self.files[path], self.is_dirty = kept, True
            self._owned.update(filter(self.is_own, kept.entry.keys))

    def drop(self, paths: Collection[str]) -> None:
        if not (paths := {path for path in paths if self.files.pop(path, None)}):
            return
        for scope in set(map(scope_of, paths)) & self.generations.keys():
            newest, *older = self.generations[scope]
            self.generations[scope] = [_without(newest, paths), *older]
        self.unproven = {scope: _without(g, paths) for scope, g in self.unproven.items()}
        self.is_dirty = True

    def add_whole(
        self,
        scope: str,
        units: Mapping[str, Sequence[Entry]],
        sides: Collection[str],
        unpinned: Collection[str] = (),
    ) -> None:
        """Records these saves as whole, in a new generation.

        Files that a save had before stay in it until the job's deletions are followed. The
        `unpinned` paths are dropped from the generation.
        """
        newest = self.newest(scope)
        generation = merged(newest, units, sides, self._clock.now(), unpinned)
        is_new = any(
            generation.data(name) != (newest.data(name) if newest else []) for name in units
        )
        # The newest generation becomes the spare only if data has changed, and not just a note.
        # Outside {checkpoints} and clusters there is no spare, since it would double the size.
        older = self.generations.get(scope, [])[0 if is_new and newest and newest.has_save else 1 :]
        has_spare = scope == CHECKPOINTS or self._in_cluster
        spare = older[:1] if has_spare else []
        self.generations[scope], self.is_dirty = [generation, *spare], True
        if is_new:
            self.unproven.pop(scope, None)

    def set_generations(self, scope: str, generations: list[Generation]) -> None:
        self.is_dirty |= generations != self.generations.get(scope)
        self.generations[scope] = generations

    def set_unproven(self, scope: str, generation: Generation) -> None:
        self.unproven[scope], self.is_dirty = generation, True

    def relocate(self, moved: Mapping[tuple[str, str], Entry]) -> None:
        """Records that the same bytes are now under other keys. `moved` is by path and hash."""

        def current(entry: Entry) -> Entry:
            if not (new := moved.get((entry.path, entry.hash))):
                return entry
            return replace(new, mode=entry.mode, mtime_ns=entry.mtime_ns, writer=entry.writer)

        def updated(generation: Generation) -> Generation:
            units = {name: list(map(current, each)) for name, each in generation.units.items()}
            return replace(generation, units=units)

        for path in {path for path, _ in moved} & self.files.keys():
            kept = self.files[path]
            intact = current(kept.intact) if kept.intact else None
            self.files[path] = replace(kept, entry=current(kept.entry), intact=intact)
        self.generations = {s: list(map(updated, gs)) for s, gs in self.generations.items()}
        self.unproven = {scope: updated(g) for scope, g in self.unproven.items()}
        self._owned.update(key for entry in moved.values() for key in entry.keys)
        self.is_dirty = True

    def set_state(self, partial: list[str], outcome: Outcome | None) -> None:
        self.is_dirty |= (partial, outcome) != (self.partial, self.outcome)
        self.partial, self.outcome = partial, outcome

    def write(self) -> None:
        """Writes the inventory if it has changed, and the older versions' records with it."""
        if not self.is_dirty:
            return
        store, inventory, pinned = self._records.store, self.inventory(), self._pinned()
        # A write that fails may still have taken effect, so both versions' keys count until it
        # ends.
        self._written |= inventory.keys
        self._pinned_there |= pinned
        save(store, layout.inventory(self._records.run_id), inventory)
        views = {"checkpoints": as_checkpoints(inventory), "outputs": as_outputs(inventory)}
        for name, view in views.items():
            if view != self._views.pop(name, None):
                save(store, self._records.key(name), view)
            self._views[name] = view
        self._written, self._pinned_there, self.is_dirty = inventory.keys, pinned, False

    def claim(self, keys: Collection[str]) -> None:
        """Notes objects of this run that may be unused, such as those of a killed upload."""
        self._owned.update(keys)

    def take_garbage(self, spare: Collection[str], even_if_written: bool = False) -> list[str]:
        """Returns the objects that nothing names, for the caller to delete.

        Give a key back with `claim` if it cannot be deleted. With `even_if_written`, keys that only
        the stored inventory still names count too.
        """
        if self._only_adds:
            return []
        garbage = self._owned.difference(spare, () if even_if_written else self._written)
        if garbage and self.is_dirty:
            garbage -= self.inventory().keys
        self._owned -= garbage
        return sorted(garbage)

    def free_keys(self, deleting: Collection[str]) -> FreeKeys:
        pinned = self._pinned() | self._pinned_there
        return FreeKeys(self.files, pinned, self._owned, deleting, self._only_adds)

    def _pinned(self) -> set[str]:
        """Returns the keys that must not be overwritten, even by a newer state of their file."""
        intact = (kept.intact for kept in self.files.values() if kept.intact)
        entries = (*intact, *replace(self.inventory(), files=[]).whole_entries())
        return {key for entry in entries for key in entry.keys}


class FreeKeys:
    """Knows which plain keys may be written now."""

    def __init__(
        self,
        files: Mapping[str, Kept],
        pinned: Collection[str],
        existing: Collection[str],
        deleting: Collection[str],
        are_all_taken: bool,
    ) -> None:
        self._are_all_taken = are_all_taken
        self._files, self._pinned, self._deleting = files, pinned, deleting
        self._existing = {*existing, *deleting}

    def is_free(self, key: str, path: str, same_bytes: bool = False) -> bool:
        """Whether this path may be uploaded to this key.

        `same_bytes` says that the new object begins with the bytes that are there, so that even a
        pinned key loses nothing.
        """
        if self._are_all_taken or key in self._deleting or (key in self._pinned and not same_bytes):
            return False
        # On a volume, a key cannot be both a file and a folder.
        is_blocked = key in self._folders or any(p in self._existing for p in parents(key))
        return not is_blocked and self._users.get(key, path) == path

    @cached_property
    def _folders(self) -> set[str]:
        folders = {key.rpartition("/")[0] for key in self._existing}
        return folders | {parent for folder in folders for parent in parents(folder)}

    @cached_property
    def _users(self) -> dict[str, str]:
        return {kept.entry.key: path for path, kept in self._files.items()}


def _has_successor(records: RunRecords) -> bool:
    try:
        control = records.control()
    except RecordError:
        return True  # in doubt, nothing is destroyed
    return bool(control and control.successor)


def merged(
    base: Generation | None,
    units: Mapping[str, Sequence[Entry]],
    sides: Collection[str],
    committed_at: datetime,
    unpinned: Collection[str] = (),
) -> Generation:
    """Returns a new generation: `base` with these units' files added, and without `unpinned`."""
    paths = {entry.path for entries in units.values() for entry in entries}
    generation = Generation(committed_at=committed_at, units={})
    if base:
        generation = replace(_without(base, paths.union(unpinned)), committed_at=committed_at)
    for name, entries in units.items():
        if entries:
            generation.units[name] = [*generation.units.get(name, ()), *entries]
    generation.sides |= paths.intersection(sides)
    return generation


def _without(generation: Generation, paths: Collection[str]) -> Generation:
    units = {n: [e for e in each if e.path not in paths] for n, each in generation.units.items()}
    return replace(
        generation,
        units={name: entries for name, entries in units.items() if entries},
        sides=generation.sides.difference(paths),
    )
