"""Reads local files for a transfer, and notices when they change meanwhile."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator

from blake3 import blake3

from agent.core.errors import FileChangedError, UnreadableError
from agent.core.store.base import BLOCK_BYTES
from agent.core.transfer.hashing import DIGEST_BYTES, chunk_spans, combine, hash_blocks, new_md5
from agent.core.transfer.manifest import Entry, chunks_of
from agent.core.transfer.progress import Progress
from agent.core.transfer.scan import Source, signature_of
from agent.core.transfer.workers import Workers

_CHANGED = "It changed while it was being read. Wait for its writer to finish, then try again."


class ChunkBody:
    """One chunk of a file as a request body, hashed and counted as it is sent."""

    def __init__(
        self,
        source: Source,
        descriptor: int,
        span: tuple[int, int],
        progress: Progress,
        with_md5: bool = False,
    ) -> None:
        self._source, self._descriptor = source, descriptor
        self._offset, self._size = span
        self._progress = progress
        self._position = 0
        self._hasher = blake3()
        self._md5 = new_md5() if with_md5 else None

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        # It returns larger blocks than asked for, which is faster. The HTTP client sends them all.
        wanted = left if size < 0 else min(left, max(size, BLOCK_BYTES))
        block = _read(self._descriptor, wanted, self._source.start + self._offset + self._position)
        if len(block) < wanted:
            raise FileChangedError(_CHANGED)
        if wanted and wanted == left:
            # Check before the last bytes leave, so that a torn file never replaces a stored one.
            require_unchanged(self._source, self._descriptor)
        self._position += wanted
        self._hasher.update(block)
        if self._md5:
            self._md5.update(block)
        self._progress.advance(wanted)
        return block

    def seek(self, offset: int, whence: int = 0) -> int:
        if offset or whence:
            raise io.UnsupportedOperation("a chunk can only be rewound")
        self._progress.advance(-self._position)
        self._position, self._hasher = 0, blake3()
        self._md5 = self._md5 and new_md5()
        return 0

    def is_proven_by(self, etag: str) -> bool:
        """Most stores answer with the MD5 of the bytes that they have received."""
        return self._md5 is not None and etag.strip('"') == self._md5.hexdigest()

    @property
    def hash(self) -> str:
        return self._hasher.hexdigest(DIGEST_BYTES)


def read_span(descriptor: int, offset: int, length: int) -> Iterator[bytes]:
    for start in range(offset, offset + length, BLOCK_BYTES):
        yield _read(descriptor, min(BLOCK_BYTES, offset + length - start), start)


def _read(descriptor: int, length: int, offset: int) -> bytes:
    """Raises UnreadableError, since an OSError inside a request would be blamed on the store."""
    try:
        return os.pread(descriptor, length, offset)
    except OSError as error:
        raise UnreadableError(f"It cannot be read: {error.strerror}.") from error


def hash_file(local: str, size: int, workers: Workers) -> str:
    with open(local, "rb", buffering=0) as file:
        return combine(
            workers.each_chunk(
                lambda span: hash_blocks(read_span(file.fileno(), *span)), chunk_spans(size)
            )
        )


def has_bytes_of(local: str, entry: Entry, progress: Progress) -> bool:
    """Whether a file begins with what is stored of it."""
    with open(local, "rb", buffering=0) as file:
        for chunk in chunks_of(entry):
            progress.advance()
            if hash_blocks(read_span(file.fileno(), chunk.in_file, chunk.length)) != chunk.hash:
                return False
    return True


def read_whole(source: Source) -> bytes:
    descriptor = os.open(source.local, os.O_RDONLY)
    try:
        extra = 0 if source.may_grow else 1  # one more byte shows that the file has grown
        data = os.read(descriptor, source.entry.size + extra)
    finally:
        os.close(descriptor)
    if len(data) != source.entry.size:
        raise FileChangedError(_CHANGED)
    return data


def require_unchanged(source: Source, descriptor: int) -> None:
    if not source.may_grow and signature_of(os.fstat(descriptor))[:2] != source.signature[:2]:
        raise FileChangedError(_CHANGED)
