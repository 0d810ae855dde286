"""The curves that report.js draws."""

from collections.abc import Sequence

import msgspec

from agent.core.metrics.names import is_lower_better
from agent.core.metrics.series import Series, thinned
from launcher.api.report_data import ReportedRun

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


class Curve(msgspec.Struct):
    run: int  # its row in the table
    x: list[float]
    y: list[float]
    marks: list[tuple[float, str]] = []  # where it was not finite
    node: int | None = None


class Chart(msgspec.Struct):
    title: str
    axis: str
    curves: list[Curve]
    from_zero: bool = False

    @property
    def spans_decades(self) -> bool:
        """Whether to start with a log axis, so that a run that diverges flattens no other."""
        values = [y for curve in self.curves for y in curve.y] or [0]
        return is_lower_better(self.title) is not False and 0 < 100 * min(values) < max(values)


def metric_charts(entries: Sequence[ReportedRun], names: Sequence[str]) -> list[Chart]:
    """A chart for each metric, except those that no run logged more than once."""
    charts = []
    for name in names:
        found = {n: x.metrics.job[name] for n, x in enumerate(entries) if name in x.metrics.job}
        if any(series.count > 1 for series in found.values()):
            axes = sorted({series.axis or "line" for series in found.values()})
            curves = [_curve(run, series, len(found)) for run, series in found.items()]
            charts.append(Chart(name, " or ".join(axes), curves))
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
            is_long = max(x for curve in curves for x in curve.x) > MINUTES_FROM_S
            for curve in curves:
                curve.x = [round(x / (60 if is_long else 1), 2) for x in curve.x]
            charts.append(Chart(title, "minutes" if is_long else "seconds", curves, from_zero=True))
    return charts


def _curve(run: int, series: Series, among: int) -> Curve:
    at_most = max(MIN_POINTS_A_CURVE, POINTS_A_CHART // among)
    points = series.points if len(series.points) <= at_most else thinned(series.points, at_most)
    x, y = [point[1] for point in points], [float(f"{point[2]:.6g}") for point in points]
    return Curve(run, x, y, [mark[1:] for mark in series.marks])
