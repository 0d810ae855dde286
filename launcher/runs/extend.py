"""Raises a live run's limits.

A wish names a new total. So two that are made at the same moment do not add up: the higher holds.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from agent.core.errors import MayflyError
from agent.core.records.budget import allowance
from agent.core.records.model import Phase, Reason, Status
from agent.core.records.run import Limits
from agent.core.records.wishes import Wish, merged
from launcher.base.errors import ConfigError
from launcher.base.text import dollars, duration, local_time
from launcher.runs.deadline import Terms, grant, read_terms
from launcher.runs.fleet import Fleet
from launcher.runs.status import RunStatus


def extend_run(
    fleet: Fleet,
    run_id: str,
    by_s: float | None,
    max_runtime_s: float | None,
    max_cost: float | None,
) -> str:
    """Give the run `by_s` more, or new totals. Returns a sentence on where it now stands.

    For a run that is held, `by_s` lengthens the hold.
    """
    run, moment = fleet.status(run_id), fleet.clock.now()
    if by_s and run.held_until and run.liveness(moment).is_held:
        return _extend_hold(fleet, run.pod_run_id, run.held_until, by_s)
    terms, price, pod = _terms_if_live(fleet, run), run.price_per_hour, run.shared_pod
    before = terms.limits
    allowed, elapsed_s = allowance(before, price), run.elapsed_s_at(moment)
    pod_ends_first = pod and _time_left_s(fleet, pod) < allowed.seconds - elapsed_s
    if pod_ends_first and not by_s:
        raise ConfigError(f"Its pod's limit comes first. Use --by, or `launcher extend {pod}`.")
    if by_s and allowed.reason == Reason.MAX_COST:
        max_cost = max_cost or before.max_cost + by_s * (price or 0) / 3600
    elif by_s:
        max_runtime_s = allowed.seconds + by_s
    _require_raised(before, allowed.seconds, max_runtime_s, max_cost)
    wish = Wish(max_runtime_s=max_runtime_s, max_cost=max_cost)
    more_s = allowance(wish.applied_to(before), price).seconds - allowed.seconds
    if more_s < 0:
        raise ConfigError("That would shorten the run. Give more, or end it with `launcher down`.")

    about_pod = _extend_shared_pod(fleet, pod, run_id, more_s) if pod and more_s else ""
    whole = grant(fleet, terms, wish)
    return about_pod if pod_ends_first and about_pod else _standing(fleet, run, terms, whole)


def _terms_if_live(fleet: Fleet, run: RunStatus) -> Terms:
    if run.status == Status.SUCCEEDED:
        raise MayflyError(f"{run.run_id} is ending or over.")
    terms = None if run.is_over or run.phase == Phase.SAVING else read_terms(fleet, run.run_id)
    if terms is None or terms.wishes.cancel:
        raise MayflyError(
            f"{run.run_id} is ending or over. Go on with `launcher resume {run.run_id}`."
        )
    return terms


def _extend_hold(fleet: Fleet, run_id: str, held_until: datetime, by_s: float) -> str:
    terms = read_terms(fleet, run_id)
    if terms.wishes.cancel:
        raise MayflyError(f"The pod of {run_id} has been told to end, so it cannot be held.")
    until = max(held_until, terms.wishes.hold_until or held_until) + timedelta(seconds=by_s)
    whole = grant(fleet, terms, Wish(hold_until=until, spare_s=terms.spare_s + by_s))
    if whole.cancel:
        return f"The pod of {run_id} ends all the same, since it was told to meanwhile."
    return f"The pod of {run_id} is held until {local_time(whole.hold_until or until)}."


def _extend_shared_pod(fleet: Fleet, shared_pod: str, member: str, more_s: float) -> str:
    """Raise both of the pod's limits, so that the members still to run lose no time.

    What several members are given at the same moment adds up.
    """
    run = fleet.status(shared_pod)
    terms, price = _terms_if_live(fleet, run), run.price_per_hour
    limits, before = terms.limits, terms.wishes.members_s
    has_cost = limits.max_cost and price
    runtime_s = limits.max_runtime_s or (0 if has_cost else allowance(limits, price).seconds)
    wish = Wish(members_s={member: before.get(member, 0) + more_s})
    whole, given_s = merged(terms.wishes, wish), 0.0
    while (due_s := sum(whole.members_s.values()) - sum(before.values())) > given_s:
        wish = replace(
            wish,
            max_runtime_s=runtime_s + due_s if runtime_s else None,
            max_cost=limits.max_cost + due_s * (price or 0) / 3600 if has_cost else None,
        )
        whole, given_s = grant(fleet, terms, wish), due_s
    return _standing(fleet, run, terms, whole)


def _standing(fleet: Fleet, run: RunStatus, terms: Terms, whole: Wish) -> str:
    if whole.cancel:
        return f"{run.run_id} has the higher limit, but was told to end meanwhile."
    limits, price = whole.applied_to(terms.spec.limits), run.price_per_hour
    allowed_s, reason = allowance(limits, price)
    left = duration(_left_s(fleet, run, limits))
    cost = f", for {dollars(price * allowed_s / 3600)} in all" if price else ""
    return f"{run.run_id} may run for another {left}{cost}. Its limit is {reason}."


def _time_left_s(fleet: Fleet, run_id: str) -> float:
    return _left_s(fleet, fleet.status(run_id), read_terms(fleet, run_id).limits)


def _left_s(fleet: Fleet, run: RunStatus, limits: Limits) -> float:
    allowed_s = allowance(limits, run.price_per_hour).seconds
    return max(0, allowed_s - run.elapsed_s_at(fleet.clock.now()))


def _require_raised(
    before: Limits, allowed_s: float, max_runtime_s: float | None, max_cost: float | None
) -> None:
    if max_runtime_s is not None and max_runtime_s <= (before.max_runtime_s or allowed_s):
        limit = duration(before.max_runtime_s or allowed_s)
        raise ConfigError(f"The run already has {limit} in all. Give a higher total, or use --by.")
    if max_cost is not None and max_cost <= before.max_cost:
        raise ConfigError(f"The run already has ${before.max_cost:g} in all. Give a higher total.")
