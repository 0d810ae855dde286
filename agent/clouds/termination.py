"""Ends this pod from inside, by every means there is, for as long as it takes."""

from __future__ import annotations

import enum
import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import requests
import structlog

from agent import USER_AGENT
from agent.core.records.pod_env import PodEnv
from agent.runtime.stop import Stop

log = structlog.get_logger()

TIMEOUT_S = 15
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


def send(method: str, url: str, key: str, body: object = None) -> requests.Response:
    headers = {"Authorization": f"Bearer {key}", "User-Agent": USER_AGENT}
    return requests.request(method, url, headers=headers, json=body, timeout=TIMEOUT_S)


def ask_api(method: str, url: str, key: str, body: object = None) -> Answer:
    reply = send(method, url, key, body)
    if reply.status_code >= 500 or reply.status_code in (408, 409, 429):
        return Answer.UNAVAILABLE
    # RunPod's GraphQL and Vast report a refusal with status 200.
    said = reply.json() if reply.ok and reply.content else {}
    is_refused = not reply.ok or said.get("errors") or said.get("success") is False
    return Answer.REFUSED if is_refused else Answer.ACCEPTED


def with_each_key(pod: PodEnv, name: str, method: str, url: str, body: object = None) -> list[Rung]:
    return [
        Rung(f"{name}_with_{whose}", partial(ask_api, method, url, key, body))
        for whose, key in pod.provider_keys.items()
    ]


def arrange(terminate: list[Rung], stop: list[Rung], keep_disk: bool) -> list[Rung]:
    if keep_disk:
        return [*stop, *(rung._replace(loses_results=True) for rung in terminate)]
    return [*terminate, *(rung._replace(last_resort=True) for rung in stop)]


def climb(
    ladder: Sequence[Rung], stop: Stop, before_each: Callable[[str], object] = lambda rung: None
) -> None:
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
            before_each(rung.name)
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
