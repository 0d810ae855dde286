"""A run's log: to stdout at once, and to the store in numbered segments."""

from __future__ import annotations

import contextlib
import sys
import threading
from pathlib import Path

import structlog

from agent import layout
from agent.masking import Masker
from agent.store.base import Store, put_confirmed

# S3 cannot append, so the last segment is sent again until it is full.
SEGMENT_BYTES = 256 * 1024
TAIL_BYTES = 8 * 1024
TAIL_LINES = 30
EVENT_PREFIX = "[mayfly]"


class RunLog:
    """Segments wait on the disk, so a slow store never blocks the job and a crash loses none."""

    def __init__(self, spool: Path, masker: Masker) -> None:
        self.masker = masker
        self._spool = spool
        self._lock = threading.Lock()
        self._tail = b"\n"
        self._number, self._size = 1, 0  # the segment being written
        self._sent_size = 0  # of the oldest segment in the spool
        self._stored_before: int | None = None  # segments that earlier agents left in the store
        with contextlib.suppress(OSError):
            spool.mkdir(parents=True, exist_ok=True)
            if waiting := self._waiting():
                last = waiting[-1].read_bytes()
                self._number, self._size = int(waiting[-1].name), len(last)
                self._tail += last[-TAIL_BYTES:]

    def capture_events(self) -> None:
        """Make structlog write here."""
        structlog.configure(
            processors=[
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper(fmt="%Y-%m-%dT%H:%M:%SZ", key="time"),
                structlog.processors.format_exc_info,
                structlog.processors.LogfmtRenderer(key_order=["time", "level", "event"]),
            ],
            logger_factory=lambda *_: _EventLogger(self),
        )

    def write(self, data: bytes) -> None:
        """Output that has been masked already."""
        with self._lock:
            self._append(data)

    def write_event(self, text: str) -> None:
        line = f"{EVENT_PREFIX} {self.masker.mask(text)}\n".encode(errors="replace")
        with self._lock:
            self._append(line if self._tail.endswith(b"\n") else b"\n" + line)

    def tail(self) -> list[str]:
        return last_lines(self._tail)

    def upload(self, store: Store, run_id: str) -> None:
        """Send what is new. Not for two threads at once."""
        if self._stored_before is None:
            self._stored_before = self._find_numbering(store, run_id)
        for segment in self._waiting():
            is_closed = int(segment.name) < self._number
            data = segment.read_bytes()
            if len(data) != self._sent_size:
                key = layout.log_segment(run_id, self._stored_before + int(segment.name))
                put_confirmed(store, key, data)
                self._sent_size = len(data)
            if not is_closed:
                return
            segment.unlink()
            self._sent_size = 0

    def _find_numbering(self, store: Store, run_id: str) -> int:
        """After a restart that wiped the disk, go on behind the segments already stored."""
        note = self._spool.with_name("log-numbering")
        with contextlib.suppress(OSError, ValueError):
            return int(note.read_text())
        stored = 0
        while store.stat(layout.log_segment(run_id, stored + 1)):
            stored += 1
        with contextlib.suppress(OSError):
            note.write_text(str(stored))
        return stored

    def _waiting(self) -> list[Path]:
        return sorted(self._spool.glob("[0-9]*"))

    def _append(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-TAIL_BYTES:]
        with contextlib.suppress(OSError):
            if self._size >= SEGMENT_BYTES:
                self._number, self._size = self._number + 1, 0
            with (self._spool / f"{self._number:06d}").open("ab") as segment:
                segment.write(data)
            self._size += len(data)
        with contextlib.suppress(OSError):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def last_lines(data: bytes) -> list[str]:
    text = data[-TAIL_BYTES:].decode(errors="replace").strip("\n")
    return [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n") if text][
        -TAIL_LINES:
    ]


class _EventLogger:
    def __init__(self, log: RunLog) -> None:
        self.info = self.warning = self.error = self.exception = log.write_event
