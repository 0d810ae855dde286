"""The agent's threads, and every way in which it waits for them."""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.runtime.background import Tolerant

T = TypeVar("T")

POLL_S = 0.5


class Scheduler:
    """Runs tasks in daemon threads. A test overrides it to run them in simulated time.

    Anything that can hang goes through here, because a call on a dead mount never returns, and
    the main thread must stay free to enforce limits.
    """

    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self.clock = clock
        # Unlike an Event, a SimpleQueue is safe to use from a signal handler.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def submit(self, task: Callable[[], T]) -> Future[T]:
        """Start a task that the caller may abandon. Its end wakes the main thread."""
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)
            self.wake()

        threading.Thread(target=run, daemon=True).start()
        return future

    def repeat(
        self,
        name: str,
        task: Callable[[], object],
        pauses_s: float | Iterable[float],
        until: threading.Event,
        hurry: threading.Event | None = None,
    ) -> None:
        """Call a task after each pause, until the event is set. Its failures are only logged.

        Setting `hurry` ends the current pause early.
        """
        tolerant = Tolerant(name, task)

        def loop() -> None:
            for pause_s in each_pause(pauses_s):
                (hurry or until).wait(pause_s)
                if hurry:
                    hurry.clear()
                if until.is_set():
                    return
                tolerant()

        threading.Thread(target=loop, name=name, daemon=True).start()

    def wait(self, future: Future[Any], timeout_s: float) -> bool:
        """Wait for a task, and say whether it has ended in time."""
        return bool(wait([future], timeout_s).done)

    def pause(self, seconds: float = POLL_S) -> None:
        """Sleep until `wake` is called, or for this long at most. For the main thread only."""
        with contextlib.suppress(queue.Empty):
            self._wakeups.get(timeout=max(0, seconds))

    def wake(self) -> None:
        """End the main thread's pause. Safe to call from a signal handler."""
        self._wakeups.put(None)


def each_pause(pauses_s: float | Iterable[float]) -> Iterable[float]:
    return pauses_s if isinstance(pauses_s, Iterable) else itertools.repeat(pauses_s)
