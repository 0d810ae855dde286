"""A clock that moves only when somebody sleeps on it."""

import heapq
import itertools
import threading
import time

from agent.core.clock import Clock


class FakeClock(Clock):
    """Sleeping takes no real time. What `after` has planned happens on the way."""

    def __init__(self, epoch=None):
        self._epoch, self.elapsed_s = int(time.time()) if epoch is None else epoch, 0.0
        self._planned, self._order, self._lock = [], itertools.count(), threading.RLock()

    def monotonic(self):
        return self.elapsed_s

    def time(self):
        return self._epoch + self.elapsed_s

    def sleep(self, seconds):
        with self._lock:
            end_s = self.elapsed_s + max(0, seconds)
            while self._planned and self._planned[0][0] <= end_s:
                due_s, _, event = heapq.heappop(self._planned)
                self.elapsed_s = max(self.elapsed_s, due_s)
                event()
            self.elapsed_s = max(self.elapsed_s, end_s)

    def after(self, seconds, event):
        with self._lock:
            heapq.heappush(self._planned, (self.elapsed_s + seconds, next(self._order), event))
