"""Narrows a list of runs by project, age and outcome."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict, Unpack

from agent.core.records.model import Reason, Status
from launcher.base.errors import ConfigError, did_you_mean
from launcher.base.reporter import Reporter
from launcher.runs.periods import When, moment_of
from launcher.runs.status import RunStatus

_OUTCOMES = [str(word) for word in (*Status, *Reason)]


class Filters(TypedDict, total=False):
    project: str | None
    since: When
    older_than: When
    status: str | Sequence[str]  # statuses or reasons, of which a run must have one


class RunFilter:
    """A run's age counts from its creation. ConfigError for a value that cannot be meant."""

    def __init__(self, now: datetime, **given: Unpack[Filters]) -> None:
        known = Filters.__annotations__
        if name := next((name for name in given if name not in known), None):
            raise ConfigError(f"There is no filter {name!r}.{did_you_mean(name, known)}")
        self.is_set = any(value not in (None, (), []) for value in given.values())
        self._project = given.get("project")
        self._since = moment_of(given.get("since"), now, "--since")
        self._before = moment_of(given.get("older_than"), now, "--older-than")
        self._outcomes = _outcomes(given.get("status") or ())
        if self._since and self._before and self._before <= self._since:
            raise ConfigError("No run can fit both: --since must reach further than --older-than.")

    def apply(self, runs: list[RunStatus], reporter: Reporter) -> list[RunStatus]:
        projects = {run.project for run in runs}
        if runs and self._project is not None and self._project not in projects:
            hint = did_you_mean(self._project, projects)
            reporter.warn(f"No run is of the project {self._project!r}.{hint}")
        return list(filter(self._allows, runs))

    def _allows(self, run: RunStatus) -> bool:
        return (
            self._project in (None, run.project)
            and (not self._since or run.created_at >= self._since)
            and (not self._before or run.created_at < self._before)
            and (not self._outcomes or not self._outcomes.isdisjoint((run.status, run.reason)))
        )


def _outcomes(given: str | Sequence[str]) -> set[str]:
    texts = [given] if isinstance(given, str) else given
    words = [word.strip().lower() for text in texts for word in text.split(",")]
    for word in words:
        if word not in _OUTCOMES:
            raise ConfigError(
                f"{word!r} is no status or reason.{did_you_mean(word, _OUTCOMES)} --status takes "
                f"{', '.join(Status)}, or a reason such as {Reason.CUDA_OOM}."
            )
    return set(words)
