"""Adds up what pods cost in a period, by project, group, owner, GPU or day.

A pod's cost is spread evenly over the time that it billed, and so is each of its provider's
charges. A run that took a turn on it pays for that turn, and the pod's own run for the rest.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import msgspec

from launcher.providers.billing import Charge
from launcher.runs.billing_now import BillingPod
from launcher.runs.periods import Span, days_of, seconds_in
from launcher.runs.rentals import Rental
from launcher.runs.status import RunStatus

DAY, UNKNOWN = "day", "unknown"


class _Key(NamedTuple):
    name: str | None
    project: str | None = None


# Each takes a run and a date. Two projects can each have a group of one name.
KEYS: dict[str, Callable[[RunStatus, str], _Key]] = {
    "project": lambda run, day: _Key(run.project, run.project),
    "group": lambda run, day: _Key(run.group, run.project),
    "owner": lambda run, day: _Key(run.owner),
    "gpu": lambda run, day: _Key(run.gpu),
    DAY: lambda run, day: _Key(day),
}


class CostRow(msgspec.Struct, kw_only=True):
    name: str  # the project, group, owner, GPU or date
    project: str | None  # in a row of a project or a group
    pods: int
    pod_hours: float
    cost: float  # our estimate
    provider_cost: float | None  # what was charged for `provider_pods` of the pods
    provider_pods: int


class Bill(msgspec.Struct, kw_only=True):
    """What `cost --json` prints. Amounts are dollars."""

    since: datetime | None
    until: datetime
    by: str
    rows: list[CostRow]
    total: CostRow
    billing_now: list[BillingPod]
    price_per_hour: float  # of all those
    warnings: list[str]


@dataclass
class _Sum:
    pods: set[str] = field(default_factory=set)
    charged_pods: set[str] = field(default_factory=set)
    seconds: float = 0
    cost: float = 0
    charged: float = 0

    def as_row(self, key: _Key) -> CostRow:
        return CostRow(
            name=key.name or UNKNOWN,
            project=key.project,
            pods=len(self.pods),
            pod_hours=round(self.seconds / 3600, 6),
            cost=round(self.cost, 6),
            provider_cost=round(self.charged, 6) if self.charged_pods else None,
            provider_pods=len(self.charged_pods),
        )


def add_up(
    rentals: Sequence[Rental], charges: Mapping[str, Sequence[Charge]], window: Span, by: str
) -> tuple[list[CostRow], CostRow]:
    """The rows, dates in order and others the dearest first; and their total."""
    sums, total = defaultdict[_Key, _Sum](_Sum), _Sum()
    for rental in rentals:
        pod, its_charges = rental.run.run_id, charges.get(rental.run.run_id, ())
        for day, whole_day in days_of(rental.life.within(window)) if by == DAY else [("", window)]:
            period = whole_day.within(window)
            seconds = seconds_in(rental.spans, period)
            cost = (rental.cost or 0) * _part(rental.spans, period)
            charged = sum(_charged_in(period, rental, charge) for charge in its_charges)
            for run, share in _shares(rental, period, cost) if seconds or cost or charged else ():
                for each in (sums[KEYS[by](run, day)], total):
                    each.pods.add(pod)
                    each.seconds += share * seconds
                    each.cost += share * cost
                    each.charged += share * charged
                    if its_charges:
                        each.charged_pods.add(pod)
    rows = [each.as_row(key) for key, each in sums.items()]
    rows.sort(key=lambda row: (0 if by == DAY else -row.cost, row.name))
    return rows, total.as_row(_Key("total"))


def _part(spans: Sequence[Span], period: Span) -> float:
    """How much of the spans lies in the period, from 0 to 1."""
    if whole_s := sum(ended - began for began, ended in spans):
        return seconds_in(spans, period) / whole_s
    return float(period.began <= spans[0].began < period.ended)


def _charged_in(period: Span, rental: Rental, charge: Charge) -> float:
    covered = Span(charge.began_at.timestamp(), charge.ended_at.timestamp())
    spans = [span.within(covered) for span in rental.spans]
    if not any(ended > began for began, ended in spans):  # such as for a stopped pod's disk
        spans = [Span(covered.began, covered.began)]
    return charge.amount * _part(spans, period)


def _shares(rental: Rental, period: Span, cost: float) -> Iterator[tuple[RunStatus, float]]:
    """Who pays which part of the pod's `cost` in that period. The parts add up to 1."""
    used = [(run, (run.cost or 0) * _part([span], period)) for run, span in rental.turns]
    rest = max(0, cost - sum(amount for _, amount in used))
    payers = [(run, amount) for run, amount in (*used, (rental.run, rest)) if amount]
    whole = sum(amount for _, amount in payers)
    yield from [(run, amount / whole) for run, amount in payers] or [(rental.run, 1)]
