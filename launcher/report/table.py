"""The columns of the page's table, as they are shown."""

from collections.abc import Sequence
from typing import NamedTuple

from launcher.base.text import dollars, duration
from launcher.report.comparison import (
    Column,
    Value,
    as_number,
    metric_columns,
    settings_columns,
    spending_columns,
    text_columns,
)
from launcher.report.metrics import Metric
from launcher.report.standings import Ranking
from launcher.views.metrics import number

MAX_TEXTS = 24


class Cell(NamedTuple):
    text: str
    number: float | None  # what it sorts by
    style: str = ""


class ShownColumn(NamedTuple):
    column: Column
    cells: list[Cell]


def score_column(ranking: Ranking) -> ShownColumn | None:
    scores: list[Value] = [standing.score for standing in ranking.standings]
    column = Column("best", ranking.metric, scores, ranking.goal)
    return _shown(column, ranking) if ranking.metric else None


def other_columns(ranking: Ranking, metrics: Sequence[Metric]) -> list[ShownColumn]:
    runs = [standing.run for standing in ranking.standings]
    measured = [
        column
        for metric in metrics
        for column in metric_columns(metric, metric.name)
        # The score has its own column, next to the name.
        if not metric.is_judged or (column.kind == "final" and metric.is_curve)
    ]
    texts = text_columns(ranking.entries)[:MAX_TEXTS]
    columns = [*settings_columns(runs), *spending_columns(runs), *measured, *texts]
    return [_shown(x, ranking) for x in columns if any(value is not None for value in x.values)]


def _shown(column: Column, ranking: Ranking) -> ShownColumn:
    cells = [_cell(column, value) for value in column.values]
    if not column.goal:
        return ShownColumn(column, cells)
    numbers = {row: cell.number for row, cell in enumerate(cells) if cell.number is not None}
    contending = [value for row, value in numbers.items() if ranking.standings[row].rank]
    best = (min if column.goal == "min" else max)(contending, default=None)
    is_contested = len(set(numbers.values())) > 1
    for row, value in numbers.items():
        if not ranking.standings[row].rank:
            cells[row] = cells[row]._replace(style="cannot-win")
        elif value == best and is_contested:
            cells[row] = cells[row]._replace(style="leader")
    return ShownColumn(column, cells)


def _cell(column: Column, value: Value) -> Cell:
    if value is None:
        return Cell("", None)
    if not isinstance(value, str):
        return Cell({"seconds": duration, "cost": dollars}.get(column.kind, number)(value), value)
    if column.kind == "final" and value in ("nan", "inf", "-inf"):
        return Cell(number(value), None, "not-finite")
    return Cell(value, as_number(value), "text")
