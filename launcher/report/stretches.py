"""Where a series was NaN or infinite, worked out from its thinned marks and its points."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from agent.core.metrics.series import MAX_POINTS, Mark, Point, Series
from launcher.views.metrics import number

_number_of = itemgetter(0)


class Stretch(NamedTuple):
    first: int  # its first and last number in the series
    last: int
    start: float  # their x
    end: float
    value: str  # "NaN", "Inf" or "-Inf"
    is_certain: bool  # else finite values within it may have been thinned out

    @property
    def length(self) -> int:
        return self.last - self.first + 1

    def described(self, axis: str) -> str:
        text = f"{self.value} at {place(axis, self.start, self.end)}"
        if self.length == 1:
            return text
        return f"{text}, {'' if self.is_certain else 'up to '}{self.length:,} in a row"


def place(axis: str, start: float, end: float | None = None) -> str:
    """Such as "step 121", or "steps 121 to 300"."""
    unit = axis or "value"
    if end in (None, start):
        return f"{unit} {start:.10g}"
    return f"{unit}s {start:.10g} to {end:.10g}"


def stretches(series: Series) -> list[Stretch]:
    return list(_stretches(series)) if series.marks else []


def _stretches(series: Series) -> Iterator[Stretch]:
    marks, rows = series.marks, series.in_order()
    edges = [0, *map(_number_of, series.points), series.count + 1]
    gaps = [range(before + 1, after) for before, after in pairwise(edges) if after - before > 1]
    # The first and last marks are always kept, so a gap beyond them shows that points were thinned.
    has_all_points = series.count <= MAX_POINTS and all(
        marks[0][0] <= gap[0] and gap[-1] <= marks[-1][0] for gap in gaps
    )
    for gap in gaps:
        within = [mark for mark in marks if mark[0] in gap]
        if has_all_points:
            first, last = gap[0], gap[-1]
        elif within:
            first, last = within[0][0], within[-1][0]
        else:
            continue
        # So are the first and last points, so no finite value lies beyond those.
        is_outermost = gap.start == 1 or gap.stop > series.count
        is_certain = has_all_points or is_outermost or len(within) == last - first + 1
        value = " or ".join(dict.fromkeys(number(mark[2]) for mark in within or marks))
        yield Stretch(first, last, _x_at(first, rows), _x_at(last, rows), value, is_certain)


def _x_at(wanted: int, rows: Sequence[Point | Mark]) -> float:
    """The x of a row. One that was thinned out is taken to lie evenly between its neighbours."""
    index = bisect_left(rows, wanted, key=_number_of)
    after, x_after, _ = rows[index]
    if after == wanted:
        return x_after
    before, x_before, _ = rows[index - 1]
    return x_before + (x_after - x_before) * (wanted - before) / (after - before)
