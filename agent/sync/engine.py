"""Keeps every place of a run in the store, and notes which state of each save is whole.

Every file is stored, whatever it looks like. Judging a save only chooses what a resumed job gets.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from agent.core.errors import FileChangedError, StoreFullError
from agent.core.results import names
from agent.core.results.inventory import Kept
from agent.core.results.places import (
    CHECKPOINTS,
    DECLARED,
    FOUND,
    is_found,
    parents,
    scope_of,
    shown,
)
from agent.core.results.saves import Save, Tree, series_of
from agent.core.transfer.hashing import CHUNK_BYTES
from agent.core.transfer.manifest import Entry
from agent.core.transfer.push import batched_by_size
from agent.core.transfer.scan import Source
from agent.sync import cadence, retention
from agent.sync.activity import Activity, Clock, OpenFiles
from agent.sync.deletions import Deletions
from agent.sync.finder import Finder, Look
from agent.sync.lanes import BACKLOG, SAVES, Lanes
from agent.sync.ledger import Ledger
from agent.sync.notices import MAX_NAMED, Notices, Warn
from agent.sync.plan import Plan
from agent.sync.readiness import Readiness
from agent.sync.size_limit import partial_folders, to_evict
from agent.sync.transfers import Batch, Transfers
from agent.sync.uploads import HoldsSecretError, NoDatabaseError, Uploader

log = structlog.get_logger()

SAVE_WAIT_S = 8.0  # how long a file waits for the rest of its save before it goes alone
MAX_WRITING_SHARE = 0.05  # of the time, for the inventory
MAX_WRITE_GAP_S = 10.0
ROOM_FOR_RECORDS_BYTES = 1024 * 1024
FULL_PAUSE_S = 600.0
WARN_UNREADY_AFTER_S = 600.0


class Options(NamedTuple):
    pruning: retention.Pruning = retention.Pruning()
    node: int = 0
    writer: str = ""  # set in a cluster


class Engine:
    """For one thread at a time. The clock, the store and the threads are all passed in."""

    def __init__(
        self,
        finder: Finder,
        ledger: Ledger,
        uploader: Uploader,
        lanes: Lanes,
        clock: Clock,
        open_files: OpenFiles,
        warn: Warn,
        options: Options,
    ) -> None:
        self.finder, self.ledger, self.uploader, self.lanes = finder, ledger, uploader, lanes
        self.clock, self.options, self.notices = clock, options, Notices(warn)
        self.transfers = Transfers(ledger, uploader, lanes, clock, options.writer)
        self._open_files = open_files
        self._unrecorded: list[str] = []  # whole saves that the stored inventory lacks
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget what was seen of a job that is gone."""
        self.activity = Activity(self.clock, self._open_files)
        self.readiness = {
            scope: Readiness(self.activity, self.clock, self.options.node)
            for scope in (*DECLARED, *FOUND)
        }
        self.look, self.unsaved_bytes = Look(), 0
        self.outdated: set[str] = set()  # saves that are not worth sending
        self.transfers.exact.clear()
        self._began_at = self._write_at = self._found_from = self.clock.monotonic()
        self._outpaced: set[str] = set()  # scopes whose saves come faster than they are sent
        self._pruned: set[str] = set()
        self._evicted: set[str] = set()
        self._deletions = Deletions()

    def tick(self) -> None:
        """One look while the job runs. It only starts uploads, and `record` follows them up."""
        self.transfers.collect()
        self.observe()
        self.activity.settle()
        self._deletions.job_seen_at = self.clock.monotonic()
        whole = {
            scope: self.readiness[scope].whole_now(tree, self.ledger.newest(scope))
            for scope, tree in self.look.trees.items()
        }
        self.find_outdated(whole)
        plan = self.plan()
        for scope, tree in self.look.trees.items():
            if scope in DECLARED or self.clock.monotonic() >= self._found_from:
                databases = [
                    save for save in self.new_databases(tree) if self._is_due(save.data[0])
                ]
                self.send_saves(plan, scope, whole[scope], databases)
                self._send_files(plan, tree)
        self._send_strays_home(plan)
        self.tidy()
        self.tell()

    def record(self) -> None:
        """Enter the uploads that have ended, and write the inventory if it is time."""
        if self.transfers.collect():
            self.tidy()
            self.tell()
        if self.is_write_due():
            self.write()

    def plan(self) -> Plan:
        return Plan(self.ledger, self.transfers, self.look, self.activity)

    def is_write_due(self) -> bool:
        return self.ledger.is_dirty and self.clock.monotonic() >= self._write_at

    def recall(self) -> None:
        """For an agent that did not see the saves on this disk being written."""
        for scope, tree in self.look.trees.items():
            self.readiness[scope].recall(tree, self.ledger.newest(scope))

    def note_stop(self, open_files: Collection[str]) -> None:
        """Called with the job frozen, just before it is signalled."""
        self.observe()
        self.activity.note_open(open_files)
        for scope, tree in self.look.trees.items():
            self.readiness[scope].note_stop(tree, self.ledger.newest(scope))

    def observe(self, everywhere: bool = False) -> None:
        failures = self.transfers.failures
        for path in [p for p, f in failures.items() if isinstance(f.error, NoDatabaseError)]:
            self.finder.no_databases.add(path)
            del failures[path]
        while self.transfers.rewritten:
            path = self.transfers.rewritten.pop()
            if names.has_data_format(path) and not names.is_in_data_set(path):
                self.finder.known_weights.add(path)  # a job rewrites its state, not its data
        self.look = self.finder.look(everywhere)
        self.activity.note(self.look.sources)
        for path in failures.keys() - self.look.sources.keys():
            del failures[path]

    def find_outdated(self, whole: Mapping[str, Sequence[Save]]) -> None:
        ready = {save.name for saves in whole.values() for save in saves}
        self.outdated = self._outdated_by(ready | self._stored_saves())
        for tree in self.look.trees.values():
            saves = (tree.numbered[name] for name in self.outdated & tree.numbered.keys())
            self._pruned.update(map(retention.label, saves))

    def unsent(self) -> list[Source]:
        return [
            source
            for tree in self.look.trees.values()
            for source in tree.sources
            if source.entry.kind == "file"
            and not self.transfers.is_stored(source)
            and tree.save_of.get(source.entry.path) not in self.outdated
        ]

    def new_databases(self, tree: Tree) -> list[Save]:
        return [save for save in tree.databases if self.readiness[tree.scope].is_new(save.data[0])]

    def send_saves(
        self, plan: Plan, scope: str, whole: Sequence[Save], databases: Sequence[Save]
    ) -> list[Save]:
        """The newest state goes by itself, so that no backlog delays it. Returns what started."""
        whole = [save for save in whole if save.name not in self.outdated]
        backlog = [save for save in whole if series_of(save.name)][:-1]
        behind = {save.name for save in backlog}
        newest = [save for save in whole if save.name not in behind]
        lead = list(filter(plan.can_start, newest))
        if len(lead) < len(newest):  # the notes go only with all that they may speak of
            lead = [save for save in lead if save.data]
        if any((batch.scope, batch.lane) == (scope, SAVES) for batch in self.transfers.batches):
            lead = []
        if lead:
            plan.send_saves(Batch(scope, lead, SAVES, self._add_whole), scope in self._outpaced)
        others = [[save] for save in databases if plan.can_start(save)]
        others += batched_by_size(filter(plan.can_start, reversed(backlog)), lambda s: s.size)
        for saves in others:
            plan.send_saves(Batch(scope, saves, BACKLOG, self._add_whole))
        return [*lead, *(save for saves in others for save in saves)]

    def tidy(self, follow_all_deletions: bool = False) -> None:
        """Bring the ledger in line with the last look."""
        look, ledger, transfers = self.look, self.ledger, self.transfers
        left = {path for part in look.left for path in part.paths}
        # A save leaves the store only once enough newer ones are in it.
        pruned = self._outdated_by(self._stored_saves()) if self.outdated else set()
        left.update(p for t in look.trees.values() for p, n in t.save_of.items() if n in pruned)
        transfers.cancel(left)
        ledger.drop(left - transfers.busy)
        for tree in look.trees.values():
            self._enter_roles(tree)
        gone = list(filter(self._is_deleted, ledger.files.values()))
        if follow_all_deletions:
            ledger.drop([kept.entry.path for kept in gone])
        else:
            newest = {scope: each[0] for scope, each in ledger.generations.items()}
            ledger.drop(self._deletions.to_follow(gone, look, ledger.files, newest))

        unsent, never = self.unsent(), transfers.unsaveable()
        self.unsaved_bytes = sum(s.entry.size for s in unsent if s.entry.path not in never)
        if not look.trees.keys().isdisjoint(FOUND):
            missing = [
                source
                for source in unsent
                if is_found(path := source.entry.path) and path not in ledger.files
                if not isinstance(never.get(path), HoldsSecretError)
            ]
            ledger.set_state(
                partial_folders(missing, look.left, ledger.generations), ledger.outcome
            )
        self._make_room()

    def write(self, keep_stale_homes: bool = True) -> None:
        """Write the inventory, and then delete what it no longer names."""
        ledger, began = self.ledger, self.clock.monotonic()
        try:
            ledger.write()
        except StoreFullError:
            self._evict(ROOM_FOR_RECORDS_BYTES)
            raise
        finally:
            ended = self.clock.monotonic()
            self._write_at = ended + min((ended - began) / MAX_WRITING_SHARE, MAX_WRITE_GAP_S)
        if self._unrecorded:
            log.info("checkpoint_saved", where=", ".join(self._unrecorded[-MAX_NAMED:]))
            self._unrecorded.clear()
        garbage = ledger.take_garbage(spare=self.transfers.writing)
        if garbage and keep_stale_homes:  # to other tools, an earlier state is better than none
            homes = set(map(ledger.home_of, ledger.inventory().outputs()))
            ledger.claim(homes.intersection(garbage))
            garbage = [key for key in garbage if key not in homes]
        self.transfers.delete(garbage)

    def tell(self) -> None:
        self.notices.of_look(self.look, self.finder.max_found_bytes)
        self.notices.of_failures(self.look, self.transfers.failures)
        evicted = (self._evicted & self.look.sources.keys()) - self.ledger.files.keys()
        self.notices.of_no_room(self.without_room() | evicted)
        self.notices.of_pruned(self._pruned - self.ledger.files.keys(), self.options.pruning)
        self.notices.of_unready(
            save
            for scope, tree in self.look.trees.items()
            if self.readiness[scope].waited_s() > WARN_UNREADY_AFTER_S
            for save in self.readiness[scope].changed(tree)[-1:]
        )

    def without_room(self) -> set[str]:
        """Found files that the store was too full for."""
        failures = self.transfers.failures.items()
        return {p for p, f in failures if isinstance(f.error, StoreFullError) and is_found(p)}

    def is_theirs(self, entry: Entry) -> bool:
        """Whether another node of the cluster wrote it, and so keeps it."""
        theirs, ours = (writer.partition("/")[2] for writer in (entry.writer, self.options.writer))
        return bool(self.options.writer and entry.writer) and theirs != ours

    def _send_files(self, plan: Plan, tree: Tree) -> None:
        changed = self.readiness[tree.scope].changed(tree)
        waiting = {s.entry.path for save in changed for s in (*save.members, *tree.notes.sides)}
        waits_s = cadence.MAX_SMALL_GAP_S if tree.scope in self._outpaced else SAVE_WAIT_S
        for source in tree.sources:
            path = source.entry.path
            if (
                source.entry.kind == "file"
                and not self.transfers.is_stored(source)
                and tree.save_of.get(path) not in self.outdated
                and self._is_due(source, waits_s if path in waiting else 0)
            ):
                plan.send_file(source)

    def _is_due(self, source: Source, waits_s: float = 0) -> bool:
        path, moment = source.entry.path, self.clock.monotonic()
        kept = self.ledger.files.get(path)
        turn = cadence.Turn(
            moment,
            run_age_s=moment - self._began_at,
            sent_at=self.transfers.sent_at.get(path),
            is_database=path in self.look.databases,
            is_in_pieces=bool(kept and kept.entry.pieces),
            waits_s=waits_s,
        )
        return cadence.is_due(self.activity[source], turn)

    def _send_strays_home(self, plan: Plan) -> None:
        """A large file that is rewritten reaches its plain key every other time, at no cost."""
        ledger = self.ledger
        for path, kept in list(ledger.files.items()):
            entry = kept.entry
            if entry.kind != "file" or kept.torn or scope_of(path) == CHECKPOINTS:
                continue
            is_aside = not (entry.is_plain or entry.pieces) and entry.size < CHUNK_BYTES
            if is_aside or not (ledger.is_own(entry.key) or self.is_theirs(entry)):
                source = self.look.sources.get(path)
                if source and self.transfers.is_stored(source):
                    plan.send_home(source, plan.homes[path])

    def _add_whole(self, batch: Batch) -> None:
        if any(isinstance(error, FileChangedError) for error in batch.failed.values()):
            self._outpaced.add(batch.scope)
        units: dict[str, list[Entry]] = {}
        whole: list[Save] = []
        for save in batch.saves:
            # The notes go only with all the saves that they may speak of.
            if (save.data or len(whole) == len(batch.saves) - 1) and (
                entries := self._stored_state(save, batch)
            ):
                units[save.name] = entries
                whole.append(save)
        if not whole or batch.scope not in self.look.trees:
            return
        tree, readiness = self.look.trees[batch.scope], self.readiness[batch.scope]
        sides = {source.entry.path for save in whole for source in save.sides}
        self.ledger.add_whole(batch.scope, units, sides, unpinned=readiness.restless(tree))
        for save in whole:
            if new := [source.entry.path for source in filter(readiness.is_new, save.data)]:
                self._unrecorded.append(shown(retention.label(save)))
                if save.name == batch.scope:
                    self._deletions.saved_together[batch.scope] = new
        readiness.note_whole(whole)
        self._deletions.pointed_to.update(
            each for each in tree.pointers.items() if each[0] in sides
        )
        self._write_at = 0

    def _stored_state(self, save: Save, batch: Batch) -> list[Entry]:
        """Nothing, if a file that it needs is missing."""
        files, entries = self.ledger.files, []
        needed = save.members if save.data else []
        if any(source.entry.path in batch.failed for source in needed):
            return []
        if any(source.entry.path not in files for source in save.data):
            return []
        for source in save.members:
            path = source.entry.path
            if (kept := files.get(path)) and path not in batch.failed:
                entry = kept.state_of(source.entry)
                if entry is kept.entry and kept.torn:
                    if source in save.sides:
                        continue
                    self.ledger.put(replace(kept, torn=False, intact=None))
                entries.append(entry)
        return entries

    def _enter_roles(self, tree: Tree) -> None:
        """Folders and links need no upload. Which save a file is part of can change later."""
        ledger, bystanders = self.ledger, self.readiness[tree.scope].bystanders
        for entry in (source.entry for source in tree.sources):
            kept, save = ledger.files.get(entry.path), tree.save_of.get(entry.path, "")
            is_known = kept and (kept.entry.kind, kept.entry.link, kept.entry.mode) == (
                entry.kind,
                entry.link,
                entry.mode,
            )
            if entry.kind != "file" and not is_known and save not in self.outdated:
                ledger.put(kept := Kept(entry))
            is_data = entry.path in self.look.data and entry.path not in bystanders
            role = (save if is_data or series_of(save) else "", is_data, False)
            if entry.path in tree.step_notes:
                role = (tree.scope, False, False)
            if kept and (kept.save, kept.is_data, kept.hidden) != role:
                ledger.put(replace(kept, save=role[0], is_data=is_data, hidden=False))

    def _is_deleted(self, kept: Kept) -> bool:
        path, unreadable = kept.entry.path, self.look.walk.unreadable
        if kept.hidden or path in self.look.sources or path in self.transfers.busy:
            return False
        if self.finder.began_at_ns is None:  # no command has had this disk yet
            return False
        is_seen = scope_of(path) in self.look.trees
        return is_seen and unreadable.keys().isdisjoint((path, *parents(path)))

    def _stored_saves(self) -> set[str]:
        return {name for each in self.ledger.generations.values() for name in each[0].units}

    def _outdated_by(self, whole: set[str]) -> set[str]:
        return retention.outdated(self.look.trees.values(), whole, self.options.pruning)

    def _make_room(self) -> None:
        """A found file never costs a declared one."""
        refused = [
            self.look.sources[path].entry.size
            for path, failure in self.transfers.failures.items()
            if isinstance(failure.error, StoreFullError) and not failure.has_made_room
            if not is_found(path) and path in self.look.sources
        ]
        if refused:
            for failure in self.transfers.failures.values():
                failure.has_made_room = True
            self._evict(sum(refused) + ROOM_FOR_RECORDS_BYTES)

    def _evict(self, needed_bytes: int) -> None:
        def may_go(source: Source) -> bool:
            return self.transfers.is_stored(source) and source.entry.path not in self.transfers.busy

        found = [tree for tree in self.look.trees.values() if tree.scope in FOUND]
        if paths := to_evict(found, needed_bytes, may_go):
            self.ledger.drop(paths)
            self._evicted.update(paths)
            for readiness in self.readiness.values():
                readiness.forget(paths)
            # A store that is full may not take the record first.
            garbage = self.ledger.take_garbage(self.transfers.writing, even_if_written=True)
            self.transfers.delete(garbage)
            self._found_from = self.clock.monotonic() + FULL_PAUSE_S
