"""How each run stands among the others: its rank, its score, and what became of it."""

from collections.abc import Sequence
from typing import NamedTuple

from agent.core.records.model import Phase, Reason, Status
from launcher.api.report_data import ReportedRun, went_wrong
from launcher.report.stretches import place, stretches
from launcher.runs.scores import is_scored_by, judged_by_in, ranked, winners
from launcher.runs.status import RunStatus

DIVERGED = "diverged"


class Standing(NamedTuple):
    entry: ReportedRun
    rank: int | None  # from 1; None if the run cannot win
    score: float | None  # None too if it is a value of another metric than the others'

    @property
    def run(self) -> RunStatus:
        return self.entry.run

    @property
    def went_wrong(self) -> bool:
        return went_wrong(self.run)

    @property
    def outcome(self) -> str:
        """One word. A job that diverges often exits with 0, so its status alone would mislead."""
        run = self.run
        if run.diverged and run.status not in (Status.FAILED, Status.LOST):
            return DIVERGED
        return _status_word(run)

    @property
    def statements(self) -> list[str]:
        """The outcome in full, and then what else there is to know."""
        run, word = self.run, _status_word(self.run)
        status = f"{word}: {run.reason}" if run.reason and run.reason != word else word
        if not run.diverged:
            return [status, *self._not_finite()]
        diverged = f"{DIVERGED} at {place(run.diverged.axis, run.diverged.at)}"
        if run.status == Status.SUCCEEDED:
            return [diverged]
        return [diverged, status] if self.outcome == DIVERGED else [status, diverged]

    def _not_finite(self) -> list[str]:
        marked = [(name, series) for name, series in self.entry.metrics.job.items() if series.marks]
        if not marked:
            return []
        name, series = marked[0]
        first, *later = stretches(series)
        more = " and more" if later or marked[1:] else ""
        return [f"{name} was {first.value} at {place(series.axis, first.start, first.end)}{more}"]


class Ranking(NamedTuple):
    metric: str  # "" if no run has a score
    goal: str
    standings: list[Standing]  # the best first

    @property
    def contenders(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.rank]

    @property
    def failures(self) -> list[tuple[int, Standing]]:
        """The runs that went wrong, with their rows. A log tells least about a divergence."""
        found = [(row, each) for row, each in enumerate(self.standings) if each.went_wrong]
        return sorted(found, key=lambda pair: pair[1].outcome == DIVERGED)

    @property
    def entries(self) -> list[ReportedRun]:
        return [standing.entry for standing in self.standings]


def ranking_of(entries: Sequence[ReportedRun]) -> Ranking:
    runs = [entry.run for entry in entries]
    metric, goal = judged_by_in(runs) or ("", "")
    ranks = {run.run_id: rank for rank, run in enumerate(winners(runs), 1)}
    by_id = {entry.run.run_id: entry for entry in entries}

    def standing(run: RunStatus) -> Standing:
        score = run.score if is_scored_by(run, metric) else None
        return Standing(by_id[run.run_id], ranks.get(run.run_id), score)

    return Ranking(metric, goal, list(map(standing, ranked(runs))))


def _status_word(run: RunStatus) -> str:
    if run.reason == Reason.PRUNED:
        return str(run.reason)
    return str(run.phase if run.phase == Phase.QUEUED else run.status)
