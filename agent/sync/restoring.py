"""Puts a run's whole saves, and the files beside them, back where the job wrote them."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from agent.core.errors import TransferError
from agent.core.results.download import pull_stored
from agent.core.results.inventory import Generation, Inventory, Kept, is_same_state
from agent.core.results.names import has_data_format
from agent.core.results.places import CHECKPOINTS, DECLARED, FOUND, SHARED, Place, scope_of
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from agent.core.transfer.scan import is_within
from agent.sync.copies import sidecars_of
from agent.sync.engine import Engine
from agent.sync.finishing import Finish
from agent.sync.last_save import last_save
from agent.sync.ledger import merged
from agent.sync.selection import is_dangling_pointer, worth_restoring

log = structlog.get_logger()


class Restored(NamedTuple):
    has_checkpoints: bool = False  # whether a save in {checkpoints} was restored
    last_save: str = ""  # the newest save's path, if any was restored


def inherited(earlier: Inventory) -> Inventory:
    """Returns the inventory that a resumed run begins with. It names the earlier run's objects."""
    inventory = Inventory(partial=earlier.partial)
    for scope in (s for s in (*DECLARED, *FOUND) if s != SHARED):
        if earlier.can_resume or scope == CHECKPOINTS:
            if generations := earlier.generations.get(scope):
                inventory.generations[scope] = generations
            newest = earlier.newest(scope)
            units = {e.path: n for n, each in newest.units.items() for e in each} if newest else {}
            sides = newest.sides if newest else set()
            roles = {kept.entry.path: kept.save for kept in earlier.files}
            for entry in worth_restoring(earlier, scope, newest):
                is_data = entry.path in units and entry.path not in sides
                save = units[entry.path] if is_data else roles.get(entry.path, "")
                inventory.files.append(Kept(entry, save, is_data))
    return inventory


class Restorer:
    """Call `prepare`, then `restore` for each scope, then `begin`.

    {output} and {checkpoints} are restored before `setup`, and found files after it.
    """

    def __init__(self, engine: Engine, started_at_ns: int) -> None:
        self._engine, self._ledger, self._started_at_ns = engine, engine.ledger, started_at_ns
        self._places = [place for place in engine.finder.places if place.restores]
        self._chosen: dict[str, Generation] = {}
        self._restored: dict[str, Entry] = {}

    def prepare(
        self, disk_survived: bool, read_earlier: Callable[[], Inventory | None], progress: Progress
    ) -> None:
        """Stores what a restart has left on the disk, or takes over from the run that is resumed.

        It may be called again after a failure.
        """
        ledger = self._ledger
        if disk_survived:
            Finish(self._engine, None, progress).run()
            self._clear()
        self._engine.finder.forget_baseline()
        if not ledger.files and (earlier := read_earlier()):
            ledger.take(inherited(earlier))
        ledger.set_state(ledger.partial, outcome=None)
        ledger.write()

    def _clear(self) -> None:
        """Deletes every result from the disk that a restore would not put there.

        It runs after a restart that kept the disk, once all on it is stored, so that the job finds
        nothing torn.
        """
        scan, files = self._engine.scan, self._ledger.files
        scopes = {place.scope for place in self._places}
        wanted = {e.path: e for s in scopes for e in self._entries(s, self._ledger.newest(s))}
        if not self._can_resume():
            for group in scan.left_out:
                for each in self._places:
                    _remove_left_out(each, group.name, group.paths)
        for path, source in sorted(scan.sources.items(), reverse=True):
            place = self._place_of(path)
            is_kept = is_same_state(source.entry, wanted.get(path)) and path not in scan.databases
            if not place or is_kept or path not in files:
                continue
            local = place.local(path)
            if source.entry.kind != "dir":
                for file in (local, *(sidecars_of(str(local)) if path in scan.databases else ())):
                    os.unlink(file)
            elif path not in wanted:
                with contextlib.suppress(OSError):  # it holds files that were never results
                    local.rmdir()

    def restore(self, scopes: Sequence[str], progress: Progress) -> Restored:
        """Restores these scopes, and returns what has been restored so far in any scope."""
        for scope in scopes:
            if any(place.scope == scope for place in self._places):
                self._restore(scope, progress)
        saves = [
            (name, data)
            for generation in self._chosen.values()
            for name in generation.units
            if (data := [e for e in generation.data(name) if e.path in self._restored])
        ]
        if not saves:
            return Restored()
        has_checkpoints = any(scope_of(name) == CHECKPOINTS for name, _ in saves)
        path = last_save(saves, self._restored.keys())
        place = self._place_of(path) or self._place_of(saves[0][1][0].path)
        assert place
        return Restored(has_checkpoints, str(place.local(path)))

    def begin(self) -> None:
        """Tells the engine that what was restored is stored already.

        Call it just before the job.
        """
        engine, ledger = self._engine, self._ledger
        # A restart leaves the job's private files on the disk. Outside the baseline, they are
        # still named in a warning.
        engine.finder.begin([*self._restored, *engine.scan.walk.private])
        for generation in self._chosen.values():
            data = (entry.path for name in generation.units for entry in generation.data(name))
            engine.finder.known_weights.update(filter(has_data_format, data))
        engine.start_afresh()
        engine.observe(everywhere=True)
        for path, source in engine.scan.sources.items():
            entry = self._restored.get(path)
            if entry and entry.kind == "file" and is_same_state(source.entry, entry):
                kept = ledger.files.get(path) or Kept(entry)
                if kept.entry.hash != entry.hash:  # the newer state stays stored
                    kept = replace(kept, torn=True, intact=entry)
                ledger.put(kept)
                engine.transfers.exact[path] = source.signature
        for path in ledger.files.keys() - engine.scan.sources.keys():
            ledger.put(replace(ledger.files[path], hidden=True))
        for scope, generation in self._chosen.items():
            self._adopt(scope, generation)
        skipped = [f"{folder}/" for folder in ledger.partial if self._can_resume()]
        engine.recall()
        engine.reconcile()
        engine.notices.name(
            "not_restored", skipped, "Not restored, since not all its files were stored: {}."
        )

    def _adopt(self, scope: str, generation: Generation) -> None:
        """Regroups a restored generation as this version sorts saves. An older one may differ."""
        tree, whole = self._engine.scan.trees[scope], {e.path: e for e in generation.entries}
        saves = (*tree.saves, tree.notes)
        units = {
            save.name: [whole[s.entry.path] for s in save.members if s.entry.path in whole]
            for save in saves
        }
        elsewhere = {path for path in whole if not self._place_of(path)}
        sides = {source.entry.path for save in saves for source in save.sides}
        regrouped = whole.keys() - elsewhere
        adopted = merged(generation, units, sides, generation.committed_at, unpinned=regrouped)
        stored = self._ledger.generations[scope]
        older = stored[1:] if generation is stored[0] else []
        self._ledger.set_generations(scope, [adopted, *older] if adopted != generation else stored)

    def _restore(self, scope: str, progress: Progress) -> None:
        """Restores the newest generation that is undamaged, or else what is left of the oldest."""
        generations = self._ledger.generations.get(scope, [])
        damaged: set[str] = set()
        choices: Sequence[Generation | None] = generations or [None]
        for generation in choices:
            entries = self._entries(scope, generation)
            damaged |= self._pull(entries, generation, progress)
            if not (generation and any(entry.path in damaged for entry in generation.entries)):
                break
            log.warning("save_damaged_in_store", files=len(damaged))
            self._remove(generation.entries)
            if generation is not generations[-1]:
                damaged.clear()
        else:
            generation = _without_damaged(generations[-1], damaged)
            if generations[-1].has_save and not generation.has_save:
                raise TransferError(
                    "Every stored checkpoint is damaged or gone. Spawn the run afresh."
                )
            entries = self._entries(scope, generation)
            damaged |= self._pull(entries, generation, progress)
        if generation:
            self._chosen[scope] = generation
        for entry in (entry for entry in entries if entry.path not in damaged):
            place = self._place_of(entry.path)
            assert place
            if is_dangling_pointer(entry, local := place.local(entry.path)):
                local.unlink(missing_ok=True)
            else:
                self._restored[entry.path] = entry
        self._engine.notices.name(
            f"damaged_in_{scope}", damaged, "Not restored, since the store has lost it: {}."
        )

    def _entries(self, scope: str, generation: Generation | None) -> list[Entry]:
        if scope in FOUND and not self._can_resume():
            return []  # the job starts in a clean copy
        entries = worth_restoring(self._ledger.inventory(), scope, generation)
        return [entry for entry in entries if self._place_of(entry.path)]

    def _pull(
        self, entries: Sequence[Entry], generation: Generation | None, progress: Progress
    ) -> set[str]:
        """Downloads the entries, and returns the paths that are wrong or missing in the store.

        An outage raises instead, since it is no reason to fall back to an older save.
        """
        whole = {entry.path for entry in generation.entries} if generation else set()
        data = whole - generation.sides if generation else whole
        damaged: set[str] = set()
        for place in self._places:
            own = [entry for entry in entries if self._place_of(entry.path) == place]
            own = [e for e in own if e.path in data or not self._was_edited(place, e)]
            if not own:
                continue
            root = Path(os.path.realpath(place.root))
            paths = {root.name + entry.path[len(place.name) :]: entry for entry in own}
            root.parent.mkdir(parents=True, exist_ok=True)
            progress.failed.clear()
            progress.causes.clear()
            progress.damaged.clear()
            pull_stored(
                self._engine.uploader.store,
                [replace(entry, path=path) for path, entry in paths.items()],
                root.parent,
                progress,
                may_be_newer={path for path, entry in paths.items() if entry.path not in whole},
            )
            if not progress.damaged >= progress.failed.keys():
                progress.raise_if_failed()
            damaged.update(paths[path].path for path in progress.failed)
        progress.failed.clear()
        return damaged

    def _was_edited(self, place: Place, entry: Entry) -> bool:
        """Whether `resume --update` has put a newer file of the user's at this path."""
        with contextlib.suppress(OSError):
            mtime_ns = place.local(entry.path).lstat().st_mtime_ns
            return entry.kind == "file" and entry.mtime_ns < mtime_ns < self._started_at_ns
        return False

    def _remove(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if entry.kind != "dir" and (place := self._place_of(entry.path)):
                local = place.local(entry.path)
                local.unlink(missing_ok=True)
                if local.parent != place.root:
                    with contextlib.suppress(OSError):
                        local.parent.rmdir()

    def _can_resume(self) -> bool:
        return any(
            self._place_of(entry.path)
            for generation, *_ in self._ledger.generations.values()
            for name in generation.units
            for entry in generation.data(name)[:1]
        )

    def _place_of(self, path: str) -> Place | None:
        return next((place for place in self._places if is_within(path, place.name)), None)


def _without_damaged(generation: Generation, damaged: Collection[str]) -> Generation:
    units = generation.units.items()
    return replace(
        generation, units={n: each for n, each in units if not any(e.path in damaged for e in each)}
    )


def _remove_left_out(place: Place, name: str, paths: Sequence[str]) -> None:
    """Deletes a group of files that was too large to be stored."""
    if is_within(name, place.name):
        if name.endswith("/"):
            shutil.rmtree(place.local(name), ignore_errors=True)
        for path in paths:
            place.local(path).unlink(missing_ok=True)
