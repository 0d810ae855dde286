"""How long a pod may live, by its limits of time and money."""

from __future__ import annotations

from typing import NamedTuple

from agent.core.records.model import Reason
from agent.core.records.run import RUN_PLACEHOLDER, Limits, Outcome

DEFAULT_MAX_RUNTIME_S = 24 * 3600.0
SAVING_S = 30.0
SAVING_BYTES_PER_S = 20e6  # below what a network volume's S3 API is reported to take
MAX_RESERVE = 0.1  # the largest share of the limit that is set aside for saving


class Allowance(NamedTuple):
    seconds: float  # from the pod's creation
    reason: Reason


def allowance(limits: Limits, price_per_hour: float | None) -> Allowance:
    """The limit that the pod reaches first. Without any, a default applies, so it is finite."""
    choices = []
    if limits.max_runtime_s:
        choices.append(Allowance(limits.max_runtime_s, Reason.MAX_RUNTIME))
    if limits.max_cost and price_per_hour:
        choices.append(Allowance(3600 * limits.max_cost / price_per_hour, Reason.MAX_COST))
    return min(choices, default=Allowance(DEFAULT_MAX_RUNTIME_S, Reason.MAX_RUNTIME))


def over_budget(
    limits: Limits, price_per_hour: float | None, age_s: float, unsaved_bytes: int
) -> Outcome | None:
    """The outcome once the job must stop, so that a last checkpoint and the upload still fit."""
    allowed_s, reason = allowance(limits, price_per_hour)
    needed_s = limits.stop_grace_s + SAVING_S + unsaved_bytes / SAVING_BYTES_PER_S
    if age_s < allowed_s - min(needed_s, MAX_RESERVE * allowed_s):
        return None
    limit = f"${limits.max_cost:g}" if reason == Reason.MAX_COST else f"{allowed_s:g} s"
    flag = f"--{reason.replace('_', '-')}"
    advice = f"Go on with `launcher resume {RUN_PLACEHOLDER} {flag} ...`."
    return Outcome.failed(reason, f"Stopped at its budget of {limit}. {advice}")


def hold_s(limits: Limits, price_per_hour: float | None, age_s: float) -> float:
    """How long to hold a failed pod. A hold may pass `max_runtime`, but never `max_cost`."""
    if limits.max_cost and price_per_hour:
        left_s = 3600 * limits.max_cost / price_per_hour - age_s
        return max(0, min(limits.keep_on_failure_s, left_s))
    return limits.keep_on_failure_s
