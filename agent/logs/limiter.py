"""Keeps a log small. Of a flood of output it keeps the start, some samples and the end."""

from __future__ import annotations

from agent.core.clock import Clock

START_BYTES = 4 * 1024 * 1024
BYTES_PER_S = 256  # once the start is used up
SAMPLE_BYTES = 16 * 1024
END_BYTES = 256 * 1024


class LogLimiter:
    """Takes whole lines, and returns those that may go into the log now."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._spent = 0
        self._started = clock.monotonic()
        self._held = b""
        self._held_total = 0

    def feed(self, lines: bytes) -> bytes:
        age_s = self._clock.monotonic() - self._started
        allowance = START_BYTES + BYTES_PER_S * age_s - self._spent
        self._held_total += len(lines)
        self._held = (self._held + lines)[-END_BYTES:]
        if self._held_total <= allowance:
            return self.release(END_BYTES)
        return self.release(SAMPLE_BYTES) if allowance >= SAMPLE_BYTES else b""

    def release(self, most_bytes: int) -> bytes:
        """Return the end of what is held back, with a note of what is dropped before it."""
        lines = self._held[-most_bytes:]
        if len(lines) < self._held_total:
            lines = lines.partition(b"\n")[2]
            lines = (
                b"[mayfly] %d bytes of output left out\n" % (self._held_total - len(lines)) + lines
            )
        self._held, self._held_total = b"", 0
        self._spent += len(lines)
        return lines
