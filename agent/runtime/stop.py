"""The one place that knows whether, and why, a run must stop."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterator
from typing import Optional, TypeVar

from agent.core.records.model import Reason, Status
from agent.core.records.run import RUN_PLACEHOLDER, Outcome
from agent.runtime.scheduler import POLL_S, Scheduler

T = TypeVar("T")

RESUME_ADVICE = f"Go on with `launcher resume {RUN_PLACEHOLDER}`."
INTERRUPTED = Outcome.failed(Reason.INTERRUPTED, f"The pod was told to shut down. {RESUME_ADVICE}")
CANCELLED = Outcome(Status.CANCELLED, Reason.CANCELLED, "Stopped by `launcher down`.")
MADE_ROOM = Outcome(Status.SUCCEEDED, detail="Saved, to make room for `spawn --on`.")

# A quick check that returns the run's outcome if the run must stop, and else None.
Guard = Callable[[], Optional[Outcome]]


class RunStoppedError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Stop:
    """Any thread may ask for a stop, and the first reason stands. Only the main thread waits."""

    def __init__(self, scheduler: Scheduler | None = None) -> None:
        self.scheduler = scheduler or Scheduler()
        self.clock = self.scheduler.clock
        self.signalled = False  # the container is being shut down, so time is short
        self._outcome: Outcome | None = None
        self._guards: list[Guard] = []

    def listen_for_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self.on_signal)

    def on_signal(self, *_: object) -> None:
        self.signalled = True
        self.request(INTERRUPTED)

    def request(self, outcome: Outcome) -> None:
        self._outcome = self._outcome or outcome
        self.scheduler.wake()

    def guard(self, check: Guard) -> None:
        """Add a guard for the rest of the run. It runs in the main thread and must not block."""
        self._guards.append(check)

    @contextlib.contextmanager
    def guarded(self, check: Guard) -> Iterator[None]:
        """Add a guard for one step."""
        self.guard(check)
        try:
            yield
        finally:
            self._guards.remove(check)

    @property
    def outcome(self) -> Outcome | None:
        """Why the run must stop, or None if it may go on. Reading this asks every guard."""
        for check in self._guards:
            with contextlib.suppress(Exception):  # one guard's fault must not disarm the rest
                # A request can come during the check, so a check that finds nothing writes nothing.
                if not self._outcome and (found := check()):
                    self._outcome = self._outcome or found
        return self._outcome

    def raise_if_stopped(self) -> None:
        if outcome := self.outcome:
            raise RunStoppedError(outcome)

    def sleep(self, seconds: float) -> None:
        """Sleep the whole time, unless the process is signalled."""
        end = self.clock.monotonic() + seconds
        while not self.signalled and (left := end - self.clock.monotonic()) > 0:
            self.scheduler.pause(min(left, POLL_S))

    def unless_stopped(self, task: Callable[[], T]) -> T:
        """Return the task's result, or abandon it with RunStoppedError once the run must stop."""
        self.raise_if_stopped()
        future = self.scheduler.submit(task)
        while not future.done():
            self.raise_if_stopped()
            self.scheduler.pause()
        return future.result()
