"""Successive halving with no coordinator: a run compares itself with those that came before it.

A run's value at a rung is the name of a file in the store, so one listing gives all the values.
"""

from __future__ import annotations

import contextlib
import math
import struct
import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import structlog

from agent.core.errors import StoreError
from agent.core.metrics.names import canonical
from agent.core.metrics.series import Series
from agent.core.records.model import Reason, Status
from agent.core.records.run import Outcome, Pruning
from agent.core.store.base import Store, put_bytes
from agent.core.transfer.hashing import hash_bytes

log = structlog.get_logger()


class _Arrival(NamedTuple):
    metric: str
    axis: str
    goal: str
    rung: int
    x: float
    value: float
    may_stop: bool

    @property
    def contest(self) -> str:
        """Only values of one metric, at one rung, are compared."""
        what = f"{canonical(self.metric)} {self.axis}".encode(errors="replace")
        return f"{hash_bytes(what)[:8]}.{self.rung}"


def goes_on(value: float, values: Sequence[float], eta: int, goal: str) -> bool:
    """Whether it is among the best 1/eta of the values, which include its own. Ties go on."""
    better = sum(other > value if goal == "max" else other < value for other in values)
    return better < max(1, len(values) // eta)


class Pruner:
    """`see` never waits, and `decide` talks to the store. Each may have its own thread."""

    def __init__(self, store: Store, pruning: Pruning) -> None:
        self._store, self._pruning = store, pruning
        self._arrivals: deque[_Arrival] = deque()
        self._rungs_reached: dict[str, int] = {}  # by metric: the one that judges may change
        self._deciding = threading.Lock()
        self.verdict: Outcome | None = None

    def see(self, metric: str, goal: str, series: Series, last_x: float | None) -> None:
        """At `last_x` the job ends anyway, so it is left to write its final model."""
        first, eta = self._pruning.first, self._pruning.eta
        is_new = bool(self._rungs_reached) and metric not in self._rungs_reached
        if is_new and series.count == 1 and canonical(metric).startswith("test_"):
            last_x = series.last_x  # a first test after some rungs is most often the final one
        while series.last_x >= (at := first * eta ** (rung := self._rungs_reached.get(metric, 0))):
            _, x, value = next(row for row in series.in_order() if row[1] >= at)
            may_stop = last_x is None or x < last_x
            self._arrivals.append(
                _Arrival(metric, series.axis, goal, rung, x, float(value), may_stop)
            )
            self._rungs_reached[metric] = rung + 1

    def decide(self) -> None:
        """A run that cannot reach the store goes on. Its value is recorded later, for others."""
        with self._deciding:
            while self._arrivals and not self.verdict:
                try:
                    self.verdict = self._judge(self._arrivals[0])
                except StoreError as error:
                    if self._arrivals[0].may_stop:
                        log.warning("not_judged", rung=self._arrivals[0].rung, error=str(error))
                    for index in range(len(self._arrivals)):
                        self._arrivals[index] = self._arrivals[index]._replace(may_stop=False)
                    return
                self._arrivals.popleft()

    def _judge(self, arrival: _Arrival) -> Outcome | None:
        folder, lineage, value = self._pruning.folder, self._pruning.lineage, arrival.value
        if lineage in self._values(arrival.contest):
            return None  # an earlier attempt was judged here
        said = f"{arrival.metric} was {value:.6g} at {arrival.axis or 'point'} {arrival.x:.10g}"
        if math.isnan(value):
            return _pruned(f"{said}.") if arrival.may_stop else None
        name = f"{lineage}.{arrival.contest}.{struct.pack('>d', value).hex()}"
        put_bytes(self._store, f"{folder}/{name}", b"\n")
        # Read after the write, so that of two runs that arrive together one sees the other.
        values = list((self._values(arrival.contest) | {lineage: value}).values())
        log.info("rung", number=arrival.rung, value=value, runs_so_far=len(values))
        if not arrival.may_stop or goes_on(value, values, self._pruning.eta, arrival.goal):
            return None
        best = max(values) if arrival.goal == "max" else min(values)
        return _pruned(f"{said}, where the best of {len(values)} runs had {best:.6g}.")

    def _values(self, contest: str) -> dict[str, float]:
        """By lineage."""
        values = {}
        for item in self._store.children(self._pruning.folder):
            lineage, found, written = item.key.rpartition("/")[2].partition(f".{contest}.")
            with contextlib.suppress(ValueError, struct.error):
                if found:
                    (values[lineage],) = struct.unpack(">d", bytes.fromhex(written))
        return values


def _pruned(detail: str) -> Outcome:
    return Outcome(Status.CANCELLED, Reason.PRUNED, detail)
