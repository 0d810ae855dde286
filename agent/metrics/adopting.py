"""Makes the metrics that were found the run's own, unless it writes a metrics file."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from agent.core.metrics.judging import telling
from agent.core.metrics.names import UNITS, named, rank
from agent.core.metrics.series import Series
from agent.core.metrics.stored import Metrics
from agent.core.records.run import Objective
from agent.metrics.found.curves import has_room
from agent.metrics.found.finder import MetricFinder


class Adopter:
    def __init__(self, finder: MetricFinder, clean: Callable[[str], str]) -> None:
        self.finder, self._clean = finder, clean
        self._earlier: Mapping[str, Series] | None = None  # the curves of earlier attempts

    def adopt(self, metrics: Metrics, objective: Objective) -> None:
        if self._earlier is None:
            self._earlier = metrics.job
        found, job = self.finder.curves(), dict(self._earlier)
        wanted = named(objective.metric, found) if objective.metric else None
        for name in sorted(found, key=lambda name: (name != wanted, rank(name))):
            series, own_name = found[name], self._clean(name)
            if own_name in self._earlier:
                job[own_name] = self._earlier[own_name].continued_by(series)
            elif has_room(len(job), own_name):
                job[own_name] = series
        printed = self.finder.printed
        reached = {
            unit: max(series.last_x for series in found.values() if series.axis == unit)
            for unit in {series.axis for series in found.values()} & {*UNITS}
        }
        if job or printed.counters:
            metrics.job, metrics.is_found = job, True
            metrics.counters.update(reached | printed.counters)
            metrics.totals = dict(printed.totals)

    def new_nan(self, metrics: Metrics, objective: Objective) -> str | None:
        """Describes the first NaN of this attempt in a loss, or in the metric that judges it."""
        for name in telling(metrics.job, objective):
            series, earlier = metrics.job[name], (self._earlier or {}).get(name)
            # A trainer's own history brings back the NaNs of earlier attempts.
            old = earlier.last_x if earlier and earlier.marks else -1
            for _, x, value in series.marks:
                if value == "nan" and x > old:
                    return f"{name} was NaN" + f" at {series.axis} {x:.10g}" * bool(series.axis)
        return None

    def promptest(self, name: str) -> Series | None:
        """What is printed is known at once, whereas a file may be flushed minutes later."""
        return self.finder.printed.curves.get(name)
