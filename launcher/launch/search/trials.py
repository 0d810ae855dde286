"""Turns --search, --points or --sweep into points, and into what else they ask of the launch."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.base.text import count
from launcher.launch.parameters import MODEL, Point, check_names, check_run_count
from launcher.launch.search.listed_points import listed_points
from launcher.launch.search.sampling import DEFAULT_SEED, draw, size_of
from launcher.launch.search.spaces import Space, space_of
from launcher.launch.search.text_file import read_text
from launcher.launch.search.wandb_command import SweepCommand
from launcher.launch.search.wandb_settings import settings_of
from launcher.launch.search.wandb_spaces import spaces_of
from launcher.launch.search.yaml_document import Section, read_yaml
from launcher.project.project import Project

Search = Mapping[str, object]  # for each name, a space as --search spells it, or a list of choices
Points = str | Path | Iterable[Point]
Sweep = str | Path | Mapping[str, Any]

_SWEEP_KEYS = (
    *("program", "command", "method", "parameters", "run_cap", "metric", "early_terminate"),
    # These only label the sweep at W&B, or say where its controller runs.
    *("name", "description", "project", "entity", "controller", "apiVersion", "kind"),
)
_REFUSED_SWEEP_KEYS = {
    "job": "Give `program` in its place.",
    "image_uri": "Remove it, and give --image.",
    "scheduler": "Remove it, and set `method` to random or grid.",
    "metrics": "A group is judged by one `metric`.",
}


@dataclass(frozen=True)
class Trials:
    points: Sequence[Point]
    settings: Mapping[str, object] = field(default_factory=dict)  # to be used like flags
    command: SweepCommand | None = None


def find_trials(
    project: Project,
    flags: Mapping[str, object],
    has_command: bool,
    *,
    search: Search | None = None,
    samples: int | None = None,
    seed: int | None = None,
    points: Points | None = None,
    sweep: Sweep | None = None,
) -> Trials | None:
    """None if the launch uses none of the three forms."""
    forms = {"--search": search or None, "--points": points, "--sweep": sweep}
    if len(given := [flag for flag, value in forms.items() if value is not None]) > 1:
        raise ConfigError(
            f"{' and '.join(given)} each choose the points. Give one, and cross it with --grid."
        )
    samples, seed = _integer("--samples", samples), _integer("--seed", seed)
    if samples is not None and samples < 1:
        raise ConfigError(f"--samples is {samples}. Give 1 or more.")
    if sweep is not None:
        return _of_sweep(project, sweep, flags, has_command, samples, seed)
    if search:
        return _of_search(search, samples, seed, project.reporter)
    if samples is not None:
        raise ConfigError(
            "--samples is the number of points to draw. Give --search or --sweep too."
        )
    if seed is not None:
        raise ConfigError(
            f"--seed is for drawing points, with --search or --sweep. To give the job a seed, "
            f"write --grid seed={seed}, or put it in the command after --."
        )
    return None if points is None else Trials(listed_points(project, points))


def _integer(flag: str, value: Any) -> int | None:
    if isinstance(value, bool) or not (value is None or hasattr(value, "__index__")):
        raise ConfigError(f"{flag} is {value!r}. Give a whole number.")
    return None if value is None else operator.index(value)


def _of_search(search: Search, samples: int | None, seed: int | None, reporter: Reporter) -> Trials:
    if not isinstance(search, Mapping):
        raise ConfigError('`search` takes a dict, such as {"lr": "log:1e-5..1e-2"}.')
    check_names(name for name in search if name != MODEL)
    spaces = {name: space_of(name, given, reporter) for name, given in search.items()}
    if samples is None:
        raise ConfigError("--search needs the number of points to draw. Give --samples N.")
    return Trials(_drawn(spaces, samples, seed, reporter))


def _of_sweep(
    project: Project,
    given: Sweep,
    flags: Mapping[str, object],
    has_command: bool,
    samples: int | None,
    seed: int | None,
) -> Trials:
    sweep, reporter = _document(project, given), project.reporter
    if (method := sweep.word("method")) not in ("grid", "random"):
        what = f"is {method}, which is not supported" if method else "is missing"
        raise sweep.fault(
            "method", f"{what}. All points are chosen before the first run: write random or grid."
        )
    sweep.allow(_SWEEP_KEYS, _REFUSED_SWEEP_KEYS)
    spaces = spaces_of(sweep, method == "grid", reporter)
    cap = None if sweep.get("run_cap") is None else sweep.integer("run_cap", 1)
    if method == "grid":
        size = size_of(spaces) or 0
        if (samples := min(samples or cap or size, size)) < size:
            reporter.say(f"Of the grid's {size:,} points, {samples:,} are drawn, evenly spread.")
    elif not (samples := samples or cap):
        raise sweep.fault("run_cap", "is missing, so the sweep has no end. Add it, or --samples N.")
    points = _drawn(spaces, samples, seed, reporter)
    names_command = sweep.get("program") or sweep.get("command")
    command = SweepCommand(sweep, points) if names_command and not has_command else None
    return Trials(points, settings_of(sweep, flags, reporter), command)


def _document(project: Project, given: Sweep) -> Section:
    if isinstance(given, Mapping):
        return Section(given, "sweep")
    if not isinstance(given, str | os.PathLike):
        raise ConfigError("`sweep` takes the path of a W&B sweep file, or its content as a dict.")
    return read_yaml(read_text(project, given), str(given))


def _drawn(
    spaces: Mapping[str, Space], samples: int, seed: int | None, reporter: Reporter
) -> list[Point]:
    size = size_of(spaces) or samples
    check_run_count(min(size, samples), "Draw fewer with --samples.")
    if size < samples:
        reporter.warn(
            f"The space has only {count(size, 'point')}, not {samples:,}, and each is run once. "
            "For repeats, add --grid seed=1,2,3."
        )
    points = draw(spaces, samples, DEFAULT_SEED if seed is None else seed)
    if len({repr(point) for point in points}) < len(points):
        raise ConfigError(f"A range is too narrow for {samples:,} different values. Widen it.")
    return points
