"""Remembers the hashes of local files, so that unchanged ones are not read again."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from pathlib import Path

import msgspec

from agent.core.transfer.scan import Signature

_Table = dict[bytes, tuple[Signature, str]]
_SECOND_NS = 1_000_000_000


class HashCache:
    """It only saves time, so a cache file that is damaged or unwritable counts as empty."""

    def __init__(self, file: Path | None = None) -> None:
        self._file = file
        self._table: _Table = {}
        self._changed = False
        self._opened_ns = time.time_ns()
        if file:
            with contextlib.suppress(OSError, msgspec.DecodeError):
                self._table = msgspec.msgpack.decode(file.read_bytes(), type=_Table)

    def get(self, local: str, signature: Signature) -> str | None:
        known = self._table.get(os.fsencode(local))
        return known[1] if known and known[0] == signature else None

    def note_read(self, local: str, signature: Signature, digest: str) -> None:
        """Remembers the hash of a file that was read, unless the file had only just changed.

        Within one tick of the file system's clock, it could change again and keep its signature.
        """
        ctime_ns = signature[2]
        tick_ns = _SECOND_NS // 50 if ctime_ns % _SECOND_NS else 2 * _SECOND_NS
        if ctime_ns + tick_ns < self._opened_ns:
            self.note_written(local, signature, digest)

    def note_written(self, local: str, signature: Signature, digest: str) -> None:
        self._table[os.fsencode(local)] = (signature, digest)
        self._changed = True

    def save(self) -> None:
        if self._file and self._changed:
            with contextlib.suppress(OSError):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=self._file.parent, delete=False) as staged:
                    staged.write(msgspec.msgpack.encode(self._table.copy()))
                os.replace(staged.name, self._file)
