"""How long a pod may live, by its limits of time and money."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from agent.core.records.model import Reason
from agent.core.records.run import Limits, Outcome, now

DEFAULT_MAX_RUNTIME_S = 24 * 3600.0
SAVING_S = 30.0
SAVING_BYTES_PER_S = 20e6  # below what RunPod's S3 API is reported to take
MAX_RESERVE = 0.1


class Allowance(NamedTuple):
    seconds: float  # from the pod's creation
    reason: Reason


def allowance(limits: Limits, price_per_hour: float | None) -> Allowance:
    """Whichever limit comes first. It is always finite."""
    choices = []
    if limits.max_runtime_s:
        choices.append(Allowance(limits.max_runtime_s, Reason.MAX_RUNTIME))
    if limits.max_cost and price_per_hour:
        choices.append(Allowance(3600 * limits.max_cost / price_per_hour, Reason.MAX_COST))
    return min(choices, default=Allowance(DEFAULT_MAX_RUNTIME_S, Reason.MAX_RUNTIME))


def over_budget(
    limits: Limits, price_per_hour: float | None, age_s: float, unsaved_bytes: int
) -> Outcome | None:
    """Stops early enough for a last checkpoint and the upload to fit within the limit."""
    allowed_s, reason = allowance(limits, price_per_hour)
    needed_s = limits.stop_grace_s + SAVING_S + unsaved_bytes / SAVING_BYTES_PER_S
    if age_s < allowed_s - min(needed_s, MAX_RESERVE * allowed_s):
        return None
    limit = f"${limits.max_cost:g}" if reason == Reason.MAX_COST else f"{allowed_s:g} s"
    flag = f"--{reason.replace('_', '-')}"
    advice = f"Go on with `launcher resume RUN {flag} ...`."
    return Outcome.failed(reason, f"Stopped at its budget of {limit}. {advice}")


def hold_s(limits: Limits, price_per_hour: float | None, age_s: float) -> float:
    """A failed pod is held past its time limit, but never past its money."""
    if limits.max_cost and price_per_hour:
        left_s = 3600 * limits.max_cost / price_per_hour - age_s
        return max(0, min(limits.keep_on_failure_s, left_s))
    return limits.keep_on_failure_s


def age_clock(created_at: datetime, first_seen_at: datetime) -> Callable[[], float]:
    """The pod's age. A launcher whose clock runs ahead cannot make it younger than it is."""
    born = time.monotonic() - (now() - min(created_at, first_seen_at)).total_seconds()
    return lambda: time.monotonic() - born
