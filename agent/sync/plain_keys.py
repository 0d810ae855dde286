"""At a run's end, moves each file to its plain key, and deletes the objects that are left over."""

from __future__ import annotations

from collections.abc import Callable

from agent.core import layout
from agent.core.records.run import Outcome
from agent.core.results.inventory import TORN
from agent.core.results.places import parents
from agent.core.transfer.hashing import CHUNK_BYTES
from agent.core.transfer.manifest import Entry
from agent.core.transfer.push import MAX_LISTED
from agent.core.transfer.scan import is_within
from agent.runtime.stop import INTERRUPTED
from agent.sync.engine import Engine
from agent.sync.plan import UploadPlan

ROUNDS = 4  # a key may first have to be cleared of another state, which takes a round


class MoveToPlainKeys:
    """Everything is stored before this begins, so nothing is lost if it fails."""

    def __init__(self, engine: Engine, outcome: Outcome, wait: Callable[[], None]) -> None:
        self._engine, self._outcome, self._wait = engine, outcome, wait
        self._ledger, self._transfers = engine.ledger, engine.transfers
        self._store = engine.uploader.store

    def run(self) -> None:
        self._claim_leftovers()
        self._clear()
        for _ in range(ROUNDS):
            self._transfers.failures.clear()
            plan = self._engine.plan().after(self._outcome)
            for fetched, entry in self._ledger.inventory().outputs().items():
                self._move(plan, entry, self._ledger.plain_key_of(fetched))
            if not self._transfers.busy:
                break
            self._wait()
            self._clear()
        self._engine.notices.name(
            "not_plain",
            self._transfers.failures,
            "The store would not take {} under that name. It is stored all the same, and `fetch` "
            "gives it its name.",
        )

    def _move(self, plan: UploadPlan, entry: Entry, plain_key: str) -> None:
        """Starts the next step that brings one file to its plain key.

        An older state that is in the way is set aside first. Then the file is sent again from the
        disk, or copied within the store if the disk no longer has this state.
        """
        ledger, transfers = self._ledger, self._transfers
        path = entry.path if entry.path in ledger.files else entry.path.rpartition(TORN)[0]
        is_there = entry.key == plain_key and not entry.pieces
        if entry.kind != "file" or is_there or path not in ledger.files or path in transfers.busy:
            return
        has_no_time = self._outcome.reason == INTERRUPTED.reason and entry.size >= CHUNK_BYTES
        if has_no_time or self._engine.is_from_other_node(entry):
            return
        kept, source = ledger.files[path], self._engine.scan.sources.get(path)
        states = (kept.entry, kept.intact, *plan.whole_states.get(path, ()))
        in_the_way = [s for s in states if s and s.key == plain_key and s.key != entry.key]
        if in_the_way:
            if not (older := in_the_way[0]).pieces:
                transfers.copy(older, path, f"{ledger.outputs_folder}/{layout.content(older.hash)}")
        elif (
            source
            and transfers.is_stored(source)
            and kept.entry.hash == entry.hash
            and (kept.state_of(source.entry) is kept.entry)
        ):
            plan.move_to_plain_key(source, plain_key)
        elif ledger.is_own(entry.key) and not entry.pieces and plan.free.is_free(plain_key, path):
            transfers.copy(entry, path, plain_key)

    def _claim_leftovers(self) -> None:
        """Aborts uploads that were cut off, and marks the objects that they left for deletion."""
        for key, begun in list(self._engine.uploader.journal.uploads.items()):
            self._store.abort_parts(key, begun.upload_id)
        if self._transfers.may_have_leftovers:
            for folder in (self._ledger.outputs_folder, self._ledger.checkpoints_folder):
                aside = f"{folder}/{layout.INTERNAL}"
                keys = [item.key for item in self._store.glance(aside, MAX_LISTED)]
                self._ledger.claim([k for k in keys if is_within(k, aside) and k[-1] != "/"])

    def _clear(self) -> None:
        """Deletes the unused objects, and then the folders that this has emptied.

        A volume goes on showing an empty folder, and refuses a file of the same name.
        """
        self._engine.write(keep_stale_plain_keys=False)
        self._wait()
        deleted = self._transfers.deleted
        emptied = {parent for key in deleted for parent in parents(key.rstrip("/"))} - deleted
        emptied -= {parent for key in self._ledger.inventory().keys for parent in parents(key)}
        folders = [f"{folder}/" for folder in emptied if self._ledger.is_own(folder)]
        for depth in sorted({folder.count("/") for folder in folders}, reverse=True):
            self._transfers.delete([folder for folder in folders if folder.count("/") == depth])
            self._wait()
        deleted.clear()
