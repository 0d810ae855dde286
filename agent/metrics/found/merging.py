"""Makes one curve of each metric, however many sources have it."""

from __future__ import annotations

import math
import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce

from agent.core.metrics.names import named
from agent.core.metrics.series import Series
from agent.metrics.found.files import LogFile


def merged(printed: Mapping[str, Series], files: Sequence[LogFile]) -> dict[str, Series]:
    """`files` are in the order in which they were found. The first source of a metric names it."""
    logged: dict[str, list[Series]] = {name: [] for name in printed}
    for order in sorted({file.ORDER for file in files}):
        curves = _by_folder([file for file in files if order == file.ORDER])
        free = [name for name in logged if name not in curves]
        for name, series in curves.items():
            if name not in logged and (twin := named(name, free)):
                free.remove(twin)
                logged[twin].append(series)
            else:
                logged.setdefault(name, []).append(series)
    return {name: _best_of(printed.get(name), each) for name, each in logged.items()}


def _by_folder(files: Sequence[LogFile]) -> dict[str, Series]:
    """The files of one folder continue each other. A tag in several folders is named by each."""
    parts: dict[str, dict[str, list[Series]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        for tag, series in file.curves.items():
            parts[tag][posixpath.dirname(file.local)].append(series)
    curves = {}
    for tag, folders in parts.items():
        above = posixpath.commonpath(list(folders))
        for folder, each in folders.items():
            name = posixpath.join(folder[len(above) :].lstrip("/"), tag)
            curves[name] = reduce(Series.continued_by, each)
    return curves


def _best_of(printed: Series | None, logged: Sequence[Series]) -> Series:
    """A file has more digits, but is written later. So what was printed since is added to it."""
    if not logged:
        assert printed
        return printed
    exact = max(logged, key=lambda series: series.last_x)
    if not (printed and _agree(printed, exact)):
        return exact
    last_x = exact.last_x
    newer = Series(printed.axis)
    for _, x, value in printed.in_order():
        if x > last_x:
            newer.add(x, float(value))
    return exact.continued_by(newer)


def _agree(printed: Series, logged: Series) -> bool:
    """They do not if one is a percentage, say, or counts its steps otherwise."""
    values = {x: value for _, x, value in logged.points}
    pairs = ((value, values[x]) for _, x, value in reversed(printed.points) if x in values)
    pair = next(pairs, None)
    is_close = pair and math.isclose(*pair, rel_tol=0.01, abs_tol=0.005)
    return printed.axis == logged.axis and bool(is_close)
