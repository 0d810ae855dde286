"""The pods that a store's runs have rented: each one once, with when it billed and for whom."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from agent.core.errors import RecordError
from agent.core.records.run import Launch
from launcher.providers.registry import LOCAL_PROVIDERS
from launcher.runs.derive import billing_end
from launcher.runs.fleet import Fleet
from launcher.runs.periods import Span
from launcher.runs.status import RunStatus


class Turn(NamedTuple):
    """A run's use of a pod that another run's records describe."""

    run: RunStatus
    span: Span


class Rental(NamedTuple):
    run: RunStatus  # the pod's own
    cost: float | None  # None if no record has a price
    spans: list[Span]  # in order; it was stopped between two of them
    turns: list[Turn]

    @property
    def life(self) -> Span:
        return Span(self.spans[0].began, self.spans[-1].ended)


def rentals_of(fleet: Fleet, runs: Sequence[RunStatus], moment: datetime) -> list[Rental]:
    """`runs` include those that lists hide. A pod on the user's own machine is no rental."""
    owners, turns = [], defaultdict[str, list[Turn]](list)
    for run in runs:
        if run.pod_run_id != run.run_id:
            ended = (run.finished_at or moment).timestamp()
            turns[run.pod_run_id].append(Turn(run, Span(ended - run.elapsed_s_at(moment), ended)))
        elif run.had_pod and run.provider not in LOCAL_PROVIDERS:
            owners.append(run)
    launches = fleet.launches([run.run_id for run in owners])
    return [
        Rental(run, _cost(fleet, run), _spans(launch, billing_end(run, launch, moment)), turns[i])
        for run in owners
        if (launch := launches.get(i := run.run_id))
    ]


def _cost(fleet: Fleet, run: RunStatus) -> float | None:
    """A launcher that died just after the create wrote down no price, but the agent knew it."""
    if run.pod_cost is None:
        with contextlib.suppress(RecordError):
            records = fleet.records(run.run_id)
            report = records.result() or records.state()
            return report.cost if report else None
    return run.pod_cost


def _spans(launch: Launch, until: datetime) -> list[Span]:
    """The times that `Launch.cost_until` counts."""
    spans, since = [], launch.created_at
    for stopped_at, started_at in (*sorted(launch.stops), (until, until)):
        spans.append(Span(since.timestamp(), max(since, min(stopped_at, until)).timestamp()))
        since = max(since, started_at)
    return spans
