"""The columns by which runs are compared."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from agent.core.metrics.names import is_lower_better, rank
from agent.core.metrics.series import Series
from launcher.api.report_data import ReportedRun

Value = float | str | None

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class Column(NamedTuple):
    kind: Literal["param", "final", "best", "seconds", "cost", "count"]
    name: str
    values: list[Value]  # one for each run


def metric_names(entries: Sequence[ReportedRun]) -> list[str]:
    return sorted(_distinct(entry.metrics.job for entry in entries), key=rank)


def columns(entries: Sequence[ReportedRun], max_metrics: int | None = None) -> list[Column]:
    runs = [entry.run for entry in entries]
    found = [
        Column("param", name, [run.params.get(name) for run in runs])
        for name in _distinct(run.params for run in runs)
    ]
    found.append(Column("seconds", "time", [round(run.elapsed_s, 1) for run in runs]))
    found.append(Column("cost", "cost", [run.cost if run.price_per_hour else None for run in runs]))
    if any(run.earlier_runs for run in runs):
        found.append(Column("count", "earlier_runs", [len(run.earlier_runs) for run in runs]))
        found.append(Column("cost", "total_cost", [run.total_cost or None for run in runs]))
    for name in metric_names(entries)[:max_metrics]:
        series = [entry.metrics.job.get(name) for entry in entries]
        found.append(Column("final", name, [one.latest if one else None for one in series]))
        is_curve = any(one and one.count > 1 for one in series)
        if is_curve and (lower := is_lower_better(name)) is not None and "best" not in name:
            found.append(Column("best", name, [_best(one, lower) for one in series]))
    for name in _distinct(entry.metrics.texts for entry in entries)[:max_metrics]:
        found.append(Column("final", name, [entry.metrics.texts.get(name) for entry in entries]))
    return found


def as_number(value: Value) -> float | None:
    """The number that a value is or spells, since parameters are stored as text."""
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value) and math.isfinite(float(value)) else None
    return value


def _best(series: Series | None, is_lower: bool) -> float | None:
    values = (value for _, _, value in (series.points if series else ()))
    return (min if is_lower else max)(values, default=None)


def _distinct(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))
