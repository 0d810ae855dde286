"""Puts one object in the store and confirms that it is there."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.errors import (
    CorruptObjectError,
    FileChangedError,
    MissingObjectError,
    StoreError,
    UploadGoneError,
)
from agent.core.store.base import SEND_ATTEMPTS, Store, put_bytes
from agent.core.transfer.hashing import chunk_spans, combine, etag_of_parts, hash_blocks
from agent.core.transfer.journal import Begun, Journal, Part
from agent.core.transfer.local_files import ChunkBody, require_unchanged
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from agent.core.transfer.scan import Source
from agent.core.transfer.workers import Workers

ABANDONED_AFTER_S = 24 * 3600
CONFIRM_PAUSE_S = 0.5


class _Claim(NamedTuple):
    version: str  # what the store says that the object now has, or "" if it did not say
    chunks: Sequence[str]  # the hash of each that was sent
    is_proven: bool = False  # that version follows from the MD5 of the bytes


class Sender:
    """With `read_back`, an object whose bytes the store does not prove is read and hashed.

    A caller that sets `may_skip_look` must itself see that the keys in `unseen` are there.
    """

    def __init__(
        self, store: Store, workers: Workers, journal: Journal, progress: Progress, read_back: bool
    ) -> None:
        self._store, self._workers, self._journal = store, workers, journal
        self._progress, self._read_back = progress, read_back
        self.may_skip_look = False
        self.unseen: set[str] = set()

    def send_file(self, source: Source, key: str) -> Entry:
        size = source.entry.size
        with open(source.local, "rb", buffering=0) as file:
            send = self._send_whole if len(chunk_spans(size)) == 1 else self._send_parts
            try:
                version, chunks = self._until_confirmed(
                    key, size, lambda: send(source, key, file.fileno())
                )
            except FileChangedError:
                self._end_upload(key, abort=True)  # no later try can use these parts
                raise
        return located(source.entry, key, version, chunks)

    def send_pack(self, key: str, data: bytes, digest: str) -> str:
        def send() -> _Claim:
            claimed = put_bytes(self._store, key, data)
            self._progress.advance(len(data))
            return _Claim(claimed, [digest])

        return self._until_confirmed(key, len(data), send)[0]

    def copy(self, entry: Entry, key: str) -> Entry:
        """Copies an object within the store, and confirms the copy."""
        self._store.copy(entry.key, key)
        chunks = list(entry.chunks or (entry.hash,))
        if (version := self._confirm(key, entry.size, _Claim("", chunks))) is None:
            raise CorruptObjectError(f"{self._store.name} did not copy {entry.key} whole.")
        return located(entry, key, version, chunks)

    def stored_chunks(self, key: str, size: int) -> list[str]:
        """Read an object and hash its chunks. Empty if it is missing or short."""

        def blocks(span: tuple[int, int]) -> Iterator[bytes]:
            for block in self._store.read(key, *span):
                self._progress.advance()
                yield block

        with contextlib.suppress(MissingObjectError, CorruptObjectError):
            return self._workers.each_chunk(lambda s: hash_blocks(blocks(s)), chunk_spans(size))
        return []

    def _until_confirmed(
        self, key: str, size: int, send: Callable[[], _Claim]
    ) -> tuple[str, Sequence[str]]:
        """Returns the object's version and the hashes of its chunks."""
        for _ in range(SEND_ATTEMPTS):
            with contextlib.suppress(UploadGoneError):
                claim = send()
                version = self._confirm(key, size, claim)
                self._end_upload(key, abort=version is None or not claim.version)
                if version is not None:
                    return version, claim.chunks
                self._progress.advance(-size)
            self._end_upload(key, abort=True)
        raise StoreError(
            f"{self._store.name} accepted {key} {SEND_ATTEMPTS} times but does not hold it whole. "
            "Check that the volume has room, then try again."
        )

    def _confirm(self, key: str, size: int, claim: _Claim) -> str | None:
        """Returns the object's version if the store holds what was sent, and otherwise None."""
        claimed, chunks, is_proven = claim
        if is_proven and self.may_skip_look and len(chunks) == 1:
            self.unseen.add(key)
            return claimed
        found = self._store.stat(key)
        if found is None:
            time.sleep(CONFIRM_PAUSE_S)  # cheaper than sending again if it is merely late
            found = self._store.stat(key)
        if found is None or found.size != size:
            return None
        # The right size under another version may be the object that this one was to replace.
        trusted = claimed and claimed == found.version and (is_proven or not self._read_back)
        return found.version if trusted or self.stored_chunks(key, size) == chunks else None

    def _send_whole(self, source: Source, key: str, descriptor: int) -> _Claim:
        body = ChunkBody(
            source, descriptor, (0, source.entry.size), self._progress, self._read_back
        )
        claimed = self._store.put(key, body, source.entry.size)
        return _Claim(claimed, [body.hash], body.is_proven_by(claimed))

    def _send_parts(self, source: Source, key: str, descriptor: int) -> _Claim:
        begun = self._journal.uploads.get(key)
        if begun is None or begun.signature != source.signature:
            self._end_upload(key, abort=True)
            begun = Begun(key, self._store.begin_parts(key), source.signature)
            self._journal.note(begun)
        upload_id = begun.upload_id

        def send_part(numbered: tuple[int, tuple[int, int]]) -> Part:
            number, (offset, size) = numbered
            if part := self._journal.parts.get((upload_id, number)):
                self._progress.advance(skipped_bytes=size)
                return part
            body = ChunkBody(source, descriptor, (offset, size), self._progress, self._read_back)
            receipt = self._store.put_part(key, upload_id, number, offset, body, size)
            part = Part(upload_id, number, receipt, body.hash, body.is_proven_by(receipt))
            self._journal.note(part)
            return part

        parts = self._workers.each_chunk(send_part, enumerate(chunk_spans(source.entry.size), 1))
        require_unchanged(source, descriptor)
        claimed, receipts = "", [part.receipt for part in parts]
        # When the first reply is lost, the retry is told that there is no such upload.
        with contextlib.suppress(UploadGoneError):
            claimed = self._store.finish_parts(key, upload_id, receipts)
        is_proven = all(p.is_proven for p in parts) and claimed.strip('"') == etag_of_parts(
            receipts
        )
        return _Claim(claimed, [part.hash for part in parts], is_proven)

    def _end_upload(self, key: str, abort: bool) -> None:
        if begun := self._journal.uploads.get(key):
            if abort:
                self._store.abort_parts(key, begun.upload_id)
            self._journal.note(replace(begun, upload_id=""))


def located(entry: Entry, key: str, version: str, chunks: Sequence[str]) -> Entry:
    several = tuple(chunks) if len(chunks) > 1 else ()
    return replace(entry, key=key, version=version, hash=combine(chunks), chunks=several)


def abort_abandoned(
    store: Store, older_than_s: float = ABANDONED_AFTER_S, clock: Clock = SYSTEM_CLOCK
) -> int:
    """Free the parts of uploads that nobody resumed: they count against a volume's size."""
    abandoned = [
        u for u in store.unfinished() if clock.now().timestamp() - u.started >= older_than_s
    ]
    for upload in abandoned:
        store.abort_parts(upload.key, upload.upload_id)
    return len(abandoned)
