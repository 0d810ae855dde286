"""Stores all that a job has left on the disk, once none of its processes remains."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Collection
from functools import partial

from msgspec.structs import replace

from agent.core.errors import StoreError, StoreFullError, TransferError, is_outage
from agent.core.records.model import Reason, Status
from agent.core.records.run import Outcome
from agent.core.results.formats import Verdict
from agent.core.results.inventory import is_same_state
from agent.core.results.places import CHECKPOINTS, OUTPUT, is_found, scope_of, shown
from agent.core.results.saves import Save
from agent.core.store.base import Store, Stored
from agent.core.transfer.hashing import CHUNK_BYTES
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from agent.core.transfer.push import MAX_LISTED
from agent.core.transfer.scan import Source
from agent.sync.engine import Engine
from agent.sync.lanes import Task
from agent.sync.ledger import merged
from agent.sync.plain_keys import MoveToPlainKeys
from agent.sync.uploads import NoDatabaseError, UnsaveableError

# From this many keys on, one listing is cheaper than a request for each.
LIST_FROM_KEYS = 50
IDLE_S = 3.0  # when uploads make no progress for this long, the next stage starts anyway
REPLAN_S = 1.0

Wanted = Callable[[Source], bool]


class Finish:
    """One attempt. It raises StoreError or TransferError if another attempt might store more."""

    def __init__(self, engine: Engine, outcome: Outcome | None, progress: Progress) -> None:
        self._engine, self._outcome, self._progress = engine, outcome, progress
        self._ledger, self._transfers = engine.ledger, engine.transfers
        self._has_succeeded = outcome is not None and outcome.status == Status.SUCCEEDED
        self._tried: set[str] = set()  # paths
        self._tried_saves: set[str] = set()
        self._write_error: StoreError | None = None

    def run(self) -> list[str]:
        """Returns the declared files that can never be saved.

        An outcome of None means that the job is about to run again, after a restart.
        """
        engine, transfers = self._engine, self._transfers
        transfers.cancel_all_but_the_newest_saves()
        if self._outcome and self._outcome.reason == Reason.INTERRUPTED:
            transfers.confirm_each_at_once()
        transfers.collect()
        transfers.failures.clear()
        older_keys, is_new_agent = self._ledger.inventory().keys, not engine.scan.trees
        engine.observe(everywhere=True)
        if is_new_agent:
            engine.recall()
        for wanted in self._stages():
            self._store(wanted, waits_for_stalled=False)
            if self._errors(StoreFullError):  # less valuable files must not take the room
                break
        else:
            self._store(_is_any, waits_for_stalled=True)
            if not self._errors(StoreError):
                self._resend_lost_files(older_keys)
        self._wait_for_all()
        return self._conclude()

    def _stages(self) -> list[Wanted]:
        """Orders the files, most valuable first: the provider may end the pod at any moment."""
        saves = (s for tree in self._engine.scan.trees.values() for s in (*tree.saves, tree.notes))
        saved = {source.entry.path for save in saves for source in save.members}

        def is_output(source: Source) -> bool:
            return scope_of(source.entry.path) == OUTPUT

        def is_small_output(source: Source) -> bool:
            return is_output(source) and source.entry.size <= CHUNK_BYTES

        def is_checkpoint(source: Source) -> bool:
            return scope_of(source.entry.path) == CHECKPOINTS

        def is_saved(source: Source) -> bool:
            return source.entry.path in saved

        first = is_output if self._has_succeeded else is_small_output
        return [first, is_checkpoint, is_output, is_saved, _is_any]

    def _store(self, wanted: Wanted, waits_for_stalled: bool) -> None:
        """Uploads the wanted files, and waits until each has been stored or has failed."""
        sources = self._engine.scan.sources
        while True:
            has_started = self._start(wanted)
            waiting = {p for p in self._transfers.busy if p not in sources or wanted(sources[p])}
            if not (has_started or waiting):
                break
            self._wait(waiting)
            if not self._transfers.busy.isdisjoint(waiting):
                if (
                    not waits_for_stalled
                    and time.monotonic() - self._engine.lanes.active_at > IDLE_S
                ):
                    break
                self._write(only_if_due=True)
        if self._ledger.is_dirty and self._engine.unsent():
            self._write()

    def _start(self, wanted: Wanted) -> bool:
        """Starts the uploads that can start now, and returns whether there were any.

        Each file is tried once with its save, and once by itself.
        """
        engine, transfers = self._engine, self._transfers
        whole = {
            scope: engine.readiness[scope].whole_at_end(
                tree, self._ledger.newest(scope), self._outcome
            )
            for scope, tree in engine.scan.trees.items()
        }
        engine.find_outdated(whole)
        plan, held = engine.plan().after(self._outcome), set[str]()
        tried_before = len(self._tried_saves) + len(self._tried)

        def is_next(save: Save) -> bool:
            if save.name in self._tried_saves:
                return False
            if not any(source.entry.path in transfers.failures for source in save.members):
                held.update(source.entry.path for source in save.data)
            return all(map(wanted, save.members))

        for scope, tree in engine.scan.trees.items():
            untried = [save for save in whole[scope] if save.name not in self._tried_saves]
            saves = list(filter(is_next, untried))
            if len(saves) < len(untried):
                saves = [save for save in saves if save.data]
            databases = list(filter(is_next, engine.new_databases(tree)))
            self._tried_saves.update(
                s.name for s in engine.send_saves(plan, scope, saves, databases)
            )
        for source in engine.unsent():
            path = source.entry.path
            if wanted(source) and not (
                path in self._tried or path in transfers.busy or path in held
            ):
                self._tried.add(path)
                plan.send_file(source)
        return len(self._tried_saves) + len(self._tried) > tried_before

    def _wait(self, paths: Collection[str]) -> None:
        """Waits until these paths are done, or until it is time to see what else can start."""
        until = time.monotonic() + REPLAN_S
        while not self._transfers.busy.isdisjoint(paths) and time.monotonic() < until:
            self._collect()

    def _wait_for_all(self) -> None:
        while self._engine.lanes.running:
            self._collect()

    def _collect(self) -> None:
        self._transfers.collect(wait_s=0.2)
        self._progress.check()
        self._progress.last_activity = max(
            self._progress.last_activity, self._engine.lanes.active_at
        )

    def _write(self, only_if_due: bool = False) -> None:
        """Writes the inventory. A failure is put off, so that the later stages still run."""
        self._engine.reconcile()
        self._engine.update_warnings()
        if not (self._write_error or (only_if_due and not self._engine.is_write_due())):
            try:
                self._engine.write()
            except StoreError as error:
                self._write_error = error

    def _resend_lost_files(self, older_keys: Collection[str]) -> None:
        """Checks that what was stored earlier is still there, while the disk can replace it."""
        engine, ledger = self._engine, self._ledger
        older = [
            (path, part)
            for path, kept in ledger.files.items()
            if path in engine.scan.sources
            for part in kept.entry.pieces or (kept.entry,)
            if part.key in older_keys
        ]
        found = self._look_up({part.key for _, part in older})
        lost = {
            path for path, part in older if part.key in found and _is_lost(part, found[part.key])
        }
        ledger.drop(lost)
        engine.forget(lost)
        if self._errors(NoDatabaseError):
            engine.observe(everywhere=True)
        elif not lost:
            return
        self._tried, self._tried_saves = set(), set()
        self._store(_is_any, waits_for_stalled=True)

    def _look_up(self, keys: Collection[str]) -> dict[str, Stored | None]:
        """Returns what the store has at each key. A key whose request failed is left out."""
        store, found = self._engine.uploader.store, dict[str, "Stored | None"]()
        if len(keys) >= LIST_FROM_KEYS:
            for folder in (self._ledger.outputs_folder, self._ledger.checkpoints_folder):
                found |= {s.key: s for s in store.glance(folder, MAX_LISTED)}

        def when_done(key: str, task: Task) -> None:
            if not task.error:
                found[key] = task.result if isinstance(task.result, Stored) else None

        tasks = [
            Task("checks small", partial(_stat, store, key), partial(when_done, key))
            for key in keys
            if key not in found
        ]
        for task in tasks:
            self._engine.lanes.start(task)
        while not self._engine.lanes.running.isdisjoint(tasks):
            self._collect()
        return found

    def _errors(self, kind: type[Exception] = Exception) -> dict[str, BaseException]:
        """Returns by path the errors that are worth another attempt.

        A found file that is in no save and had no room is not among them: it only gets a warning.
        """
        errors = {path: failure.error for path, failure in self._transfers.failures.items()}
        saved = {path for tree in self._engine.scan.trees.values() for path in tree.save_of}
        left = self._engine.without_room() - saved
        return {
            path: error
            for path, error in errors.items()
            if isinstance(error, kind) and not (isinstance(error, UnsaveableError) or path in left)
        }

    def _conclude(self) -> list[str]:
        """Writes the final inventory, and then raises if any file failed."""
        engine, ledger, errors = self._engine, self._ledger, self._errors()
        is_clean = self._has_succeeded and not errors
        engine.reconcile(follow_all_deletions=is_clean)
        if is_clean:
            self._trust_all()
        else:
            self._keep_unproven()
        ledger.set_state(ledger.partial, None if errors else self._outcome)
        engine.update_warnings()
        try:
            engine.write()
        finally:
            self._wait_for_all()
        if errors:
            path, error = next(iter(errors.items()))
            more = f" ({len(errors) - 1} more files failed.)" if len(errors) > 1 else ""
            kind = StoreError if any(map(is_outage, errors.values())) else TransferError
            raise kind(f"{shown(path)}: {error}{more}")
        unsaveable = [*self._transfers.unsaveable(), *engine.scan.walk.unreadable]
        if self._outcome:
            with contextlib.suppress(StoreError):  # all is stored already, so this may fail
                MoveToPlainKeys(engine, self._outcome, self._wait_for_all).run()
            self._wait_for_all()
        return [shown(path) for path in unsaveable if not is_found(path)]

    def _trust_all(self) -> None:
        """After exit 0, every file is as the job meant it to be, so none is torn."""
        ledger = self._ledger
        for path, source in self._engine.scan.sources.items():
            kept = ledger.files.get(path)
            if kept and kept.torn and is_same_state(source.entry, kept.entry):
                ledger.put(replace(kept, torn=False, intact=None))
        if not self._engine.options.writer:  # in a cluster the spare stays, as a node may yet fail
            for scope, generations in list(ledger.generations.items()):
                ledger.set_generations(scope, generations[:1])

    def _keep_unproven(self) -> None:
        """Records the stored saves that are neither known to be whole nor plainly broken."""
        engine, ledger = self._engine, self._ledger
        for scope, tree in engine.scan.trees.items():
            readiness, newest = engine.readiness[scope], ledger.newest(scope)
            doubted = [
                save
                for save in readiness.changed(tree)
                if self._is_stored(save) and readiness.verdict(tree, save, newest) > Verdict.BROKEN
            ]
            if doubted:
                saves = [*doubted, *filter(self._is_stored, [tree.notes])]
                units = {
                    save.name: [ledger.files[s.entry.path].state_of(s.entry) for s in save.members]
                    for save in saves
                }
                sides = {source.entry.path for save in saves for source in save.sides}
                ledger.set_unproven(scope, merged(newest, units, sides, engine.clock.now()))

    def _is_stored(self, save: Save) -> bool:
        return all(source.entry.path in self._ledger.files for source in save.members)


def _is_any(source: Source) -> bool:
    return True


def _is_lost(entry: Entry, found: Stored | None) -> bool:
    return found is None or found.size < entry.offset + entry.size


def _stat(store: Store, key: str, *_: object) -> Stored | None:
    return store.stat(key)
