"""The report as one HTML file that needs no network."""

from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2
import msgspec
from plotly.colors import qualitative
from plotly.offline import get_plotlyjs

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.metrics.names import is_lower_better
from launcher.api.report_data import ReportedRun, went_wrong
from launcher.base.text import count, dollars, duration
from launcher.report.charts import metric_charts, system_charts
from launcher.report.comparison import Column, as_number, columns, metric_names
from launcher.report.timeline import Period, pod_times
from launcher.runs.run_warnings import runs_by_warning
from launcher.runs.status import total_cost
from launcher.views.metrics import number

MAX_METRICS = 24
COLOURS = qualitative.D3 + qualitative.Dark24


class Cell(NamedTuple):
    text: str
    number: float | None  # what it sorts by
    style: str = ""


def title_of(entries: Sequence[ReportedRun]) -> str:
    """The id of a single run, the name of a single group, or else "report"."""
    first, *others = (entry.run for entry in entries)
    if not others:
        return first.run_id
    if first.group and all(run.group == first.group for run in others):
        return first.group
    return "report"


def as_html(title: str, entries: Sequence[ReportedRun], clock: Clock = SYSTEM_CLOCK) -> bytes:
    moment = clock.now()
    runs, names, pods = [x.run for x in entries], metric_names(entries), pod_times(entries, moment)
    compared = [x for x in columns(entries, MAX_METRICS) if any(v is not None for v in x.values)]
    colours = [COLOURS[row % len(COLOURS)] for row in range(len(entries))]
    curves, machine = metric_charts(entries, names[:MAX_METRICS]), system_charts(entries)
    seconds = {phase: sum(pod.seconds.get(phase, 0) for pod in pods) for phase in Period}
    lanes = [lane for pod in pods for lane in pod.lanes]

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("launcher.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"dollars": dollars, "duration": duration, "counted": count}
    page = environment.get_template("report.html").render(
        title=title,
        made_at=moment.astimezone(),
        entries=entries,
        statuses=Counter(run.status for run in runs),
        cost=total_cost(runs),
        columns=[(column, _cells(column)) for column in compared],
        metrics_left_out=max(0, len(names) - MAX_METRICS),
        colours=colours,
        curves=curves,
        machine=machine,
        pods=pods,
        lanes=lanes,
        longest_s=max((span.end_s for lane in lanes for span in lane.spans), default=0) or 1,
        seconds={phase: spent for phase, spent in seconds.items() if spent},
        costs={
            phase: sum(pod.seconds.get(phase, 0) * pod.price_per_hour / 3600 for pod in pods)
            for phase in Period
        },
        warned=runs_by_warning(runs),
        failures=[entry for entry in entries if went_wrong(entry.run)],
        data={
            "names": [entry.name for entry in entries],
            "colours": colours,
            "charts": msgspec.to_builtins(curves + machine),
        },
        plotly=get_plotlyjs(),
        script=files("launcher.report").joinpath("report.js").read_text("utf-8"),
        style=files("launcher.report").joinpath("report.css").read_text("utf-8"),
    )
    return page.encode(errors="replace")


def _cells(column: Column) -> list[Cell]:
    is_metric = column.kind in ("final", "best")
    numbers = [value for value in column.values if isinstance(value, float)]
    is_lower = is_lower_better(column.name) if is_metric and len(set(numbers)) > 1 else None
    leader = None if is_lower is None else (min if is_lower else max)(numbers)
    cells = []
    for value in column.values:
        if value is None:
            cells.append(Cell("", None))
        elif not isinstance(value, str):
            text = {"seconds": duration, "cost": dollars}.get(column.kind, number)(value)
            cells.append(Cell(text, value, "leader" if value == leader else ""))
        elif is_metric and value in ("nan", "inf", "-inf"):
            cells.append(Cell(number(value), None, "not-finite"))
        else:
            cells.append(Cell(value, as_number(value), "text"))
    return cells
