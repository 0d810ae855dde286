"""Ends this pod from inside, by every means there is, for as long as it takes."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import structlog

from agent.core.clock import Clock

log = structlog.get_logger()

WAIT_AFTER_ACCEPTED_S = 30.0
MAX_WAIT_S = 30.0
SIGNAL_POLL_S = 0.1
# A stopped pod cannot delete itself, so an outage gets this many rounds to pass before a stop.
ROUNDS_BEFORE_LAST_RESORT = 6
REFUSALS_BEFORE_LOSS = 3


class Answer(enum.Enum):
    ACCEPTED = "accepted"
    REFUSED = "refused"
    UNAVAILABLE = "unavailable"  # the same request may succeed later


class Rung(NamedTuple):
    """One attempt to end the pod: a way, with one key."""

    name: str
    ask: Callable[[], Answer]
    last_resort: bool = False
    loses_results: bool = False  # tried only when all else is refused outright, round after round


class Signals(Protocol):
    @property
    def signalled(self) -> bool:
        """Whether this process has been told to shut down."""


def terminate(
    ladder: Sequence[Rung], signals: Signals, before_each: Callable[[str], object], clock: Clock
) -> None:
    """Tries the rungs in order, round after round.

    Returns only when one was accepted and the cloud is shutting the container down. An agent that
    exited earlier would be started again, and the pod would go on billing.
    """
    if not ladder:
        log.error("no_way_to_terminate", advice="End this pod with `launcher down`.")
    ignored: set[str] = set()  # rungs that were accepted once, and had no effect
    refusals = 0
    for round_number in itertools.count():
        answers: list[Answer] = []
        for rung in ladder:
            has_outage = Answer.UNAVAILABLE in answers
            if rung.last_resort and has_outage and round_number < ROUNDS_BEFORE_LAST_RESORT:
                continue
            if rung.loses_results and (ignored or has_outage or refusals < REFUSALS_BEFORE_LOSS):
                continue
            before_each(rung.name)
            answers.append(_ask(rung))
            if answers[-1] is Answer.ACCEPTED and rung.name not in ignored:
                ignored.add(rung.name)
                break
        refusals = 0 if Answer.UNAVAILABLE in answers else refusals + 1
        if Answer.ACCEPTED not in answers:
            clock.sleep(min(0.5 * 2 ** min(round_number, 10), MAX_WAIT_S))
        elif _await_signal(signals, clock):
            return


def _await_signal(signals: Signals, clock: Clock) -> bool:
    deadline = clock.monotonic() + WAIT_AFTER_ACCEPTED_S
    while not signals.signalled and clock.monotonic() < deadline:
        clock.sleep(SIGNAL_POLL_S)
    return signals.signalled


def _ask(rung: Rung) -> Answer:
    try:
        answer, error = rung.ask(), None
    except Exception as failure:
        answer, error = Answer.UNAVAILABLE, type(failure).__name__
    log.info(
        "terminate", rung=rung.name, answer=answer.value, **({"error": error} if error else {})
    )
    return answer
