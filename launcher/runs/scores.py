"""Ranks runs by their scores. Every command that names a winner asks here."""

from collections.abc import Sequence

from msgspec.structs import replace

from agent.core.metrics.names import canonical, judged_by
from agent.core.records.model import Status
from launcher.runs.status import RunStatus, group_of


def judged_by_in(runs: Sequence[RunStatus]) -> tuple[str, str] | None:
    """The metric that these runs are compared by, and "min" or "max"; None if none has a score."""
    goals = {run.score_metric: run.goal for run in runs if run.score_metric and run.goal}
    metric = judged_by(goals) or next(iter(goals), None)
    return (metric, goals[metric]) if metric else None


def comparable(runs: Sequence[RunStatus]) -> list[RunStatus]:
    """Takes the score from a run that never got as far as its group's metric."""
    groups: dict[tuple[str, str], list[RunStatus]] = {}
    for run in runs:
        groups.setdefault(group_of(run), []).append(run)
    metrics = {key: judged_by_in(each) for key, each in groups.items()}

    def in_terms_of_group(run: RunStatus) -> RunStatus:
        common = metrics[group_of(run)]
        if common is None or is_scored_by(run, common[0]):
            return run
        return replace(run, score=None, score_metric=common[0], goal=common[1])

    return list(map(in_terms_of_group, runs))


def can_win(run: RunStatus) -> bool:
    """A run that diverged, failed, was lost or was stopped never wins. One that goes on may."""
    is_sound = run.status == Status.SUCCEEDED or not run.is_over
    return is_sound and run.score is not None and not run.diverged


def ranked(runs: Sequence[RunStatus]) -> list[RunStatus]:
    """Those that can win, the best first; then the others, likewise. Ties keep their order."""
    metric, goal = judged_by_in(runs) or ("", "")

    def place(run: RunStatus) -> tuple[bool, bool, float]:
        if run.score is None or not is_scored_by(run, metric):
            return True, True, 0
        return not can_win(run), False, -run.score if goal == "max" else run.score

    return sorted(runs, key=place)


def winners(runs: Sequence[RunStatus]) -> list[RunStatus]:
    """The first part of `ranked`."""
    metric, _ = judged_by_in(runs) or ("", "")
    return [run for run in ranked(runs) if can_win(run) and is_scored_by(run, metric)]


def is_scored_by(run: RunStatus, metric: str) -> bool:
    return canonical(run.score_metric or "") == canonical(metric)
