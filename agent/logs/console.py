"""Writes to the container's stdout. If its reader stalls, output is dropped and nobody waits."""

from __future__ import annotations

import contextlib
import os
import queue
import threading

MAX_WAITING = 128
DRAIN_S = 0.5


class Console:
    def __init__(self) -> None:
        self._waiting: queue.Queue[bytes | threading.Event] = queue.Queue(MAX_WAITING)
        threading.Thread(target=self._copy, daemon=True).start()

    def write(self, data: bytes) -> None:
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait(data)

    def drain(self) -> None:
        reached = threading.Event()
        with contextlib.suppress(queue.Full):
            self._waiting.put(reached, timeout=DRAIN_S)
            reached.wait(DRAIN_S)

    def _copy(self) -> None:
        while True:
            item = self._waiting.get()
            if isinstance(item, threading.Event):
                item.set()
                continue
            with contextlib.suppress(OSError):
                while item:
                    item = item[os.write(1, item) :]
