"""The comparison as CSV. Text is escaped, so that no spreadsheet takes it for a formula."""

import csv
import io
import re
from collections.abc import Sequence

from launcher.api.report_data import ReportedRun
from launcher.report.comparison import Column, Value, as_number, columns

_FORMULA = re.compile(r"\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_MISREAD = re.compile(r"0\d+|\d{16,}|\d+([-/:]\d+){1,2}")  # 007 would be 7, and 1-2 a date


def as_csv(entries: Sequence[ReportedRun]) -> bytes:
    compared = columns(entries)
    headers = list(map(_header, compared))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["run_id", "name", "model", "group", "status", "reason", "gpu", *headers])
    for row, entry in enumerate(entries):
        run = entry.run
        facts = [run.run_id, entry.name, run.model, run.group, run.status, run.reason, run.gpu]
        writer.writerow(map(_cell, [*facts, *(column.values[row] for column in compared)]))
    return text.getvalue().encode("utf-8-sig", "replace")  # without a BOM, Excel assumes ANSI


def _header(column: Column) -> str:
    if column.kind in ("cost", "count"):
        return column.name
    return column.kind if column.kind == "seconds" else f"{column.kind}:{column.name}"


def _cell(value: Value) -> Value:
    if not isinstance(value, str):
        return value
    is_formula = _FORMULA.match(value) and as_number(value) is None
    return f"'{value}" if is_formula or _MISREAD.fullmatch(value) else value
