"""Says so if a run lacks the metric that is to judge it, which is else easy to miss."""

from __future__ import annotations

from collections.abc import Collection

from agent.core.metrics.judging import metric_and_goal
from agent.core.metrics.names import rank
from agent.core.records.run import Objective

TOPIC = "metric_missing"
PATIENCE_S = 600.0  # the first validation takes a while
MAX_NAMED = 12


def warning(names: Collection[str], objective: Objective, prunes: bool) -> str:
    """Empty if the run has its metric, or if none was asked for."""
    if not (objective.metric or prunes) or metric_and_goal(names, objective)[0]:
        return ""
    what = f"The metric {objective.metric} was not" if objective.metric else "No loss or score was"
    harm = "has no score" + " and is not pruned" * prunes
    if not names:
        advice = "No metric was found at all: see [metrics] patterns, or write $MAYFLY_METRICS_FILE"
    else:
        listed = ", ".join(sorted(names, key=rank)[:MAX_NAMED])
        advice = f"--metric can name {listed}" + " and more" * (len(names) > MAX_NAMED)
    return f"{what} printed or logged, so the run {harm}. {advice}."
