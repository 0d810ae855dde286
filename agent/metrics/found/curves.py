"""The curves that one source has given so far."""

from __future__ import annotations

from agent.core.metrics.names import is_score
from agent.core.metrics.series import Series
from agent.metrics.collecting import MAX_SERIES, SPARE_SERIES


class Curves(dict[str, Series]):
    def add(self, name: str, axis: str, x: float, value: float) -> None:
        if name not in self and has_room(len(self), name):
            self[name] = Series(axis)
        series = self.get(name)
        # Each rank of a job may print the same line.
        if series and series.axis == axis and series.points[-1:] != [(series.count, x, value)]:
            series.add(x, value)


def has_room(taken: int, name: str) -> bool:
    return taken < MAX_SERIES + 2 * SPARE_SERIES * is_score(name)
