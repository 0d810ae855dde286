"""How long a pod may live and what it can cost, by its limits of time and money.

The agent stops a job by these functions, and the launcher states the worst case by them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from agent.core.records.model import Reason
from agent.core.records.run import RUN_PLACEHOLDER, Limits, Outcome, Spec

DEFAULT_MAX_RUNTIME_S = 24 * 3600.0
SAVING_S = 30.0  # for the records, what the job writes as it stops, and ending the pod
DELETING_S = 10.0  # from the end of a hold until the provider stops billing
GIVING_UP_S = 180.0  # on top of `upload_timeout`: the first and last tries at a store that is down
MAX_RESERVE = 0.1  # the largest share of a limit that is set aside on a guess
# A byte on the disk was downloaded once, or is uploaded once and then read back.
TRAFFIC_PER_DISK = 2


class Allowance(NamedTuple):
    seconds: float  # from the pod's creation
    reason: Reason


class Usage(NamedTuple):
    """Where a pod stands."""

    age_s: float
    upload_s: float = 0  # for the files that are not yet stored
    is_measured: bool = False  # whether `upload_s` goes by this pod's own pace
    traffic_cost: float = 0  # so far, and for that upload


def allowance(limits: Limits, price_per_hour: float | None) -> Allowance:
    """The limit that the pod reaches first. Without any, a default applies, so it is finite."""
    return min(_allowances(limits, price_per_hour))


def over_budget(limits: Limits, price_per_hour: float | None, usage: Usage) -> Outcome | None:
    """The outcome once the job must stop, so that a last checkpoint and the upload still fit."""
    for allowed_s, reason in sorted(_allowances(limits, price_per_hour)):
        limit, used_s = f"{allowed_s:g} s", usage.age_s
        if reason == Reason.MAX_COST:
            limit = f"${limits.max_cost:g}"
            used_s += allowed_s * usage.traffic_cost / limits.max_cost
        if used_s >= allowed_s - _reserve_s(limits, allowed_s, usage):
            flag = f"--{reason.replace('_', '-')}"
            advice = f"Go on with `launcher resume {RUN_PLACEHOLDER} {flag} ...`."
            return Outcome.failed(reason, f"Stopped at its budget of {limit}. {advice}")
    return None


def hold_s(
    limits: Limits, price_per_hour: float | None, age_s: float, traffic_cost: float = 0
) -> float:
    """How long to hold a failed pod. A hold may pass `max_runtime`, but never `max_cost`."""
    left_s = _paid_for_s(limits, price_per_hour, traffic_cost) - age_s
    return max(0, min(limits.keep_on_failure_s, left_s))


def idle_hold_s(
    spec: Spec, limits: Limits, price_per_hour: float | None, age_s: float, traffic_cost: float
) -> float:
    """How long a pod waits for its next guest. It stays within the worst case that was stated."""
    left_s = allowance(limits, price_per_hour).seconds - age_s
    if spec.interactive:
        left_s = min(left_s, _paid_for_s(limits, price_per_hour, traffic_cost) - age_s)
        return max(0, min(limits.stall_s or math.inf, left_s - DELETING_S))
    usual_s = hold_s(limits, price_per_hour, age_s, traffic_cost)
    return max(0, min(usual_s, left_s + limits.keep_on_failure_s))


def latest_start_s(limits: Limits, price_per_hour: float | None) -> float:
    """The age from which an agent that reported would find its money spent."""
    paid_s = _paid_for_s(limits, price_per_hour)
    return paid_s - _reserve_s(limits, paid_s, Usage(0))


def longest_life_s(limits: Limits, price_per_hour: float | None) -> float:
    """How long a pod bills whose job runs to the limit, takes all its grace, and is held.

    A limit too short to hold the whole ending in its reserve is passed by the rest.
    """
    allowed_s = allowance(limits, price_per_hour).seconds
    saved_at_s = allowed_s + max(0, _ending_s(limits) - MAX_RESERVE * allowed_s)
    if not limits.keep_on_failure_s:
        return saved_at_s
    return saved_at_s + hold_s(limits, price_per_hour, saved_at_s) + DELETING_S


def _allowances(limits: Limits, price_per_hour: float | None) -> list[Allowance]:
    found = [
        Allowance(limits.max_runtime_s or math.inf, Reason.MAX_RUNTIME),
        Allowance(_paid_for_s(limits, price_per_hour), Reason.MAX_COST),
    ]
    default = Allowance(DEFAULT_MAX_RUNTIME_S, Reason.MAX_RUNTIME)
    return [each for each in found if each.seconds < math.inf] or [default]


def _paid_for_s(limits: Limits, price_per_hour: float | None, traffic_cost: float = 0) -> float:
    if limits.max_cost and price_per_hour:
        return 3600 * (limits.max_cost - traffic_cost) / price_per_hour
    return math.inf


def _ending_s(limits: Limits) -> float:
    return limits.stop_grace_s + SAVING_S


def _reserve_s(limits: Limits, allowed_s: float, usage: Usage) -> float:
    """A guess takes little from the job. An upload that is known to be slow takes what it needs."""
    most_s = MAX_RESERVE * allowed_s
    if usage.is_measured:
        return min(_ending_s(limits), most_s) + usage.upload_s
    return min(_ending_s(limits) + usage.upload_s, most_s)
