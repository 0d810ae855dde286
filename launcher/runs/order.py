"""The order in which runs are shown, and which attempt at a run counts."""

from collections.abc import Iterable

from launcher.runs.status import RunStatus, group_of


def latest_attempts(runs: Iterable[RunStatus]) -> list[RunStatus]:
    """Leave out each run that is over and was resumed, or whose pod was replaced."""
    by_age = sorted(runs, key=lambda run: run.created_at)
    latest = {(run.project, run.group, run.name): run for run in by_age}
    return in_order(r for r in by_age if latest[r.project, r.group, r.name] is r or not r.is_over)


def in_order(runs: Iterable[RunStatus]) -> list[RunStatus]:
    """The group with the newest run comes last. Within a group, runs stand as they were named."""
    by_age = sorted(runs, key=lambda run: run.created_at)
    last_at = {group_of(run): run.created_at for run in by_age}
    return sorted(by_age, key=lambda run: (last_at[group_of(run)], run.position))
