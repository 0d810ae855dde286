"""Ends this pod from inside, by every means there is, for as long as it takes."""

from __future__ import annotations

import enum
import itertools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import structlog

from agent.stopping import Stop

log = structlog.get_logger()

WAIT_AFTER_ACCEPTED_S = 30.0
MAX_WAIT_S = 30.0
# A stopped pod cannot delete itself, so a passing outage is waited out before settling for that.
ROUNDS_BEFORE_LAST_RESORT = 6
REFUSALS_BEFORE_LOSS = 3


class Answer(enum.Enum):
    ACCEPTED = "accepted"
    REFUSED = "refused"
    UNAVAILABLE = "unavailable"  # may pass


class Rung(NamedTuple):
    name: str
    ask: Callable[[], Answer]
    last_resort: bool = False
    loses_results: bool = False  # only when all else is refused outright, round after round


def climb(ladder: Sequence[Rung], stop: Stop) -> None:
    """Returns only when a request was accepted and the provider is shutting the container down."""
    ignored: set[str] = set()  # accepted, yet here we still are
    refusals = 0
    for round_number in itertools.count():
        answers: list[Answer] = []
        for rung in ladder:
            may_pass = Answer.UNAVAILABLE in answers and round_number < ROUNDS_BEFORE_LAST_RESORT
            is_hopeless = refusals >= REFUSALS_BEFORE_LOSS and Answer.UNAVAILABLE not in answers
            if (rung.last_resort and may_pass) or (
                rung.loses_results and (ignored or not is_hopeless)
            ):
                continue
            answers.append(_ask(rung))
            if answers[-1] is Answer.ACCEPTED and rung.name not in ignored:
                ignored.add(rung.name)
                break
        refusals = 0 if Answer.UNAVAILABLE in answers else refusals + 1
        if Answer.ACCEPTED not in answers:
            time.sleep(min(0.5 * 2 ** min(round_number, 10), MAX_WAIT_S))
            continue
        stop.sleep(WAIT_AFTER_ACCEPTED_S)
        if stop.signalled:
            return


def _ask(rung: Rung) -> Answer:
    try:
        answer, error = rung.ask(), None
    except Exception as failure:
        answer, error = Answer.UNAVAILABLE, type(failure).__name__
    log.info(
        "terminate", rung=rung.name, answer=answer.value, **({"error": error} if error else {})
    )
    return answer
