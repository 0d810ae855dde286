"""Starts the uploads for one scan, each to a key whose present content nothing needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from agent.core.records.model import Status
from agent.core.records.run import Outcome
from agent.core.results.inventory import Kept
from agent.core.results.places import SHARED, fetched_paths, scope_of
from agent.core.results.saves import Save
from agent.core.transfer.hashing import CHUNK_BYTES
from agent.core.transfer.manifest import Entry
from agent.core.transfer.scan import Source
from agent.sync.activity import Activity
from agent.sync.finder import Scan
from agent.sync.ledger import FreeKeys, Ledger
from agent.sync.transfers import Batch, Transfers
from agent.sync.uploads import Upload

# Saves this small are copied on the disk first, so that the next save cannot spoil their upload.
COPY_SAVES_BELOW_BYTES = 4 * CHUNK_BYTES


class UploadPlan:
    def __init__(
        self, ledger: Ledger, transfers: Transfers, scan: Scan, activity: Activity
    ) -> None:
        self._ledger, self._transfers = ledger, transfers
        self._scan, self._activity = scan, activity
        self._is_final = self._has_succeeded = False

    def after(self, outcome: Outcome | None) -> UploadPlan:
        """Makes this a plan for after the job's end, when nothing writes to its files any more."""
        self._is_final = True
        self._has_succeeded = outcome is not None and outcome.status == Status.SUCCEEDED
        return self

    @cached_property
    def plain_keys(self) -> dict[str, str]:
        """The plain key of each path. Files in {checkpoints} have none."""
        kinds = {path: kept.entry.kind == "dir" for path, kept in self._ledger.files.items()}
        kinds |= {path: s.entry.kind == "dir" for path, s in self._scan.sources.items()}
        return {path: self._ledger.plain_key_of(at) for path, at in fetched_paths(kinds).items()}

    @cached_property
    def free(self) -> FreeKeys:
        return self._ledger.free_keys(self._transfers.deleting | self._transfers.writing)

    @cached_property
    def whole_states(self) -> dict[str, list[Entry]]:
        states = defaultdict(list)
        for entry in self._ledger.inventory().whole_entries():
            states[entry.path].append(entry)
        return states

    def send_file(self, source: Source) -> None:
        if self._transfers.may_start(source.entry.path):
            self._transfers.send(self._upload(source))

    def can_start(self, save: Save) -> bool:
        """Whether none of the save's files is being sent or is waiting for a retry.

        A side file that can never be stored does not hold its save up.
        """
        transfers = self._transfers
        sides = (source.entry.path for source in save.sides)
        return all(transfers.may_start(source.entry.path) for source in save.data) and all(
            transfers.may_start(path) or (path in self._unsaveable and path not in transfers.busy)
            for path in sides
        )

    @cached_property
    def _unsaveable(self) -> Collection[str]:
        return self._transfers.unsaveable()

    def send_saves(self, batch: Batch, copy_first: bool = False) -> None:
        transfers = self._transfers
        data = {source.entry.path for save in batch.saves for source in save.data}
        copy_first |= sum(save.size for save in batch.saves) < COPY_SAVES_BELOW_BYTES
        uploads = []
        for source in (source for save in batch.saves for source in save.members):
            if source.entry.kind != "file":
                self._ledger.put(Kept(source.entry))
            elif not transfers.is_stored(source):
                upload = self._upload(source)
                upload.copy_first = copy_first and not self._is_final
                if source.entry.path in data and not upload.is_database:
                    upload.must_match = upload.is_still = upload.is_whole = True
                uploads.append(upload)
        transfers.send_batch(batch, uploads)

    def move_to_plain_key(self, source: Source, plain_key: str) -> None:
        """Sends a file again whose current state is stored, but in pieces or under another key."""
        path = source.entry.path
        begins_there = self._ledger.files[path].entry.key == plain_key
        if self._transfers.may_start(path) and self.free.is_free(plain_key, path, begins_there):
            upload = self._upload(source)
            upload.plain_key = plain_key
            upload.is_move = upload.must_match = upload.is_still = True
            self._transfers.send(upload)

    def _upload(self, source: Source) -> Upload:
        path, seen = source.entry.path, self._activity[source]
        plain_key = self.plain_keys.get(path, "")
        plain_key = plain_key if plain_key and self.free.is_free(plain_key, path) else ""
        # Other runs may still be writing to a shared place.
        is_left_alone = self._is_final and scope_of(path) != SHARED
        return Upload(
            source,
            self._ledger.files.get(path),
            self._ledger.folder_of(path),
            plain_key,
            serial=self._transfers.sent_at.get(path),
            is_still=seen.settled or self._is_final,
            is_whole=is_left_alone and self._has_succeeded,
            is_settled=seen.settled,
            is_open=seen.is_open,
            is_data=path in self._scan.data,
            is_database=path in self._scan.databases,
            may_append=not (self._is_final and plain_key),
        )
