"""The one place that knows whether, and why, a run must stop."""

from __future__ import annotations

import contextlib
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Optional, TypeVar

from agent.core.records.model import Reason, Status
from agent.core.records.run import Outcome

T = TypeVar("T")

INTERRUPTED = Outcome.failed(
    Reason.INTERRUPTED, "The pod was told to shut down. Go on with `launcher resume RUN`."
)
CANCELLED = Outcome(Status.CANCELLED, Reason.CANCELLED, "Stopped by `launcher down`.")
POLL_S = 0.5

Guard = Callable[[], Optional[Outcome]]


class RunStoppedError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Stop:
    """Any thread may ask for a stop, and the first reason stands. Only the main thread waits."""

    def __init__(self) -> None:
        self.signalled = False
        self._outcome: Outcome | None = None
        self._guards: list[Guard] = []
        # Unlike an Event, a SimpleQueue is safe to use from a signal handler.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def listen_for_signals(self) -> None:
        def on_signal(*_: object) -> None:
            self.signalled = True
            self.request(INTERRUPTED)

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, on_signal)

    def request(self, outcome: Outcome) -> None:
        self._outcome = self._outcome or outcome
        self.wake()

    def guard(self, check: Guard) -> None:
        """`check` must not block: it runs in the main thread, whatever else has died."""
        self._guards.append(check)

    @contextlib.contextmanager
    def guarded(self, check: Guard) -> Iterator[None]:
        self.guard(check)
        try:
            yield
        finally:
            self._guards.remove(check)

    def wake(self) -> None:
        self._wakeups.put(None)

    @property
    def outcome(self) -> Outcome | None:
        for check in self._guards:
            with contextlib.suppress(Exception):  # one guard's fault must not disarm the rest
                self._outcome = self._outcome or check()
        return self._outcome

    def pause(self, seconds: float = POLL_S) -> None:
        """Sleep, until something happens at the latest."""
        with contextlib.suppress(queue.Empty):
            self._wakeups.get(timeout=max(0, seconds))

    def sleep(self, seconds: float) -> None:
        """Sleep the whole time, unless the process has been signalled."""
        end = time.monotonic() + seconds
        while not self.signalled and (left := end - time.monotonic()) > 0:
            self.pause(min(left, POLL_S))

    def in_background(self, task: Callable[[], T]) -> Future[T]:
        """A thread that can be abandoned: a call on a dead mount never returns."""
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)
            self.wake()

        threading.Thread(target=run, daemon=True).start()
        return future

    def unless_stopped(self, task: Callable[[], T]) -> T:
        """The task's result, or RunStoppedError as soon as the run must stop."""
        if outcome := self.outcome:
            raise RunStoppedError(outcome)
        future = self.in_background(task)
        while not future.done():
            if outcome := self.outcome:
                raise RunStoppedError(outcome)
            self.pause()
        return future.result()


def time_limit(step: str, limit_s: float, reason: Reason) -> Guard:
    """For a step that starts now. The reason also names its key in [limits]."""
    end = time.monotonic() + (limit_s or float("inf"))
    detail = f"The {step} took over {limit_s:g} s. Raise [limits] {reason} if it needs more."
    return lambda: Outcome.failed(reason, detail) if time.monotonic() > end else None
