"""The comparison as CSV. Text is escaped, so that no spreadsheet takes it for a formula."""

import csv
import io
import re
from collections.abc import Sequence

from launcher.api.report_data import ReportedRun
from launcher.report.comparison import (
    Column,
    Value,
    as_number,
    metric_columns,
    parameter_columns,
    spending_columns,
    text_columns,
)
from launcher.report.metrics import metric_names, metrics_of
from launcher.report.standings import Ranking, Standing, ranking_of

_FACTS = ("run_id", "name", "model", "group", "status", "reason", "gpu")
_VERDICT = ("rank", "score", "score_metric", "diverged_metric", "diverged_axis", "diverged_at")
_FORMULA = re.compile(r"\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_MISREAD = re.compile(r"0\d+|\d{16,}|\d+([-/:]\d+){1,2}")  # 007 would be 7, and 1-2 a date


def as_csv(entries: Sequence[ReportedRun]) -> bytes:
    """Users' programs read this, so the rows keep their order and new columns come last."""
    ranking = ranking_of(entries)
    standings = {standing.run.run_id: standing for standing in ranking.standings}
    compared = _columns(entries, ranking)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*_FACTS, *map(_header, compared), *_VERDICT])
    for row, entry in enumerate(entries):
        run = entry.run
        facts = [run.run_id, entry.name, run.model, run.group, run.status, run.reason, run.gpu]
        values = [column.values[row] for column in compared]
        writer.writerow(map(as_cell, [*facts, *values, *_verdict(standings[run.run_id])]))
    return text.getvalue().encode("utf-8-sig", "replace")  # without a BOM, Excel assumes ANSI


def _columns(entries: Sequence[ReportedRun], ranking: Ranking) -> list[Column]:
    """A metric is there under each of its spellings, so that a reader finds the one it knows."""
    runs = [entry.run for entry in entries]
    metrics = {name: each for each in metrics_of(entries, ranking) for name in each.spellings}
    measured = [x for name in metric_names(entries) for x in metric_columns(metrics[name], name)]
    return [*parameter_columns(runs), *spending_columns(runs), *measured, *text_columns(entries)]


def _verdict(standing: Standing) -> list[Value]:
    run, lost = standing.run, standing.run.diverged
    divergence: list[Value] = [lost.metric, lost.axis, lost.at] if lost else [None] * 3
    return [standing.rank, run.score, run.score_metric, *divergence]


def _header(column: Column) -> str:
    if column.kind in ("cost", "count"):
        return column.name
    return column.kind if column.kind == "seconds" else f"{column.kind}:{column.name}"


def as_cell(value: Value) -> Value:
    if not isinstance(value, str):
        return value
    is_formula = _FORMULA.match(value) and as_number(value) is None
    return f"'{value}" if is_formula or _MISREAD.fullmatch(value) else value
