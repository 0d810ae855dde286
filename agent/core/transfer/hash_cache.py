"""Remembers the hashes of local files, so that unchanged ones are not read again."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
import time
from pathlib import Path

import msgspec
from blake3 import blake3

from agent.core.transfer.scan import Signature

# By a hash of the path: a hash of its signature, and then that of its content.
_Table = dict[bytes, bytes]
_MARK_BYTES = 12
_SECOND_NS = 1_000_000_000


class HashCache:
    """It only saves time, so a cache file that is damaged or unwritable counts as empty."""

    def __init__(self, file: Path | None = None) -> None:
        self._file = file
        self._changed = False
        self._opened_ns = time.time_ns()
        self._loaded: _Table | None = None
        self._lock = threading.Lock()

    @property
    def _table(self) -> _Table:
        """It is read late, so that it can take memory that reading an index has freed."""
        with self._lock:
            if self._loaded is None:
                self._loaded = {}
                with contextlib.suppress(OSError, msgspec.DecodeError):
                    data = self._file.read_bytes() if self._file else b""
                    self._loaded = msgspec.msgpack.decode(data, type=_Table)
            return self._loaded

    def get(self, local: str, signature: Signature) -> str | None:
        known = self._table.get(_mark(os.fsencode(local)), b"")
        return known[_MARK_BYTES:].decode() if known.startswith(_mark_of(signature)) else None

    def note_read(self, local: str, signature: Signature, digest: str) -> None:
        """Remembers the hash of a file that was read, unless the file had only just changed.

        Within one tick of the file system's clock, it could change again and keep its signature.
        """
        ctime_ns = signature[2]
        tick_ns = _SECOND_NS // 50 if ctime_ns % _SECOND_NS else 2 * _SECOND_NS
        if ctime_ns + tick_ns < self._opened_ns:
            self.note_written(local, signature, digest)

    def note_written(self, local: str, signature: Signature, digest: str) -> None:
        if self._file:
            self._table[_mark(os.fsencode(local))] = _mark_of(signature) + digest.encode()
            self._changed = True

    def save(self) -> None:
        """It also frees the memory."""
        if self._file and self._changed:
            with contextlib.suppress(OSError):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=self._file.parent, delete=False) as staged:
                    staged.write(msgspec.msgpack.encode(self._table.copy()))
                os.replace(staged.name, self._file)
                self._changed = False
        if not self._changed:
            self._loaded = None


def _mark(data: bytes) -> bytes:
    return blake3(data).digest(_MARK_BYTES)


def _mark_of(signature: Signature) -> bytes:
    return _mark(b"%d %d %d %d" % signature)
