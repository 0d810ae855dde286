"""Keeps a fault in background work from ending that work, and from flooding the log."""

from __future__ import annotations

from collections.abc import Callable

import structlog

log = structlog.get_logger()


class Tolerant:
    """Calls a task and swallows its exception. Of several failures in a row, it logs the first."""

    def __init__(self, name: str, task: Callable[[], object]) -> None:
        self._name, self._task, self._failing = name, task, False

    def __call__(self) -> None:
        try:
            self._task()
            self._failing = False
        except Exception as error:
            if not self._failing:
                log.warning("background_fault", task=self._name, error=str(error) or repr(error))
            self._failing = True
