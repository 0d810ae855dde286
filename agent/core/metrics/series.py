"""One metric's points, thinned so that a series has a bounded size however long the job runs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

import msgspec

MAX_POINTS = 800
MAX_MARKS = 64

Point = tuple[int, float, float]  # its number in the series, x, value
Mark = tuple[int, float, str]  # the same for a value that is "nan", "inf" or "-inf"
P = TypeVar("P", Point, Mark)

_value = itemgetter(2)


class Series(msgspec.Struct):
    axis: str = ""  # what x is: "step", "epoch", "trial", "time", or "" for the point's number
    count: int = 0
    points: list[Point] = []
    marks: list[Mark] = []

    def add(self, x: float, value: float) -> None:
        self.count += 1
        if math.isfinite(value):
            self.points.append((self.count, x, value))
            if len(self.points) > MAX_POINTS:
                self.points = thinned(self.points, MAX_POINTS // 2)
        else:
            self.marks.append((self.count, x, str(value)))
            self.marks = _few(self.marks, self.points)

    def rewind(self, x: float) -> None:
        """Drops the points from `x` on, which a job that resumes from a checkpoint logs again."""
        steps = [point[1] for point in self.points]
        # If steps restart each epoch, a lower one is no sign of a resume.
        if steps == sorted(steps):
            self.points = [point for point in self.points if point[1] < x]
            self.marks = [mark for mark in self.marks if mark[1] < x]
            self.count = max((row[0] for row in (*self.points, *self.marks)), default=0)

    def continued_by(self, later: Series) -> Series:
        """Changes neither. The later one's points replace these from its first x on."""
        if not later.count:
            return self
        whole = Series(self.axis, self.count, self.points, self.marks)
        if self.axis:
            whole.rewind(min(row[1] for row in (*later.points[:1], *later.marks[:1])))
        if later.axis != self.axis or not whole.count:
            return later
        before, shift = whole.count, 0 if self.axis else whole.count
        points = whole.points + [(before + n, shift + x, y) for n, x, y in later.points]
        marks = whole.marks + [(before + n, shift + x, y) for n, x, y in later.marks]
        if len(points) > MAX_POINTS:
            points = thinned(points, MAX_POINTS // 2)
        return Series(self.axis, before + later.count, points, _few(marks, points))

    @property
    def last_x(self) -> float:
        return max((*self.points[-1:], *self.marks[-1:]), key=itemgetter(0))[1]

    @property
    def latest(self) -> float | str:
        is_marked = self.marks and self.marks[-1][0] == self.count
        return self.marks[-1][2] if is_marked else self.points[-1][2]

    def best(self, goal: str) -> float | None:
        """The lowest finite value if the goal is "min", and else the highest."""
        return (min if goal == "min" else max)(map(_value, self.points), default=None)

    @property
    def lost_from(self) -> float | None:
        """The x from which no value has been finite, if the latest is not."""
        last_finite = self.points[-1][0] if self.points else 0
        return next((x for number, x, _ in self.marks if number > last_finite), None)

    def in_order(self) -> list[Point | Mark]:
        return sorted((*self.points, *self.marks))


def _few(marks: list[Mark], points: list[Point]) -> list[Mark]:
    """Thins the marks, and keeps the one from which no value has been finite."""
    if len(marks) <= MAX_MARKS:
        return marks
    last_finite = points[-1][0] if points else 0
    onset = next((mark for mark in marks if mark[0] > last_finite), marks[-1])
    return sorted({onset, *thinned(marks, MAX_MARKS // 2)})


def thinned(rows: list[P], at_most: int) -> list[P]:
    """Keeps the first row, the last, and the lowest and the highest of each stretch."""
    # A power of two, so that each stretch is made of whole stretches of earlier rounds.
    width = 1 << (2 * rows[-1][0] // at_most).bit_length()

    def kept() -> Iterator[P]:
        yield from (rows[0], rows[-1])
        for _, group in groupby(rows, lambda row: row[0] // width):
            stretch = list(group)
            yield from (min(stretch, key=_value), max(stretch, key=_value))

    return sorted(set(kept()))
