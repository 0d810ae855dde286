"""Crosses models, config files, points and a grid into the variants of one launch."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from agent.core.placeholders import Command, variable_of
from launcher.base.errors import ConfigError
from launcher.launch.parameters import (
    MODEL,
    Point,
    check_names,
    check_run_count,
    check_values,
    several,
    split_values,
    text_of,
)
from launcher.project.project import Project
from launcher.project.schema import Config

DEFAULT_MODEL = "default"
MAX_MODELS = 200
MAX_MODEL_BYTES = 100

Grid = Mapping[str, object]  # each name has a list of values, or one


class Variant(NamedTuple):
    model: str
    params: dict[str, str]


def name_of(model: str, params: Mapping[str, str]) -> str:
    shown = (f"{k}={v if v.isprintable() and ' ' not in v else repr(v)}" for k, v in params.items())
    return " ".join(shown if params and model == DEFAULT_MODEL else [model, *shown])


def parse_grid(words: Sequence[str]) -> dict[str, list[str]]:
    pairs = _pairs(words, "--grid", "NAME=VALUE,VALUE")
    return {name: split_values(text, f"--grid {name}={text}") for name, text in pairs}


def parse_search(words: Sequence[str]) -> dict[str, str]:
    return dict(_pairs(words, "--search", "NAME=LOW..HIGH, NAME=log:LOW..HIGH or NAME=VALUE,VALUE"))


def parse_values(words: Sequence[str]) -> dict[str, str]:
    """One value for each name, as `rerun` takes them."""
    return dict(_pairs(words, "rerun", "NAME=VALUE"))


def _pairs(words: Sequence[str], flag: str, form: str) -> Iterator[tuple[str, str]]:
    seen = set()
    for word in words:
        name, equals, text = word.partition("=")
        if not equals:
            raise ConfigError(f"{flag} takes {form} with no spaces, and {word!r} is not.")
        if name.strip() in seen:
            raise ConfigError(f"{flag} names {name} twice. Give it once, as {form}.")
        seen.add(name.strip())
        yield name.strip(), text


def variants(
    project: Project,
    models: Sequence[str],
    configs: Sequence[str | Path],
    grid: Grid,
    points: Sequence[Point] = ({},),
) -> list[Variant]:
    """All the points have the same names."""
    if not isinstance(grid, Mapping):
        raise ConfigError(
            '`grid` takes a dict, such as {"lr": [0.1, 0.01]}. Give a list of dicts as `points`.'
        )
    if configs and "config" in (*grid, *points[0]):
        raise ConfigError("--configs already fills in {config}. Rename that parameter.")
    files = {"config": [_path_in_project(project, config) for config in configs]} if configs else {}
    axes = {name: several(values) for name, values in grid.items()}
    check_names([*files, *(name for name in points[0] if name != MODEL), *axes])
    for name, values in (files | axes).items():
        check_values(name, values)

    factors = [
        *_axes(files),
        [{name: text_of(name, value) for name, value in point.items()} for point in points],
        *_axes(axes),
    ]
    if MODEL not in points[0]:
        factors[:0] = _axes({MODEL: _model_names(project, models)})
    elif models:
        raise ConfigError("The points have a `model`, which names each run's. Drop --models.")
    else:
        _check_models(project, [*{str(point[MODEL]): None for point in points}])
    check_run_count(math.prod(map(len, factors)))
    rows = (
        {name: text for part in parts for name, text in part.items()}
        for parts in itertools.product(*factors)
    )
    return [Variant(row.pop(MODEL), row) for row in rows]


def _axes(grid: Mapping[str, Sequence[object]]) -> list[list[dict[str, str]]]:
    return [[{name: str(value)} for value in values] for name, values in grid.items()]


def of_stages(
    crossed: Sequence[Variant],
    settings_of: Callable[[str], Config],
    given: Command,
    take_all: Collection[str] = (),
) -> list[Variant]:
    """In a pipeline, a model is not swept over a parameter that only other models mention.

    The models in `take_all` get every parameter as an argument.
    """
    models = {variant.model: settings_of(variant.model) for variant in crossed}
    if not any(settings.after or settings.inputs.of_runs for settings in models.values()):
        return list(crossed)

    def mentions(job: Config, name: str) -> bool:
        text = repr((given or job.command, job.setup, job.resume_args, job.env))
        return f"{{{name}}}" in text or bool(re.search(rf"{variable_of(name)}\b", text))

    users = {
        n: {m for m, job in models.items() if m in take_all or mentions(job, n)}
        for n in crossed[0].params
    }
    narrowed = (
        Variant(model, {n: v for n, v in params.items() if model in (users[n] or models)})
        for model, params in crossed
    )
    return list({name_of(*variant): variant for variant in narrowed}.values())


def _path_in_project(project: Project, config: str | Path) -> str:
    file = next((f for f in (Path(config), project.root / config) if f.is_file()), None)
    if file is None:
        raise ConfigError(
            f"--configs names {config}, which is not a file. Put spaces between them."
        )
    file = file.absolute().parent.resolve() / file.name
    if not file.is_relative_to(project.root):
        raise ConfigError(f"{config} is outside {project.root}, so no pod gets it. Move it there.")
    return file.relative_to(project.root).as_posix()


def _model_names(project: Project, given: Sequence[str]) -> list[str]:
    names = [name.strip() for word in given for name in word.split(",") if name.strip()]
    if given and not names:
        raise ConfigError("--models needs at least one name.")
    names = names or list(project.config.models) or [DEFAULT_MODEL]
    _check_models(project, names)
    return names


def _check_models(project: Project, names: Sequence[str]) -> None:
    configured = project.config.models
    by_lower = {name.lower(): name for name in configured}
    if len(names) > MAX_MODELS:
        raise ConfigError(f"One launch takes {MAX_MODELS} models at most, not {len(names)}.")
    for name, times in Counter(names).items():
        if times > 1:
            raise ConfigError(f"The model {name} is named {times} times. Name each model once.")
        if not (name and name.isprintable()) or len(name.encode()) > MAX_MODEL_BYTES:
            raise ConfigError(f"A model's name is up to {MAX_MODEL_BYTES} bytes of printable text.")
        if name not in configured and name.lower() in by_lower:
            raise ConfigError(
                f"{project.config_file} has [models.{by_lower[name.lower()]}], which would not "
                f"apply to {name}. Use the same letter case."
            )
