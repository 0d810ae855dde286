"""The columns by which runs are compared, in the page and in the CSV."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from launcher.api.report_data import ReportedRun
from launcher.report.metrics import Metric
from launcher.runs.status import RunStatus

Value = float | str | None

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class Column(NamedTuple):
    kind: Literal["param", "final", "best", "seconds", "cost", "count"]
    name: str
    values: list[Value]  # one for each run
    goal: str | None = None  # "min" or "max", if one value is better than another


def parameter_columns(runs: Sequence[RunStatus]) -> list[Column]:
    return [
        Column("param", name, [run.params.get(name) for run in runs])
        for name in _distinct(run.params for run in runs)
    ]


def settings_columns(runs: Sequence[RunStatus]) -> list[Column]:
    """The parameters. The model is one of them where several are compared."""
    model = Column("param", "model", [run.model for run in runs])
    return [model] * (len(set(model.values)) > 1) + parameter_columns(runs)


def spending_columns(runs: Sequence[RunStatus]) -> list[Column]:
    found = [
        Column("seconds", "time", [round(run.elapsed_s, 1) for run in runs]),
        Column("cost", "cost", [run.cost if run.price_per_hour else None for run in runs]),
    ]
    if any(run.earlier_runs for run in runs):
        found.append(Column("count", "earlier_runs", [len(run.earlier_runs) for run in runs]))
        found.append(Column("cost", "total_cost", [run.total_cost or None for run in runs]))
    return found


def metric_columns(metric: Metric, name: str) -> list[Column]:
    goal, series = metric.goal, metric.series
    found = [Column("final", name, [one.latest if one else None for one in series], goal)]
    if goal and metric.is_curve and "best" not in name:
        bests: list[Value] = [one.best(goal) if one else None for one in series]
        found.append(Column("best", name, bests, goal))
    return found


def text_columns(entries: Sequence[ReportedRun]) -> list[Column]:
    return [
        Column("final", name, [entry.metrics.texts.get(name) for entry in entries])
        for name in _distinct(entry.metrics.texts for entry in entries)
    ]


def as_number(value: Value) -> float | None:
    """The number that a value is or spells, since parameters are stored as text."""
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value) and math.isfinite(float(value)) else None
    return value


def _distinct(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))
