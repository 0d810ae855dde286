"""A clock that moves only when somebody sleeps on it, and clocks that are wrong."""

import contextlib
import heapq
import itertools
import threading
import time
from unittest import mock

from agent.core.clock import SYSTEM_CLOCK, Clock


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


@contextlib.contextmanager
def wrong_laptop_clock(user, ahead_s):
    """Each of the user's commands that runs in this process starts with a clock that is off."""
    invoke = user._invoke

    def invoke_with_wrong_clock(args):
        wrong = {"time": lambda: time.time() + ahead_s, "behind_s": 0.0}
        with mock.patch.multiple(SYSTEM_CLOCK, **wrong):
            return invoke(args)

    with mock.patch.object(user, "_invoke", invoke_with_wrong_clock):
        yield


@contextlib.contextmanager
def wrong_pod_clock(user, proxy, ahead_s):
    """A pod has this machine's clock, so the store's and the laptop's are moved instead."""
    with mock.patch.object(proxy, "clock_offset_s", -ahead_s), wrong_laptop_clock(user, -ahead_s):
        yield
