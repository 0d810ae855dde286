"""Limits on how long one step may take, and on how long a transfer may stand still."""

from __future__ import annotations

import math

from agent.core.clock import Clock
from agent.core.records.model import Reason
from agent.core.records.run import Outcome
from agent.core.transfer.progress import Progress
from agent.runtime.stop import Guard

# Longer than the store's own timeouts, so that only a call that will never return is given up.
MIN_SILENCE_S = 60.0


def time_limit(step: str, limit_s: float, reason: Reason, clock: Clock) -> Guard:
    """A guard for a step that starts now. The reason is also the limit's key in [limits]."""
    end = clock.monotonic() + (limit_s or math.inf)
    detail = f"The {step} took over {limit_s:g} s. Raise [limits] {reason} if it needs more."
    return lambda: Outcome.failed(reason, detail) if clock.monotonic() > end else None


class TransferWatch:
    """Tells when a transfer has stopped moving. Its caller must ask it every second or so."""

    def __init__(self, progress: Progress, limit_s: float, clock: Clock) -> None:
        self._progress, self._limit_s, self._clock = progress, max(limit_s, MIN_SILENCE_S), clock
        self._seen, self._moved_at = progress.last_activity, clock.monotonic()

    def is_stuck(self) -> bool:
        if (activity := self._progress.last_activity) != self._seen:
            self._seen, self._moved_at = activity, self._clock.monotonic()
        return self._clock.monotonic() - self._moved_at > self._limit_s
