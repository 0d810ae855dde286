"""Starts the uploads for one look at the disk, each to a key that nothing else needs."""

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
from agent.sync.finder import Look
from agent.sync.ledger import Homes, Ledger
from agent.sync.transfers import Batch, Transfers
from agent.sync.uploads import Upload

COPY_SAVES_BELOW_BYTES = 4 * CHUNK_BYTES


class Plan:
    def __init__(
        self, ledger: Ledger, transfers: Transfers, look: Look, activity: Activity
    ) -> None:
        self._ledger, self._transfers, self._look, self._activity = (
            ledger,
            transfers,
            look,
            activity,
        )
        self._is_final = self._has_succeeded = False

    def after(self, outcome: Outcome | None) -> Plan:
        """The job is gone."""
        self._is_final = True
        self._has_succeeded = outcome is not None and outcome.status == Status.SUCCEEDED
        return self

    @cached_property
    def homes(self) -> dict[str, str]:
        """The plain key of each path. Checkpoints have none."""
        kinds = {path: kept.entry.kind == "dir" for path, kept in self._ledger.files.items()}
        kinds |= {path: s.entry.kind == "dir" for path, s in self._look.sources.items()}
        return {path: self._ledger.home_of(at) for path, at in fetched_paths(kinds).items()}

    @cached_property
    def free(self) -> Homes:
        return self._ledger.homes(self._transfers.deleting | self._transfers.writing)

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
        """A side file that can never be stored does not hold its save up."""
        transfers = self._transfers
        sides = (source.entry.path for source in save.sides)
        return all(transfers.may_start(source.entry.path) for source in save.data) and all(
            transfers.may_start(path) or (path in self._never and path not in transfers.busy)
            for path in sides
        )

    @cached_property
    def _never(self) -> Collection[str]:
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

    def send_home(self, source: Source, home: str) -> None:
        """For a file that is stored as it is, but in pieces or under another key."""
        path = source.entry.path
        begins_there = self._ledger.files[path].entry.key == home
        if self._transfers.may_start(path) and self.free.is_free(home, path, begins_there):
            upload = self._upload(source)
            upload.home = home
            upload.only_home = upload.must_match = upload.is_still = True
            self._transfers.send(upload)

    def _upload(self, source: Source) -> Upload:
        path, seen = source.entry.path, self._activity[source]
        home = self.homes.get(path, "")
        home = home if home and self.free.is_free(home, path) else ""
        is_left_alone = self._is_final and scope_of(path) != SHARED  # there, other runs go on
        return Upload(
            source,
            self._ledger.files.get(path),
            self._ledger.folder_of(path),
            home,
            serial=self._transfers.sent_at.get(path),
            is_still=seen.settled or self._is_final,
            is_whole=is_left_alone and self._has_succeeded,
            is_settled=seen.settled,
            is_open=seen.is_open,
            is_data=path in self._look.data,
            is_database=path in self._look.databases,
            may_append=not (self._is_final and home),
        )
