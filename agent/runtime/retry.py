"""Waits out a store outage that is longer than the store's own retries."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import structlog

from agent.core.clock import Clock
from agent.core.errors import StoreError

log = structlog.get_logger()

T = TypeVar("T")

MAX_PAUSE_S = 15.0


def growing_pauses_s() -> Iterator[float]:
    return itertools.chain((1.0, 2.0, 4.0, 8.0), itertools.repeat(MAX_PAUSE_S))


def retry_store(
    task: Callable[[], T],
    clock: Clock,
    patience_s: float = math.inf,
    attempts: float = math.inf,
    may_pass: Callable[[StoreError], bool] = lambda error: True,
) -> T:
    """Call a task again after each StoreError. Once time or attempts run out, raise the last."""
    give_up_at, pauses_s = clock.monotonic() + patience_s, growing_pauses_s()
    while True:
        try:
            return task()
        except StoreError as error:
            attempts -= 1
            if not may_pass(error) or attempts <= 0 or clock.monotonic() >= give_up_at:
                raise
        log.warning("store_unreachable", retrying=True)
        clock.sleep(next(pauses_s))
