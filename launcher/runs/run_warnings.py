"""Runs' warnings, for people."""

from collections.abc import Iterable

from launcher.base.console import say, warn
from launcher.runs.status import RunStatus

TOPIC_CHARACTERS = 24  # a warning that is reworded as the run goes on keeps its start


def runs_by_warning(runs: Iterable[RunStatus]) -> dict[str, list[str]]:
    """The runs of a sweep often share one."""
    names: dict[str, list[str]] = {}
    for run in runs:
        for warning in run.warnings:
            names.setdefault(warning, []).append(run.name)
    return names


def show_warnings(runs: Iterable[RunStatus]) -> None:
    for warning, names in runs_by_warning(runs).items():
        warn(f"{', '.join(names)}: {warning}")


def wrote_nothing(names: Iterable[str]) -> str:
    return f"{', '.join(names)} wrote nothing to {{output}}, and nothing else was saved."


class LiveWarnings:
    """Shows each warning of a live run once, though its counts go on changing."""

    def __init__(self) -> None:
        self._shown: set[tuple[str, str]] = set()

    def show(self, runs: Iterable[RunStatus]) -> None:
        for run in (run for run in runs if not run.is_over):
            for warning in run.warnings:
                if (topic := (run.run_id, warning[:TOPIC_CHARACTERS])) not in self._shown:
                    self._shown.add(topic)
                    # Not `warn`, which would leave it out at the end, hours of log later.
                    say(f"Warning: {run.name}: {warning}")
