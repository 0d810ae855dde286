"""The report as one HTML file that needs no network."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from importlib.resources import files

import jinja2
import msgspec
from plotly.offline import get_plotlyjs

from agent.core.clock import SYSTEM_CLOCK, Clock
from launcher.api.report_data import ReportedRun
from launcher.base.text import count, dollars, duration
from launcher.report.charts import metric_charts, system_charts
from launcher.report.metrics import metrics_of
from launcher.report.origins import origins_of
from launcher.report.parameters import dependence_of
from launcher.report.standings import Standing, ranking_of
from launcher.report.stretches import place
from launcher.report.table import other_columns, score_column
from launcher.report.timeline import pod_times, shares
from launcher.runs.run_warnings import runs_by_warning
from launcher.runs.status import total_cost
from launcher.views.metrics import number

MAX_METRICS = 24


def title_of(entries: Sequence[ReportedRun]) -> str:
    """The id of a single run, the name of a single group, or else "report"."""
    first, *others = (entry.run for entry in entries)
    if not others:
        return first.run_id
    if first.group and all(run.group == first.group for run in others):
        return first.group
    return "report"


def as_html(title: str, entries: Sequence[ReportedRun], clock: Clock = SYSTEM_CLOCK) -> bytes:
    """templates/page.html lists the page's sections, styles and scripts."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("launcher.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "dollars": dollars,
        "duration": duration,
        "counted": count,
        "number": number,
    }
    environment.globals |= {"asset": _asset, "plotly": get_plotlyjs, "place": place}
    template = environment.get_template("page.html")
    return template.render(title=title, **_contents(entries, clock.now())).encode(errors="replace")


def _contents(entries: Sequence[ReportedRun], moment: datetime) -> dict[str, object]:
    runs, ranking = [entry.run for entry in entries], ranking_of(entries)
    metrics = metrics_of(ranking.entries, ranking)
    curves, machine = metric_charts(metrics[:MAX_METRICS]), system_charts(ranking.entries)
    dependence, pods = dependence_of(ranking), pod_times(entries, moment)
    for_scripts = {
        "runs": list(map(_for_scripts, ranking.standings)),
        "goal": ranking.goal,
        "charts": curves + machine,
        "dependence": dependence,
    }
    return {
        "made_at": moment.astimezone(),
        "ranking": ranking,
        "outcomes": Counter(standing.outcome for standing in ranking.standings),
        "cost": total_cost(runs),
        "score": score_column(ranking),
        "columns": other_columns(ranking, metrics[:MAX_METRICS]),
        "metrics_left_out": len(metrics[MAX_METRICS:]),
        "dependence": dependence,
        "curves": curves,
        "machine": machine,
        "pods": pods,
        "shares": shares(pods),
        "failures": ranking.failures,
        "origins": origins_of(ranking.entries),
        "warned": runs_by_warning(runs),
        "data": msgspec.to_builtins(for_scripts),
    }


def _for_scripts(standing: Standing) -> dict[str, object]:
    return {
        "id": standing.run.run_id,
        "name": standing.entry.name,
        "rank": standing.rank,
        "score": "" if standing.score is None else number(standing.score),
        "status": ", ".join(standing.statements),
        "wentWrong": standing.went_wrong,
    }


def _asset(path: str) -> str:
    return files("launcher.report").joinpath(path).read_text("utf-8")
