"""The curves that curves.js draws."""

from bisect import bisect
from collections.abc import Sequence
from operator import itemgetter

import msgspec

from agent.core.metrics.series import Series, thinned
from launcher.api.report_data import ReportedRun
from launcher.report.metrics import Metric
from launcher.report.stretches import stretches

POINTS_A_CHART = 12_000
MIN_POINTS_A_CURVE = 100
_SYSTEM = {
    "gpu_percent": ("GPU use, %", 1),
    "gpu_memory_bytes": ("GPU memory, GB", 1e9),
    "gpu_watts": ("GPU power, W", 1),
    "cpu_cores": ("CPU, cores", 1),
    "ram_bytes": ("RAM, GB", 1e9),
    "disk_free_bytes": ("Free disk, GB", 1e9),
}
MINUTES_FROM_S = 180
MIN_SHARE_OF_A_BREAK = 0.01  # lines between frequent breaks would be too short to see


class Curve(msgspec.Struct):
    run: int  # its row in the table
    x: list[float]
    y: list[float]
    breaks: list[int] = []  # the points that are not joined to the one before
    not_finite: list[tuple[float, float, str]] = []  # from x, to x, and that in words
    node: int | None = None


class Chart(msgspec.Struct):
    title: str
    axis: str
    curves: list[Curve]
    from_zero: bool = False
    goal: str | None = None

    @property
    def spans_decades(self) -> bool:
        """Whether to start with a log axis, so that a run that diverges flattens no other."""
        values = [y for curve in self.curves for y in curve.y] or [0]
        return self.goal != "max" and 0 < 100 * min(values) < max(values)


def metric_charts(metrics: Sequence[Metric]) -> list[Chart]:
    """A chart for each metric, except those that no run logged more than once."""
    charts = []
    for metric in (each for each in metrics if each.is_curve):
        found = {run: series for run, series in enumerate(metric.series) if series}
        axes = sorted({series.axis or "line" for series in found.values()})
        curves = [_curve(run, series, len(found)) for run, series in found.items()]
        title = ", ".join(metric.spellings)
        charts.append(Chart(title, " or ".join(axes), curves, goal=metric.goal))
    return charts


def system_charts(entries: Sequence[ReportedRun]) -> list[Chart]:
    charts = []
    for name, (title, unit) in _SYSTEM.items():
        curves = []
        for run, entry in enumerate(entries):
            phases = entry.run.phases
            origin = (phases[0].began_at if phases else entry.run.created_at).timestamp()
            for node, metrics in enumerate(entry.nodes):
                if series := metrics.system.get(name):
                    curve = _curve(run, series, len(entries))
                    curve.x = [x - origin for x in curve.x]
                    curve.y = [round(y / unit, 3) for y in curve.y]
                    curve.node = node if len(entry.nodes) > 1 else None
                    curves.append(curve)
        if curves:
            is_long = max((x for curve in curves for x in curve.x), default=0) > MINUTES_FROM_S
            for curve in curves:
                curve.x = [round(x / (60 if is_long else 1), 2) for x in curve.x]
            charts.append(Chart(title, "minutes" if is_long else "seconds", curves, from_zero=True))
    return charts


def _curve(run: int, series: Series, among: int) -> Curve:
    at_most = max(MIN_POINTS_A_CURVE, POINTS_A_CHART // among)
    points = series.points if len(series.points) <= at_most else thinned(series.points, at_most)
    x, y = [point[1] for point in points], [float(f"{point[2]:.6g}") for point in points]
    found = stretches(series)
    long = (each for each in found if each.length > max(1, MIN_SHARE_OF_A_BREAK * series.count))
    breaks = [bisect(points, each.last, key=itemgetter(0)) for each in long]
    not_finite = [(each.start, each.end, each.described(series.axis)) for each in found]
    return Curve(run, x, y, breaks, not_finite)
