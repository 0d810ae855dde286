"""Background work that outlives its own faults."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable

import structlog

log = structlog.get_logger()


class Tolerant:
    """Calls a task, and logs its failure once for each run of failures."""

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


def keep_doing(
    name: str, task: Callable[[], object], every_s: float | Iterable[float], until: threading.Event
) -> None:
    tolerant = Tolerant(name, task)

    def loop() -> None:
        for pause_s in every_s if isinstance(every_s, Iterable) else itertools.repeat(every_s):
            if until.wait(pause_s):
                return
            tolerant()

    threading.Thread(target=loop, name=name, daemon=True).start()
