"""Holds the job's latest output until it is read, and rations it so that reading costs little."""

from __future__ import annotations

import re
import threading
from collections import deque
from itertools import islice

from agent.core.clock import Clock

BURST_BYTES = 2 * 1024 * 1024
BYTES_PER_S = 8 * 1024
MAX_LINE_BYTES = 4096
MAX_SPARED = 50
_RARE = re.compile(rb"val|Val|nan|NaN")


class OutputTap:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._pieces: deque[bytes] = deque()
        self._size, self._has_gap, self._open = 0, False, b""
        self._allowance, self._taken_at = float(BURST_BYTES), clock.monotonic()

    def write(self, data: bytes) -> None:
        with self._lock:
            self._pieces.append(data)
            self._size += len(data)
            while self._size - len(self._pieces[0]) > BURST_BYTES:
                self._size, self._has_gap = self._size - len(self._pieces.popleft()), True

    def take(self, is_over: bool = False) -> tuple[list[bytes], bytes]:
        """The lines that have ended, and the one that has not, with the bars drawn on it."""
        with self._lock:
            data, has_gap = b"".join(self._pieces), self._has_gap
            self._pieces, self._size, self._has_gap = deque(), 0, False
        data = data.partition(b"\n")[2] if has_gap else self._open + data
        ended, _, rest = (data + b"\n" * is_over).rpartition(b"\n")
        self._open = rest[-MAX_LINE_BYTES:]
        return [line[-MAX_LINE_BYTES:] for line in self._rationed(ended)], self._open

    def _rationed(self, text: bytes) -> list[bytes]:
        """Of a flood: the end, and from the rest some lines that may tell of validation or NaN."""
        earlier, self._taken_at = self._taken_at, self._clock.monotonic()
        allowed = min(BURST_BYTES, self._allowance + (self._taken_at - earlier) * BYTES_PER_S)
        self._allowance = max(0, allowed - len(text))
        if len(text) <= allowed:
            return text.split(b"\n") if text else []
        cut = max(0, text.rfind(b"\n", 0, len(text) - int(allowed)))
        rare = islice(_RARE.finditer(text, 0, cut), MAX_SPARED)
        starts = sorted({text.rfind(b"\n", 0, found.start()) + 1 for found in rare})
        return [text[start : text.index(b"\n", start)] for start in starts] + text[cut:].split(
            b"\n"
        )
