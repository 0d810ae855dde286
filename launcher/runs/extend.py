"""Raises a live run's limits.

Launchers take turns at one pod, so that extensions add up and its deadline only ever moves later.
One that hangs for long loses its turn. Each wish names a total, so the higher then holds.
"""

import contextlib
import secrets
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from agent.core import layout
from agent.core.claims import Claim
from agent.core.errors import MayflyError, StoreError
from agent.core.records.budget import allowance
from agent.core.records.model import Phase, Reason, Status
from agent.core.records.run import Limits
from agent.core.records.wishes import Wish
from launcher.base.errors import ConfigError
from launcher.base.text import dollars, duration, local_time
from launcher.runs.deadline import Terms, grant, read_terms
from launcher.runs.fleet import Fleet
from launcher.runs.keepers import keepers_of, refuse_if_queued
from launcher.runs.status import RunStatus

TURN_S = 30.0


class _Extension(NamedTuple):
    run: RunStatus
    more_s: float
    sentence: str  # on where the run now stands


def extend_run(
    fleet: Fleet,
    run_id: str,
    by_s: float | None,
    max_runtime_s: float | None,
    max_cost: float | None,
) -> str:
    """Give the run `by_s` more, or new totals. Returns a sentence on where it now stands.

    For a run that is held, `by_s` lengthens the hold. Its keeper's pod gets as much more time.
    """
    with _turn_at(fleet, fleet.launch(run_id).shared_pod or run_id):
        run, more_s, sentence = _extend(fleet, run_id, by_s, max_runtime_s, max_cost)
    if more_s and not run.is_keeper:
        _extend_keeper(fleet, run, more_s)
    return sentence


@contextlib.contextmanager
def _turn_at(fleet: Fleet, pod_run_id: str) -> Iterator[None]:
    claim = Claim(fleet.store, layout.claims(pod_run_id, "extend"), secrets.token_hex(8), TURN_S)
    try:
        claim.win(lambda: False, fleet.clock, patience_s=3 * TURN_S)
        yield
    finally:
        with contextlib.suppress(StoreError):  # it expires
            claim.withdraw()


def _extend(
    fleet: Fleet,
    run_id: str,
    by_s: float | None,
    max_runtime_s: float | None,
    max_cost: float | None,
) -> _Extension:
    run, moment = fleet.status(run_id), fleet.clock.now()
    refuse_if_queued(run)  # its pod's deadline and key will be made for the limits in its record
    is_held = run.is_over and run.liveness(moment).is_held and not run.unsaved_guest
    if by_s and run.held_until and is_held:
        return _Extension(run, by_s, _extend_hold(fleet, run.pod_run_id, run.held_until, by_s))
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

    about_pod = _extend_pod(fleet, pod, more_s) if pod and more_s else ""
    whole = grant(fleet, terms, wish)
    sentence = about_pod if pod_ends_first and about_pod else _standing(fleet, run, terms, whole)
    return _Extension(run, more_s, sentence)


def _extend_keeper(fleet: Fleet, run: RunStatus, more_s: float) -> None:
    """A failure only warns: the run has its time, and needs no keeper to save and end."""
    try:
        for keeper in (each for each in keepers_of(fleet, [run]) if not each.is_over):
            with _turn_at(fleet, keeper.run_id):
                _extend_pod(fleet, keeper.run_id, more_s)
            fleet.reporter.say(f"The keeper's pod may run {duration(more_s)} longer too.")
    except MayflyError as error:
        fleet.reporter.warn(
            f"The keeper's pod was not extended. {error} If it ends before the group does, "
            f"`launcher keep {run.group}` carries on."
        )


def _terms_if_live(fleet: Fleet, run: RunStatus) -> Terms:
    if run.unsaved_guest and run.has_live_pod:  # its limits still bind the pod
        return read_terms(fleet, run.run_id)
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


def _extend_pod(fleet: Fleet, pod_run_id: str, more_s: float) -> str:
    """Raise both limits of a shared pod or a keeper's, so that the runs to come lose no time."""
    terms = read_terms(fleet, pod_run_id)
    limits, price = terms.limits, terms.launch.price_per_hour
    runtime_s = limits.max_runtime_s + more_s if limits.max_runtime_s else None
    cost = limits.max_cost + more_s * price / 3600 if limits.max_cost and price else None
    by_s = None if runtime_s or cost else more_s
    return _extend(fleet, pod_run_id, by_s, runtime_s, cost).sentence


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
    moment = fleet.clock.now()
    age_s = (moment - run.created_at).total_seconds()
    return max(0, allowed_s - (age_s if run.unsaved_guest else run.elapsed_s_at(moment)))


def _require_raised(
    before: Limits, allowed_s: float, max_runtime_s: float | None, max_cost: float | None
) -> None:
    if max_runtime_s is not None and max_runtime_s <= (before.max_runtime_s or allowed_s):
        limit = duration(before.max_runtime_s or allowed_s)
        raise ConfigError(f"The run already has {limit} in all. Give a higher total, or use --by.")
    if max_cost is not None and max_cost <= before.max_cost:
        raise ConfigError(f"The run already has ${before.max_cost:g} in all. Give a higher total.")
