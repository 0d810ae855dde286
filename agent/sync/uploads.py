"""Uploads one state of one file, even while the job is writing to it."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from agent.core import layout
from agent.core.errors import (
    FileChangedError,
    MayflyError,
    RefusedError,
    StoreError,
    TransferError,
    UnreadableError,
)
from agent.core.results.formats import Verdict, judge_file
from agent.core.results.inventory import Kept
from agent.core.results.names import has_data_format, is_log
from agent.core.results.places import is_found
from agent.core.store.base import Store, put_bytes
from agent.core.transfer.hashing import CHUNK_BYTES, chunk_spans, hash_bytes
from agent.core.transfer.journal import Journal
from agent.core.transfer.local_files import has_bytes_of
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from agent.core.transfer.scan import Source, signature_of
from agent.core.transfer.sender import Sender
from agent.core.transfer.workers import Workers
from agent.sync.copies import copy_database, copy_file, sidecars_of

PIECES_FROM_BYTES = 4096  # a smaller file is cheaper to send whole than to record in pieces
MIN_PIECES_TO_JOIN = 32
# Up to these sizes a found file is searched for secrets.
SMALL_WEIGHTS_BYTES, SMALL_FILE_BYTES = 1024 * 1024, CHUNK_BYTES


class UnsaveableError(MayflyError):
    """No retry will store this file."""


class HoldsSecretError(UnsaveableError):
    pass


class NoDatabaseError(MayflyError):
    """The file begins like a SQLite database, but cannot be copied as one."""


@dataclass
class Upload:
    """What to send, and what is known about the file."""

    source: Source
    earlier: Kept | None
    folder: str  # the folder of the store in which it may be set aside
    plain_key: str = ""  # empty if something needs the object that is there now
    serial: object = None  # makes the key differ from that of the file's earlier uploads
    must_match: bool = False  # fail if the file changes, and do not send a later state
    is_still: bool = False  # nothing is expected to write to it
    is_whole: bool = False  # it is known to be whole, whatever its format says
    is_settled: bool = False  # it was seen closed and quiet while the job lived
    is_open: bool = False
    is_data: bool = False
    is_database: bool = False
    copy_first: bool = False
    may_append: bool = True
    is_move: bool = False  # the store has these bytes already, and only the plain key will do
    joins_roll_call: bool = False  # a listing is to confirm it, with many others


@dataclass
class UploadResult:
    entry: Entry
    torn: bool
    is_exact: bool  # the stored bytes are those of the scanned state, which held still
    was_rewritten: bool = False
    is_unseen: bool = False  # the store has proven its bytes, but has yet to show it


@dataclass
class Uploader:
    store: Store
    journal: Journal
    staging: Path
    holds_secret: Callable[[bytes], bool]

    def send(self, upload: Upload, workers: Workers, progress: Progress) -> UploadResult:
        """Raises UnsaveableError if no retry can help. It runs in one of the lanes' threads."""
        sender = Sender(self.store, workers, self.journal, progress, read_back=True)
        sender.may_skip_look = upload.joins_roll_call
        try:
            chunk_spans(upload.source.entry.size)
        except TransferError as error:
            raise UnsaveableError(str(error)) from None
        try:
            try:
                return self._send(upload, sender, progress)
            except FileChangedError:
                if upload.must_match:
                    raise
                upload.is_still = upload.is_settled = False
                return self._send(upload, sender, progress)
        except UnreadableError as error:
            raise UnsaveableError(str(error)) from None
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EPERM, errno.EIO, errno.ENAMETOOLONG):
                raise UnsaveableError(f"It cannot be read: {error.strerror}.") from None
            raise

    def _send(self, upload: Upload, sender: Sender, progress: Progress) -> UploadResult:
        source, old = upload.source, upload.earlier.entry if upload.earlier else None
        is_busy = upload.is_database and (not upload.is_still or bool(sidecars_of(source.local)))
        is_exact = upload.is_still
        if upload.is_move or (old and (old.kind != "file" or not old.size)):
            old = None
        is_longer = bool(
            old
            and not is_busy
            and source.entry.size >= old.size
            and has_bytes_of(source.local, old, progress)
        )
        if old and is_longer and old.size == source.entry.size:
            if is_exact:
                _require_unchanged(source)
            entry = replace(old, mode=source.entry.mode, mtime_ns=source.entry.mtime_ns)
            was_torn = upload.earlier is not None and upload.earlier.torn
            return UploadResult(entry, was_torn and self._is_torn(upload, source, False), is_exact)

        is_large = source.entry.size >= SMALL_FILE_BYTES
        may_append = is_longer and upload.may_append and source.entry.size >= PIECES_FROM_BYTES
        with self._steady(upload, is_busy, may_append and is_large, progress) as source:
            self._refuse_secrets(source, upload.is_data)
            torn = self._is_torn(upload, source, is_longer)
            if old and may_append and source.entry.size > old.size:
                entry = self._append(upload, source, old, sender)
            else:
                spares_plain_key = torn and upload.earlier is not None and not upload.earlier.torn
                entry = self._put(
                    upload, source, "" if spares_plain_key else upload.plain_key, sender
                )
        was_rewritten = bool(old and not is_longer and is_exact)
        return UploadResult(entry, torn, is_exact, was_rewritten, entry.key in sender.unseen)

    def confirm(
        self, upload: Upload, sent: UploadResult, workers: Workers, progress: Progress
    ) -> UploadResult:
        """For an upload that a listing has not shown. If it is lost, it is sent again."""
        found = self.store.stat(sent.entry.key)
        if found and (found.size, found.version) == (sent.entry.size, sent.entry.version):
            sent.is_unseen = False
            return sent
        return self.send(upload, workers, progress)

    @contextlib.contextmanager
    def _steady(
        self, upload: Upload, is_busy_database: bool, only_grows: bool, progress: Progress
    ) -> Iterator[Source]:
        """Yields the file, or a copy of it that cannot change.

        An ordinary file is copied only if the disk has three times its size free, so that the job's
        next save still finds room.
        """
        source, is_exact = upload.source, upload.is_still
        # A file that is only appended to needs no copy: the bytes that it has do not change.
        wants_copy = not only_grows and (upload.copy_first or not is_exact)
        if is_busy_database or wants_copy:
            self.staging.mkdir(parents=True, exist_ok=True)
            needed = source.signature[0] * (1 if is_busy_database else 3)
            if shutil.disk_usage(self.staging).free > needed:
                with tempfile.TemporaryDirectory(dir=self.staging) as folder:
                    yield self._copy(upload, Path(folder, "copy"), is_busy_database, progress)
                return
            if is_busy_database and sidecars_of(source.local):
                raise NoDatabaseError("The disk has no room for a copy.")
        if is_exact:
            _require_unchanged(source)
        yield source._replace(may_grow=not is_exact)

    @staticmethod
    def _copy(upload: Upload, copy: Path, is_database: bool, progress: Progress) -> Source:
        source = upload.source
        if is_database:
            try:
                copy_database(source.local, copy, progress)
            except ValueError as error:
                raise NoDatabaseError(str(error)) from None
        elif upload.is_still:
            shutil.copyfile(source.local, copy)
            _require_unchanged(source)
        elif not copy_file(source.local, copy, progress):
            upload.is_open = True  # it never holds still, so this is the best there is
        info = copy.stat()
        return Source(str(copy), replace(source.entry, size=info.st_size), signature_of(info))

    def _refuse_secrets(self, source: Source, is_data: bool) -> None:
        entry = source.entry
        is_small = entry.size <= (SMALL_WEIGHTS_BYTES if is_data else SMALL_FILE_BYTES)
        if is_found(entry.path) and (is_small or is_log(entry.path)):
            with open(source.local, "rb") as file:
                file.seek(max(0, entry.size - SMALL_FILE_BYTES))
                if self.holds_secret(file.read(SMALL_FILE_BYTES)):
                    raise HoldsSecretError("It holds a secret.")

    @staticmethod
    def _is_torn(upload: Upload, source: Source, is_longer: bool) -> bool:
        entry, earlier = source.entry, upload.earlier
        if upload.is_whole or upload.is_database or is_log(entry.path):
            return False
        verdict = judge_file(source)
        if verdict is Verdict.BROKEN or upload.is_settled or verdict >= Verdict.SOUND:
            return verdict is Verdict.BROKEN
        is_data = upload.is_data or has_data_format(entry.path)
        before = (earlier.intact or earlier.entry).size if earlier else 0
        is_truncated = entry.size < before and (is_data or not entry.size)
        return is_truncated or (is_data and upload.is_open and not is_longer)

    def _append(self, upload: Upload, source: Source, old: Entry, sender: Sender) -> Entry:
        """Sends only the new end of a file, as a further piece.

        When there are many pieces, the latest are sent again as one. A joined piece is never joined
        again, so no byte is sent more than twice.
        """
        pieces = list(old.pieces or [replace(old, path="", mode=0o644, mtime_ns=0, writer="")])
        joined = max((n for n, piece in enumerate(pieces) if piece.path), default=0) + 1
        is_joining = len(pieces) - joined >= max(MIN_PIECES_TO_JOIN, joined)
        kept = pieces[:joined] if is_joining else pieces
        start = sum(piece.size for piece in kept)
        rest = Entry("joined" if is_joining else "", size=source.entry.size - start)
        piece = self._put(upload, source._replace(entry=rest, start=start), "", sender)
        digest = hash_bytes("".join(part.hash for part in (*kept, piece)).encode())
        first = kept[0]
        return replace(
            source.entry, key=first.key, version=first.version, hash=digest, pieces=(*kept, piece)
        )

    def _put(self, upload: Upload, source: Source, plain_key: str, sender: Sender) -> Entry:
        """Sends to the plain key if one is given and the store takes it, or else sets it aside."""
        if upload.is_move:
            return sender.send_file(source, upload.plain_key)
        name = hash_bytes(
            repr((upload.source.entry.path, source.signature, upload.serial)).encode()
        )
        aside = f"{upload.folder}/{layout.content(name)}"
        if plain_key:
            with contextlib.suppress(RefusedError):  # the store may refuse only this name
                return sender.send_file(source, plain_key)
        for _ in range(2):
            try:
                return sender.send_file(source, aside)
            except RefusedError as error:
                refusal = error
            if not self._accepts_other_files(upload.folder):
                raise refusal
        raise UnsaveableError(f"The store refuses it, and takes others. {refusal}")

    def _accepts_other_files(self, folder: str) -> bool:
        key = f"{folder}/{layout.content('probe')}"
        with contextlib.suppress(StoreError):
            put_bytes(self.store, key, b"probe")
            self.store.delete(key)
            return True
        return False


def _require_unchanged(source: Source) -> None:
    info = os.stat(source.local)
    if signature_of(info) != source.signature:
        raise FileChangedError("It changed before it could be read.")
