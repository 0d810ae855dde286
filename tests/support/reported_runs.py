"""Runs with metrics, as a report is given them."""

from agent.core.metrics.series import Series
from agent.core.metrics.stored import Metrics
from agent.metrics.collecting import Collector
from launcher.api.report_data import ReportedRun
from tests.support.runs import CREATED, a_run, phases


def reported_run(name, losses=(), metric="loss", log_tail=(), **fields):
    collector = Collector(Metrics())
    for step, loss in enumerate(losses):
        collector.add({"step": float(step), metric: float(loss)})
    gpu = collector.metrics.system["gpu_memory_bytes"] = Series("time")
    for second in (20, 30):
        gpu.add(CREATED.timestamp() + second, second * 1e9)
    fields = {"phases": phases(starting=10, training=20, saving=90), "cost": 0.1} | fields
    return ReportedRun(a_run(name, **fields), [collector.metrics], list(log_tail))
