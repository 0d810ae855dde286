"""What a pod will cost, before it is rented, and how much of its money its agent gets."""

import dataclasses
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from agent.core.records import pod_env
from agent.core.records.budget import (
    GIVING_UP_S,
    SAVING_S,
    allowance,
    latest_start_s,
    longest_life_s,
)
from launcher.base.errors import ConfigError
from launcher.base.text import count, dollars, duration
from launcher.launch.past_runs import PastRuns
from launcher.launch.placement import highest_price
from launcher.launch.plan import PlannedRun
from launcher.providers.base import Request

DISCARD_S = 30.0  # to notice that the wait is over, and to delete the pod
QUICKEST_START_S = 20.0
_ROUNDING = 1e-9


class Estimate(NamedTuple):
    price_per_hour: float  # of the first choice
    worst: float  # at the dearest fallback, with every start that can fail, until the limit
    beyond: float  # the extra cost of retrying a store that is down at the end
    expected: float | None = None  # known only if every run's duration can be guessed
    basis: str = ""  # for people: the expected duration, and where it comes from


def estimate(
    pod: PlannedRun, requests: Sequence[Request], past_runs: PastRuns, is_detached: bool = False
) -> Estimate:
    dearest = highest_price(pod, requests)
    price = requests[0].price_per_hour if requests else dearest
    worst = worst_case(pod, requests, is_detached)
    guess = Estimate(price, worst, dearest * (pod.limits.upload_timeout + GIVING_UP_S) / 3600)

    total_s, basis = 0.0, ""
    for run in pod.runs:
        if given_s := run.settings.limits.expected_duration:
            total_s += given_s
        elif usual := past_runs.usual_duration(run, requests[0].gpu if requests else None):
            total_s += usual.seconds
            basis = f", going by {count(usual.runs, 'earlier run')}"
        else:
            return guess
    seconds = min(total_s / pod.lanes, allowance(pod.limits.for_agent(), price).seconds)
    return guess._replace(expected=price * seconds / 3600, basis=duration(seconds) + basis)


def worst_case(pod: PlannedRun, requests: Sequence[Request], is_detached: bool) -> float:
    """The most that the pod, its replacements and retries cost, short of what `announce` names."""
    is_detached = is_detached and not pod.awaited  # a keeper sees its pods start
    price = highest_price(pod, requests)
    money, pod = _money(pod, price), funded(pod, price) or pod
    cost = price * longest_life_s(pod.limits.for_agent(), price) / 3600
    limits = pod.limits
    loading = max(map(_loading_cost, requests), default=0)
    failed = loading + price * (limits.start_timeout_s + DISCARD_S) / 3600
    if not is_detached:
        cost = limits.max_replacements * failed + max(cost, failed)
    # Retries share the run's limits. But each pod has an ending of its own, or never starts.
    ending_s = limits.stop_grace + SAVING_S + limits.keep_on_failure
    cost += limits.retries * max(failed, price * ending_s / 3600)
    traffic = (1 + limits.retries) * max(map(_counted_traffic_cost, requests), default=0)
    if traffic and money < math.inf:
        traffic = money  # only the money limits it
    worst = min(money, cost + traffic)
    return max(worst, backstop_cost(pod, requests)) if is_detached else worst


def backstop_cost(pod: PlannedRun, requests: Sequence[Request]) -> float:
    """What a pod that never starts costs by the time of its provider's deadline, if it has one."""
    order = pod.order(datetime.fromtimestamp(0, UTC))
    prices = (request.price_per_hour for request in requests if has_backstop(request))
    return max((price * order.stop_at(price).timestamp() / 3600 for price in prices), default=0)


def has_backstop(request: Request) -> bool:
    return "stopAt" in request.body


def affordable_start_s(pod: PlannedRun, price_per_hour: float | None) -> float:
    """How long a wait for the first heartbeat the pod's money pays for."""
    return latest_start_s(pod.limits.for_agent(), price_per_hour)


def funded(pod: PlannedRun, price_per_hour: float, spent: float = 0) -> PlannedRun | None:
    """The pod with the highest `max_cost` that its money covers, or None if no start fits in that.

    `spent` is what the pods that it replaces have cost. The launcher takes the whole ending out
    of the money, so this holds for an older agent too.
    """
    pod = dataclasses.replace(pod, cost_limit=None)
    left, most = _money(pod, price_per_hour) - spent, pod.limits.max_cost
    if not most or _cost_at(pod, most, price_per_hour) <= left + _ROUNDING:
        return pod
    least = 0.0
    while most - least > _ROUNDING * max(1, most):
        middle = (least + most) / 2
        fits = _cost_at(pod, middle, price_per_hour) <= left
        least, most = (middle, most) if fits else (least, middle)
    pod = dataclasses.replace(pod, cost_limit=least)
    return pod if least and affordable_start_s(pod, price_per_hour) >= QUICKEST_START_S else None


def require_covered(pod: PlannedRun, requests: Sequence[Request], is_detached: bool) -> None:
    """Refuse a share of `--budget` that a start alone could use up."""
    price = highest_price(pod, requests)
    if not (pod.budget and price):
        return
    share = f"The budget leaves {pod.name} {dollars(pod.budget)}"
    if not funded(pod, price):
        raise ConfigError(
            f"{share}, which pays for {duration(3600 * pod.budget / price)} at "
            f"{dollars(price)}/h. That is too little to start a pod, stop its job and save. "
            "Raise --budget, use fewer --pods, or lower --max-price or stop_grace."
        )
    if is_detached and not pod.awaited and (cost := backstop_cost(pod, requests)) > 2 * pod.budget:
        raise ConfigError(
            f"{share}, but a pod that never starts could cost {dollars(cost)} before its provider "
            "stops it. Drop --detach, so that the launcher deletes such a pod, or raise --budget."
        )


def _money(pod: PlannedRun, price_per_hour: float) -> float:
    """The most that the pod and its replacements may cost together."""
    if not price_per_hour:
        return math.inf
    max_cost = pod.settings.limits.max_cost
    by_max_cost = _cost_at(pod, max_cost, price_per_hour) if max_cost else math.inf
    return min(pod.budget or math.inf, by_max_cost)


def _cost_at(pod: PlannedRun, max_cost: float, price_per_hour: float) -> float:
    limits = replace(pod.limits.for_agent(), max_runtime_s=0, max_cost=max_cost)
    return price_per_hour * longest_life_s(limits, price_per_hour) / 3600


def _loading_cost(request: Request) -> float:
    """A host that loads the image bills only the disk."""
    disk_per_hour = request.offer and request.offer.disk_per_hour
    return (disk_per_hour or request.price_per_hour) * request.loading_s / 3600


def counted_traffic_gb(request: Request) -> float:
    return float(request.body[request.env_field].get(pod_env.TRAFFIC_GB, 0))


def _counted_traffic_cost(request: Request) -> float:
    per_gb = request.offer and request.offer.traffic_per_gb
    return per_gb * counted_traffic_gb(request) if per_gb else 0
