"""The time, as an object that is passed in, so that a test need not live through it."""

from __future__ import annotations

import time
from datetime import datetime, timezone


class Clock:
    """The machine's own time. A test overrides `monotonic`, `time` and `sleep`."""

    def monotonic(self) -> float:
        return time.monotonic()

    def time(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.time(), timezone.utc)


SYSTEM_CLOCK = Clock()
