"""Makes the heartbeat's summary of a run's metrics."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque

import msgspec

from agent.core.metrics.judging import judged, telling
from agent.core.metrics.names import UNITS, headline_of, rank
from agent.core.metrics.series import Series
from agent.core.metrics.stored import Metrics
from agent.core.records.metrics_summary import Summary
from agent.core.records.run import Objective

MAX_BYTES = 1900
HISTORY = 16
MAX_FLAGGED = 3
PACE_SAMPLES = 100


def summarise(metrics: Metrics, objective: Objective) -> Summary:
    job, counters, totals = metrics.job, metrics.counters, metrics.totals
    summary = Summary(headline=headline_of(job), unreadable_lines=metrics.unreadable_lines)
    if units := [unit for unit in UNITS if unit in counters]:
        bounded = [unit for unit in units if counters[unit] <= totals.get(unit, -1)]
        summary.unit = (bounded or units)[0]
        summary.step = counters[summary.unit]
        summary.total = totals[summary.unit] if bounded else None
    if summary.headline is not None:
        summary.history = _history(job[summary.headline])
    summary = judged(summary, job, objective)
    ranked = sorted(job, key=rank)
    flagged = telling(job, objective) if metrics.is_found else ranked
    summary.non_finite = [name for name in flagged if job[name].marks][:MAX_FLAGGED]

    names = dict.fromkeys([*ranked[:1], *summary.non_finite, *ranked[:8], *metrics.texts, *ranked])
    room = MAX_BYTES - len(msgspec.json.encode(summary))
    for name in names:
        value = job[name].latest if name in job else metrics.texts[name]
        room -= len(msgspec.json.encode({name: value}))
        if room < 0:
            break
        summary.latest[name] = value
    summary.left_out = len(names) - len(summary.latest)
    return summary


def _history(series: Series) -> list[float | None]:
    """Pick values evenly over the whole run, although the series keeps more of the newest."""
    rows = series.in_order()
    if len(rows) > HISTORY:
        numbers = (1 + (series.count - 1) * n // (HISTORY - 1) for n in range(HISTORY))
        rows = [rows[bisect_left(rows, (number,))] for number in numbers]
    return [None if isinstance(value, str) else value for _, _, value in rows]


class Pace:
    """Estimates the time left from the latest steps of this attempt."""

    def __init__(self) -> None:
        self._seen: deque[tuple[float, float]] = deque(maxlen=PACE_SAMPLES)
        self._unit = ""

    def eta_s(self, summary: Summary, moment: float) -> float | None:
        step, total, seen = summary.step, summary.total, self._seen
        if step is None or total is None:
            return None
        if summary.unit != self._unit or (seen and step < seen[-1][1]):
            seen.clear()
            self._unit = summary.unit
        if not seen or step > seen[-1][1]:
            seen.append((moment, step))
        (first_at, first), (last_at, last) = seen[0], seen[-1]
        if last - first < 1e-9:
            return None
        step_s = (last_at - first_at) / (last - first)
        return float(round((total - step) * step_s))
