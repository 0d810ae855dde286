"""Keeps every place of a run in the store, and records which state of each save is whole.

Every file is stored, whatever it looks like. Judging a save only chooses what a resumed job gets.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import structlog

from agent.core.clock import Clock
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
from agent.runtime.backlog import Backlog
from agent.sync import cadence, retention
from agent.sync.activity import Activity, OpenFiles
from agent.sync.bookkeeping import enter_roles, stored_entries
from agent.sync.deletions import Deletions
from agent.sync.eviction import Eviction
from agent.sync.finder import Finder, Scan
from agent.sync.lanes import BACKLOG, SAVES, Lanes
from agent.sync.ledger import Ledger
from agent.sync.notices import MAX_NAMED, Notices, Warn
from agent.sync.plan import UploadPlan
from agent.sync.readiness import Readiness
from agent.sync.size_limit import partial_folders
from agent.sync.transfers import Batch, Transfers
from agent.sync.uploads import HoldsSecretError, NoDatabaseError, Uploader

log = structlog.get_logger()

SAVE_WAIT_S = 8.0  # how long a file waits for the rest of its save before it goes alone
MAX_WRITING_SHARE = 0.05  # the share of the time that writing the inventory may take
MAX_WRITE_GAP_S = 10.0
WARN_UNREADY_AFTER_S = 600.0


class Options(NamedTuple):
    pruning: retention.Pruning = retention.Pruning()
    node: int = 0
    writer: str = ""  # in a cluster, the run and node that each new entry is marked with


class Engine:
    """Only one thread at a time may use it. The clock, the store and the threads are passed in."""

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
        """Forgets all that was seen of the job's previous start."""
        self.activity = Activity(self.clock, self._open_files)
        self.readiness = {
            scope: Readiness(self.activity, self.clock, self.options.node)
            for scope in (*DECLARED, *FOUND)
        }
        self.scan = Scan()
        self._unsaved_sizes: list[int] = []
        self.outdated: set[str] = set()  # saves that would be pruned, and so are not sent
        self.transfers.exact.clear()
        self._began_at = self._write_at = self.clock.monotonic()
        self._outpaced: set[str] = set()  # scopes whose saves come faster than they are sent
        self._pruned: set[str] = set()
        self._eviction = Eviction(self.ledger, self.transfers, self.clock, self.forget)
        self._deletions = Deletions()

    def tick(self) -> None:
        """Scans once while the job runs. It only starts uploads; `record` follows them up."""
        self.transfers.collect()
        self.observe()
        self.activity.settle()
        self._deletions.job_seen_at = self.clock.monotonic()
        whole = {
            scope: self.readiness[scope].whole_now(tree, self.ledger.newest(scope))
            for scope, tree in self.scan.trees.items()
        }
        self.find_outdated(whole)
        plan = self.plan()
        for scope, tree in self.scan.trees.items():
            if scope in DECLARED or self._eviction.may_send_found_files:
                databases = [
                    save for save in self.new_databases(tree) if self._is_due(save.data[0])
                ]
                self.send_saves(plan, scope, whole[scope], databases)
                self._send_files(plan, tree)
        self._move_to_plain_keys(plan)
        self.reconcile()
        self.update_warnings()

    def record(self) -> None:
        """Enters ended uploads in the ledger, and writes the inventory if that is due."""
        if self.transfers.collect():
            self.reconcile()
            self.update_warnings()
        if self.is_write_due():
            self.write()

    def plan(self) -> UploadPlan:
        return UploadPlan(self.ledger, self.transfers, self.scan, self.activity)

    def backlog(self) -> Backlog:
        transfers, sizes = self.transfers, self._unsaved_sizes
        on_the_way = transfers.bytes_on_the_way()
        left = max(0, sum(sizes) - on_the_way)
        return Backlog(len(sizes), left, transfers.sent_files, transfers.sent_bytes + on_the_way)

    def is_write_due(self) -> bool:
        return self.ledger.is_dirty and self.clock.monotonic() >= self._write_at

    def recall(self) -> None:
        """Matches the disk to the stored saves, for an agent that did not see them written."""
        for scope, tree in self.scan.trees.items():
            self.readiness[scope].recall(tree, self.ledger.newest(scope))

    def note_stop(self, open_files: Collection[str]) -> None:
        """Notes which saves are under way. Call it with the job frozen, just before the signal."""
        self.observe()
        self.activity.note_open(open_files)
        for scope, tree in self.scan.trees.items():
            self.readiness[scope].note_stop(tree, self.ledger.newest(scope))

    def observe(self, everywhere: bool = False) -> None:
        """Scans the places, and with `everywhere` also the folders that are scanned less often."""
        failures = self.transfers.failures
        for path in [p for p, f in failures.items() if isinstance(f.error, NoDatabaseError)]:
            self.finder.no_databases.add(path)
            del failures[path]
        while self.transfers.rewritten:
            path = self.transfers.rewritten.pop()
            if names.has_data_format(path) and not names.is_in_data_set(path):
                self.finder.known_weights.add(path)  # a job rewrites weights, not data sets
        self.scan = self.finder.scan(everywhere)
        self.activity.note(self.scan.sources)
        for path in failures.keys() - self.scan.sources.keys():
            del failures[path]

    def find_outdated(self, whole: Mapping[str, Sequence[Save]]) -> None:
        """Works out which saves would be pruned once the `whole` ones are stored."""
        ready = {save.name for saves in whole.values() for save in saves}
        self.outdated = self._outdated_by(ready | self._stored_saves())
        for tree in self.scan.trees.values():
            saves = (tree.numbered[name] for name in self.outdated & tree.numbered.keys())
            self._pruned.update(map(retention.label, saves))

    def unsent(self) -> list[Source]:
        return [source for tree in self.scan.trees.values() for source in self._unsent_in(tree)]

    def new_databases(self, tree: Tree) -> list[Save]:
        return [save for save in tree.databases if self.readiness[tree.scope].is_new(save.data[0])]

    def send_saves(
        self, plan: UploadPlan, scope: str, whole: Sequence[Save], databases: Sequence[Save]
    ) -> list[Save]:
        """Starts to upload these saves, and returns those that it started.

        The newest state has a lane of its own, so that a backlog of older saves cannot delay it.
        """
        whole = [save for save in whole if save.name not in self.outdated]
        backlog = [save for save in whole if series_of(save.name)][:-1]
        behind = {save.name for save in backlog}
        newest = [save for save in whole if save.name not in behind]
        lead = list(filter(plan.can_start, newest))
        if len(lead) < len(newest):  # the notes may refer to a save that cannot start yet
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

    def reconcile(self, follow_all_deletions: bool = False) -> None:
        """Brings the ledger in line with the last scan: pruning, roles, deletions and eviction."""
        scan, ledger, transfers = self.scan, self.ledger, self.transfers
        left_out = {path for group in scan.left_out for path in group.paths}
        # A save leaves the store only once enough newer ones are in it.
        pruned = self._outdated_by(self._stored_saves()) if self.outdated else set()
        left_out.update(p for t in scan.trees.values() for p, n in t.save_of.items() if n in pruned)
        transfers.cancel(left_out)
        ledger.drop(left_out - transfers.busy)
        for tree in scan.trees.values():
            unrelated = self.readiness[tree.scope].unrelated
            enter_roles(ledger, tree, scan.data, unrelated, self.outdated)
        gone = list(filter(self._is_deleted, ledger.files.values()))
        if follow_all_deletions:
            ledger.drop([kept.entry.path for kept in gone])
        else:
            newest = {scope: each[0] for scope, each in ledger.generations.items()}
            ledger.drop(self._deletions.to_follow(gone, scan, ledger.files, newest))

        unsent, unsaveable = self.unsent(), transfers.unsaveable()
        self._unsaved_sizes = [s.entry.size for s in unsent if s.entry.path not in unsaveable]
        if not scan.trees.keys().isdisjoint(FOUND):
            missing = [
                source
                for source in unsent
                if is_found(path := source.entry.path) and path not in ledger.files
                if not isinstance(unsaveable.get(path), HoldsSecretError)
            ]
            ledger.set_state(
                partial_folders(missing, scan.left_out, ledger.generations), ledger.outcome
            )
        self._eviction.make_room_for_declared_files(scan)

    def write(self, keep_stale_plain_keys: bool = True) -> None:
        """Writes the inventory, and then deletes the objects that it no longer names.

        With `keep_stale_plain_keys`, an older state of a file stays at its plain key while the
        current one is set aside. To other tools, that is better than no file.
        """
        ledger, began = self.ledger, self.clock.monotonic()
        try:
            ledger.write()
        except StoreFullError:
            self._eviction.make_room_for_records(self.scan)
            raise
        finally:
            ended = self.clock.monotonic()
            self._write_at = ended + min((ended - began) / MAX_WRITING_SHARE, MAX_WRITE_GAP_S)
        if self._unrecorded:
            log.info("checkpoint_saved", where=", ".join(self._unrecorded[-MAX_NAMED:]))
            self._unrecorded.clear()
        garbage = ledger.take_garbage(spare=self.transfers.writing)
        if garbage and keep_stale_plain_keys:
            plain_keys = set(map(ledger.plain_key_of, ledger.inventory().outputs()))
            ledger.claim(plain_keys.intersection(garbage))
            garbage = [key for key in garbage if key not in plain_keys]
        self.transfers.delete(garbage)

    def update_warnings(self) -> None:
        self.notices.of_scan(self.scan, self.finder.max_found_bytes)
        self.notices.of_failures(self.scan, self.transfers.failures)
        evicted = (self._eviction.paths & self.scan.sources.keys()) - self.ledger.files.keys()
        self.notices.of_no_room(self.without_room() | evicted)
        self.notices.of_stuck_versions(self.uploader.store.stuck_bytes())
        self.notices.of_pruned(self._pruned - self.ledger.files.keys(), self.options.pruning)
        self.notices.of_unready(
            save
            for scope, tree in self.scan.trees.items()
            if self.readiness[scope].waited_s() > WARN_UNREADY_AFTER_S
            for save in self.readiness[scope].changed(tree)[-1:]
        )

    def without_room(self) -> set[str]:
        """Returns the found files that the store was too full for."""
        failures = self.transfers.failures.items()
        return {p for p, f in failures if isinstance(f.error, StoreFullError) and is_found(p)}

    def is_from_other_node(self, entry: Entry) -> bool:
        """Whether another node of the cluster wrote it. That node then looks after its key."""
        theirs, ours = (writer.partition("/")[2] for writer in (entry.writer, self.options.writer))
        return bool(self.options.writer and entry.writer) and theirs != ours

    def forget(self, paths: Collection[str]) -> None:
        """Makes files that have left the store count as new again."""
        for readiness in self.readiness.values():
            readiness.forget(paths)

    def _send_files(self, plan: UploadPlan, tree: Tree) -> None:
        changed = self.readiness[tree.scope].changed(tree)
        waiting = {s.entry.path for save in changed for s in (*save.members, *tree.notes.sides)}
        waits_s = cadence.MAX_SMALL_GAP_S if tree.scope in self._outpaced else SAVE_WAIT_S
        for source in self._unsent_in(tree):
            if self._is_due(source, waits_s if source.entry.path in waiting else 0):
                plan.send_file(source)

    def _unsent_in(self, tree: Tree) -> Iterator[Source]:
        return (
            source
            for source in tree.sources
            if source.entry.kind == "file"
            and not self.transfers.is_stored(source)
            and tree.save_of.get(source.entry.path) not in self.outdated
        )

    def _is_due(self, source: Source, waits_s: float = 0) -> bool:
        path, moment = source.entry.path, self.clock.monotonic()
        kept = self.ledger.files.get(path)
        timing = cadence.Timing(
            moment,
            run_age_s=moment - self._began_at,
            sent_at=self.transfers.sent_at.get(path),
            is_database=path in self.scan.databases,
            is_in_pieces=bool(kept and kept.entry.pieces),
            waits_s=waits_s,
        )
        return cadence.is_due(self.activity[source], timing)

    def _move_to_plain_keys(self, plan: UploadPlan) -> None:
        """Sends stored files again that were set aside, or that belong to the run that is resumed.

        A large file that was set aside is not worth that. If the job keeps rewriting it, every
        other upload reaches its plain key anyway.
        """
        ledger = self.ledger
        for path, kept in list(ledger.files.items()):
            entry = kept.entry
            if entry.kind != "file" or kept.torn or scope_of(path) == CHECKPOINTS:
                continue
            is_aside = not (entry.is_plain or entry.pieces) and entry.size < CHUNK_BYTES
            if is_aside or not (ledger.is_own(entry.key) or self.is_from_other_node(entry)):
                source = self.scan.sources.get(path)
                if source and self.transfers.is_stored(source):
                    plan.move_to_plain_key(source, plan.plain_keys[path])

    def _add_whole(self, batch: Batch) -> None:
        """Adds each save of an ended batch to the newest generation, if its files arrived."""
        if any(isinstance(error, FileChangedError) for error in batch.failed.values()):
            self._outpaced.add(batch.scope)
        units: dict[str, list[Entry]] = {}
        whole: list[Save] = []
        for save in batch.saves:
            # The notes come last, and count only if every save before them arrived.
            if (save.data or len(whole) == len(batch.saves) - 1) and (
                entries := stored_entries(self.ledger, save, batch.failed)
            ):
                units[save.name] = entries
                whole.append(save)
        if not whole or batch.scope not in self.scan.trees:
            return
        tree, readiness = self.scan.trees[batch.scope], self.readiness[batch.scope]
        sides = {source.entry.path for save in whole for source in save.sides}
        self.ledger.add_whole(
            batch.scope, units, sides, unpinned=readiness.ever_changing_notes(tree)
        )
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

    def _is_deleted(self, kept: Kept) -> bool:
        path, unreadable = kept.entry.path, self.scan.walk.unreadable
        if kept.hidden or path in self.scan.sources or path in self.transfers.busy:
            return False
        if self.finder.began_at_ns is None:  # no command has run on this disk yet
            return False
        is_seen = scope_of(path) in self.scan.trees
        return is_seen and unreadable.keys().isdisjoint((path, *parents(path)))

    def _stored_saves(self) -> set[str]:
        return {name for each in self.ledger.generations.values() for name in each[0].units}

    def _outdated_by(self, whole: set[str]) -> set[str]:
        return retention.outdated(self.scan.trees.values(), whole, self.options.pruning)
