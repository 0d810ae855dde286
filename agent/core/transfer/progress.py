"""What a transfer has done so far, for whoever watches it from another thread."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from agent.core.errors import MayflyError, StoreError, TransferError
from agent.core.transfer.manifest import Entry


class TransferCancelledError(MayflyError):
    pass


class Progress:
    def __init__(self) -> None:
        self.total_bytes = 0
        self.moved_bytes = 0
        self.skipped_bytes = 0
        self.moved: list[Entry] = []
        self.skipped: list[Entry] = []
        self.failed: dict[str, str] = {}  # by path: the reason
        self.causes: dict[str, BaseException] = {}  # by path: the exception behind a failure
        self.damaged: set[str] = set()  # failed paths that are wrong or missing in the store
        self.met_outage = False
        self.started = self.last_activity = time.monotonic()
        self._cancelled = False
        self._lock = threading.Lock()

    def advance(self, moved_bytes: int = 0, skipped_bytes: int = 0) -> None:
        """Counts bytes, and raises if the transfer was cancelled. It is called for every block."""
        self.check()
        with self._lock:
            self.moved_bytes += moved_bytes
            self.skipped_bytes += skipped_bytes
        self.last_activity = time.monotonic()

    def check(self) -> None:
        if self._cancelled:
            raise TransferCancelledError("The transfer was cancelled.")

    def skip(self, entries: Sequence[Entry]) -> None:
        self.skipped.extend(entries)
        self.advance(skipped_bytes=sum(entry.size for entry in entries))

    def cancel(self) -> None:
        self._cancelled = True

    def raise_if_failed(self) -> None:
        if self.failed:
            path, why = next(iter(self.failed.items()))
            more = f" ({len(self.failed) - 1} more files failed.)" if len(self.failed) > 1 else ""
            kind = StoreError if self.met_outage else TransferError
            raise kind(f"{path}: {why}{more}") from self.causes.get(path)
