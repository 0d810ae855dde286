"""Passes the warnings of runs on to the user."""

from collections.abc import Iterable

from launcher.base.reporter import Reporter
from launcher.runs.status import RunStatus

TOPIC_CHARACTERS = 24  # a warning that is reworded as the run goes on keeps its start


def runs_by_warning(runs: Iterable[RunStatus]) -> dict[str, list[str]]:
    """The names of the runs that have each warning. Those of a sweep often have the same."""
    names: dict[str, list[str]] = {}
    for run in runs:
        for warning in run.warnings:
            names.setdefault(warning, []).append(run.name)
    return names


def report_warnings(reporter: Reporter, runs: Iterable[RunStatus]) -> None:
    for warning, names in runs_by_warning(runs).items():
        reporter.warn(f"{', '.join(names)}: {warning}")


def wrote_nothing(names: Iterable[str]) -> str:
    return f"{', '.join(names)} wrote nothing to {{output}}, and nothing else was saved."


class LiveWarnings:
    """Shows each warning of a live run once, though its counts go on changing."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._shown: set[tuple[str, str]] = set()

    def show(self, runs: Iterable[RunStatus]) -> None:
        for run in (run for run in runs if not run.is_over):
            for warning in run.warnings:
                if (topic := (run.run_id, warning[:TOPIC_CHARACTERS])) not in self._shown:
                    self._shown.add(topic)
                    # `warn` shows a text only once, and it is to come again when the run ends.
                    self._reporter.say(f"Warning: {run.name}: {warning}")
