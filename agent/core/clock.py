"""The time, as an object that is passed in, so that a test need not live through it."""

from __future__ import annotations

import time
from datetime import datetime, timezone

# A store's replies may carry a time that it has cached for this long.
TOLERANCE_S = 1.0


class Clock:
    """A test overrides `monotonic`, `time` and `sleep`.

    `time` is the machine's own, and is only for comparing with its files. `now` is the store's, so
    that the launcher and the pods agree on every moment in a record, whichever clock is wrong.
    """

    behind_s = 0.0  # how far the machine's time is behind the store's

    def monotonic(self) -> float:
        return time.monotonic()

    def time(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.time() + self.behind_s, timezone.utc)

    def hear(self, store_time: float, asked_at: float) -> None:
        """Take in the time from a reply that has just come. `asked_at` is by `time`.

        The store read its clock at some point since then, and may have dropped the fraction of a
        second. A clock that fits this is left as it is.
        """
        least_s, most_s = store_time - self.time(), store_time + 1 - asked_at
        if not least_s - TOLERANCE_S <= self.behind_s <= most_s + TOLERANCE_S:
            self.behind_s = min(max(self.behind_s, least_s), most_s)


SYSTEM_CLOCK = Clock()
