"""The points that the user lists, in a file or in Python."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from launcher.base.errors import ConfigError
from launcher.launch.parameters import MAX_RUNS, MODEL, Point, check_names
from launcher.launch.search.csv_points import csv_points
from launcher.launch.search.json_points import is_json, json_points
from launcher.launch.search.text_file import read_text
from launcher.project.project import Project


def listed_points(project: Project, given: str | Path | Iterable[Point]) -> list[Point]:
    if isinstance(given, str | os.PathLike):
        text, source = read_text(project, given), str(given)
        rows = (
            json_points(text, source)
            if is_json(text)
            else csv_points(text, source, project.reporter)
        )
        return _checked(((f"line {line}", point) for line, point in rows), source)
    items = given if isinstance(given, Iterable) else [given]
    return _checked(((f"item {n}", point) for n, point in enumerate(items)), "points")


def _checked(rows: Iterable[tuple[str, object]], source: str) -> list[Point]:
    """Each row comes with its place, such as "line 3"."""
    points: list[Point] = []
    places: dict[tuple[str, ...], str] = {}
    for place, row in itertools.islice(rows, MAX_RUNS + 1):
        where = f"{source}, {place}: "
        if not (isinstance(row, Mapping) and row):
            raise ConfigError(
                f'{where}{row!r:.40} is no point. Give a list of points such as {{"lr": 0.1}}.'
            )
        try:
            pairs = list(_flattened(row))
        except RecursionError:
            raise ConfigError(f"{where}the point is nested without end. Flatten it.") from None
        check_names((name for name, _ in pairs if name != MODEL), where)
        point = dict(pairs)
        names = points[0] if points else point
        if odd := next((n for n in (*names, *point) if (n in names) != (n in point)), None):
            which = "is missing" if odd in names else "is not in the first point"
            raise ConfigError(f"{where}{odd} {which}. Give every point the same parameters.")
        if (texts := tuple(str(point[name]) for name in names)) in places:
            raise ConfigError(
                f"{where}this point is a duplicate of {places[texts]}. Remove it, or tell the two "
                "apart by a parameter such as seed."
            )
        places[texts] = place
        points.append({name: point[name] for name in names})
    if not points:
        raise ConfigError(f"{source} has no points. Give at least one row of values.")
    if len(points) > MAX_RUNS:
        raise ConfigError(
            f"{source} has more points than one launch takes, which is {MAX_RUNS:,} at most. "
            "Split it."
        )
    return points


def _flattened(point: Point, prefix: str = "") -> Iterator[tuple[str, object]]:
    """{"optimizer": {"lr": 1}} has the parameter optimizer.lr."""
    for name, value in point.items():
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
