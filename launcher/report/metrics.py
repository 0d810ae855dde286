"""The metrics of several runs, matched up however each run spells them."""

from collections.abc import Sequence
from typing import NamedTuple

from agent.core.metrics.names import canonical, is_lower_better, named, rank
from agent.core.metrics.series import Series
from launcher.api.report_data import ReportedRun
from launcher.report.standings import Ranking


class Metric(NamedTuple):
    spellings: list[str]
    series: list[Series | None]  # one for each run
    goal: str | None  # "min" or "max", if it has a best value
    is_judged: bool  # the runs are ranked by it

    @property
    def name(self) -> str:
        return self.spellings[0]

    @property
    def is_curve(self) -> bool:
        return any(series and series.count > 1 for series in self.series)


def metric_names(entries: Sequence[ReportedRun]) -> list[str]:
    """Every spelling, with losses and scores first."""
    return sorted(dict.fromkeys(name for x in entries for name in x.metrics.job), key=rank)


def metrics_of(entries: Sequence[ReportedRun], ranking: Ranking) -> list[Metric]:
    """The metric that the runs are ranked by, then losses and scores, then the others."""
    jobs, names = [entry.metrics.job for entry in entries], metric_names(entries)
    judged = named(ranking.metric, names) if ranking.metric else None
    loggers = {name: {run for run, job in enumerate(jobs) if name in job} for name in names}

    def are_one(name: str, other: str) -> bool:
        # Trainer logs `loss`, and its mean as `train_loss`. What one run keeps apart stays apart.
        return canonical(name) == canonical(other) and loggers[name].isdisjoint(loggers[other])

    groups: list[list[str]] = []
    for name in sorted(names, key=lambda name: name != judged):
        if group := next((g for g in groups if all(are_one(name, other) for other in g)), None):
            group.append(name)
        else:
            groups.append([name])

    def metric(spellings: list[str]) -> Metric:
        series = [next((job[name] for name in spellings if name in job), None) for job in jobs]
        is_judged = spellings[0] == judged
        by_name = {True: "min", False: "max", None: None}[is_lower_better(spellings[0])]
        return Metric(spellings, series, ranking.goal if is_judged else by_name, is_judged)

    return list(map(metric, groups))
