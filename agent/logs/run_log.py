"""A run's log: to stdout at once, and to the store in numbered segments."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path

import structlog

from agent.core import layout
from agent.core.clock import Clock
from agent.core.condensing import Condenser
from agent.core.masking import Masker
from agent.core.records.log import SEGMENT_BYTES, last_lines
from agent.core.store.base import Store, put_bytes, put_confirmed
from agent.logs.console import Console
from agent.logs.limiter import END_BYTES, SAMPLE_BYTES, LogLimiter

TAIL_BYTES = 32 * 1024
SHOW_OPEN_LINE_S = 30.0
EVENT_PREFIX = "[mayfly]"


class RunLog:
    """Segments wait on the disk, so a slow store never blocks the job and a crash loses none."""

    def __init__(self, spool: Path, masker: Masker, clock: Clock) -> None:
        self.masker = masker
        self._spool, self._clock = spool, clock
        self._lock = threading.Lock()
        self.console = Console()
        self.on_output: Callable[[bytes], object] = len  # gets it masked, with every drawing
        self.output_at = self._line_at = self._clock.monotonic()
        self._condenser, self._limiter = Condenser(), LogLimiter(clock)
        self._tail = self._job_tail = self._unwritten = b""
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
        """Take the job's output, in whatever pieces it comes."""
        self.output_at = self._clock.monotonic()
        with self._lock:
            self._take(self._condense(self.masker.feed(data)))

    def end_output(self) -> None:
        with self._lock:
            self._take(self._condense(self.masker.flush()) + self._condenser.flush())
            self._append(self._limiter.release(END_BYTES))

    def write_event(self, text: str) -> None:
        line = f"{EVENT_PREFIX} {self.masker.mask(text)}\n".encode(errors="replace")
        with self._lock:
            self._append(self._limiter.release(SAMPLE_BYTES) + line)

    @property
    def progress(self) -> str:
        return self._condenser.latest(self.masker.mask_lines)

    def job_output(self) -> str:
        """The end of the job's output, without the agent's events."""
        return self._masked_job_tail().decode(errors="replace")

    def tail(self) -> list[str]:
        """The job's last lines, or the agent's if the job printed nothing."""
        return last_lines(self._masked_job_tail() or self._tail)

    def tick(self) -> None:
        """Write what has been held back: a sample of a flood, or an unfinished line."""
        with self._lock:
            self._append(self._limiter.feed(b""))
            has_open_line = self.output_at > self._line_at
            if has_open_line and self._clock.monotonic() - self._line_at > SHOW_OPEN_LINE_S:
                self._take(f"{self.progress}\n".encode())

    def upload(
        self, store: Store, run_id: str, final: bool = False, may_wait: bool = False
    ) -> bool:
        """Send what is new, and return whether any was. Only one thread may call this at a time.

        With `may_wait`, only full segments are sent.
        """
        has_sent = False
        if self._stored_before is None:
            self._stored_before = self._find_numbering(store, run_id)
        self.tick()
        for segment in self._waiting():
            is_closed = int(segment.name) < self._number
            is_last_time = is_closed or final
            if is_last_time or (not may_wait and segment.stat().st_size != self._sent_size):
                data = segment.read_bytes()
                key = layout.log_segment(run_id, self._stored_before + int(segment.name))
                (put_confirmed if is_last_time else put_bytes)(store, key, data)
                self._sent_size, has_sent = len(data), True
            if not is_closed:
                break
            segment.unlink()
            self._sent_size = 0
        return has_sent

    def _find_numbering(self, store: Store, run_id: str) -> int:
        """Count the segments that were stored before a restart wiped the disk."""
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

    def _masked_job_tail(self) -> bytes:
        """Twice as much is kept, so that the cut falls in no secret that is still unmasked."""
        return self.masker.mask_lines(self._job_tail)[-TAIL_BYTES:]

    def _condense(self, masked: bytes) -> bytes:
        self.on_output(masked)
        return self._condenser.feed(masked)

    def _take(self, lines: bytes) -> None:
        if lines:
            self._line_at = self._clock.monotonic()
            self._job_tail = (self._job_tail + lines[-2 * TAIL_BYTES :])[-2 * TAIL_BYTES :]
            self._append(self._limiter.feed(lines))

    def _append(self, data: bytes) -> None:
        # Other spellings are looked for only here, so what the limiter drops costs nothing more.
        if data := self.masker.mask_lines(data):
            self._tail = (self._tail + data)[-TAIL_BYTES:]
            self.console.write(data)
        # What a full disk refuses waits in memory.
        self._unwritten = (self._unwritten + data)[-2 * END_BYTES :]
        with contextlib.suppress(OSError):
            if self._unwritten and self._size >= SEGMENT_BYTES:
                self._number, self._size = self._number + 1, 0
            while self._unwritten:
                with (self._spool / f"{self._number:06d}").open("ab", buffering=0) as segment:
                    written = segment.write(self._unwritten)
                self._unwritten, self._size = self._unwritten[written:], self._size + written


class _EventLogger:
    def __init__(self, log: RunLog) -> None:
        self.info = self.warning = self.error = self.exception = log.write_event
