"""Sorts the job's rows into a bounded number of series."""

from __future__ import annotations

import math

from agent.core.metrics.names import COUNTERS, TOTALS, UNITS, is_score
from agent.core.metrics.series import Series
from agent.core.metrics.stored import Metrics
from agent.metrics.parsing import Row

MAX_SERIES = 100
# Kept free for scores and NaNs, so that a thousand gradient norms cannot crowd them out.
SPARE_SERIES = 14
MAX_TEXTS = 32
_PRECEDENCE = {name: number for number, name in enumerate(COUNTERS)}


class Collector:
    def __init__(self, metrics: Metrics) -> None:
        self.metrics = metrics
        self.first_nan: str | None = None  # describes it; NaNs that were stored before do not count
        self._may_rewind: set[str] = set()

    def begin_attempt(self) -> None:
        """From here on, steps that are trained again replace their earlier points."""
        self._may_rewind = set(self.metrics.job)

    def add(self, row: Row) -> None:
        metrics = self.metrics
        if metrics.is_found:
            metrics.job, metrics.counters, metrics.totals, metrics.is_found = {}, {}, {}, False
            self.first_nan = None
        unit = self._take_progress(row)
        for name, value in row.items():
            if isinstance(value, str):
                if name in metrics.texts or len(metrics.texts) < MAX_TEXTS:
                    metrics.texts[name] = value
                continue
            if value != value and self.first_nan is None:
                where = f" at {unit} {metrics.counters[unit]:.10g}" if unit else ""
                self.first_nan = f"{name} was NaN{where}"
            series = metrics.job.get(name) or self._new_series(name, value, unit)
            if series is None:
                continue
            x = metrics.counters.get(series.axis, series.count + 1)
            if name in self._may_rewind:
                self._may_rewind.remove(name)
                if unit == series.axis:
                    series.rewind(x)
            series.add(x, value)

    def _take_progress(self, row: Row) -> str:
        """Moves counters and totals out of the row. Returns the finest unit that it counts."""
        counted = set()
        for name in sorted(row.keys() & COUNTERS.keys(), key=_PRECEDENCE.__getitem__):
            if (value := _count(row.pop(name))) is not None:
                self.metrics.counters[COUNTERS[name]] = value
                counted.add(COUNTERS[name])
        for name in sorted(row.keys() & TOTALS.keys()):
            if value := _count(row.pop(name)):
                self.metrics.totals[TOTALS[name]] = value
        unit = min(counted, key=UNITS.index, default="")
        # A bare "total" can also be a sum of losses.
        total = _count(row["total"]) if unit and "total" in row else None
        if total and total.is_integer() and total >= self.metrics.counters[unit]:
            self.metrics.totals[unit] = total
            del row["total"]
        return unit

    def _new_series(self, name: str, value: float, unit: str) -> Series | None:
        job = self.metrics.job
        room = MAX_SERIES
        if is_score(name):
            room += 2 * SPARE_SERIES
        elif not math.isfinite(value):
            room += SPARE_SERIES
        if len(job) >= room:
            return None
        job[name] = Series(unit)
        return job[name]


def _count(value: float | str) -> float | None:
    return value if isinstance(value, float) and 0 <= value < 2**63 else None
