"""A run's score, and whether it has diverged."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from agent.core.metrics.names import is_loss, is_lower_better, judged_by, named, rank
from agent.core.metrics.series import Series
from agent.core.records.metrics_summary import Divergence, Summary
from agent.core.records.run import Objective


def metric_and_goal(names: Collection[str], objective: Objective) -> tuple[str | None, str]:
    """Which of a run's metrics it is judged by, if it has that yet, and "min" or "max"."""
    name = named(objective.metric, names) if objective.metric else judged_by(names)
    return name, objective.goal or ("max" if is_lower_better(name or "") is False else "min")


def telling(names: Collection[str], objective: Objective) -> list[str]:
    """The metrics in which a NaN means harm. Healthy runs have NaN gradient norms."""
    judging, _ = metric_and_goal(names, objective)
    return sorted((name for name in names if name == judging or is_loss(name)), key=rank)


def judged(summary: Summary, job: Mapping[str, Series], objective: Objective) -> Summary:
    """The summary with its score, and with the divergence if there is one."""
    name, goal = metric_and_goal(job, objective)
    onsets = ((each, job[each].lost_from) for each in telling(job, objective))
    lost = (Divergence(each, job[each].axis, x) for each, x in onsets if x is not None)
    summary = replace(summary, diverged=next(lost, None))
    if name is None:
        return summary
    return replace(summary, score=job[name].best(goal), score_metric=name, goal=goal)
