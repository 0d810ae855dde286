"""Crosses models, config files and a grid into the variants of one launch."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agent.core.placeholders import PLACEHOLDERS, Command, variable_of
from launcher.base.errors import ConfigError
from launcher.project.project import Project
from launcher.project.schema import Config

DEFAULT_MODEL = "default"
MAX_MODELS = 200
MAX_RUNS = 1000
MAX_MODEL_BYTES = 100
MAX_VALUE_BYTES = 4096

Grid = Mapping[str, object]  # each name has a list of values, or one


class Variant(NamedTuple):
    model: str
    params: dict[str, str]


def several(given: Any) -> list[Any]:
    """A list from one item or several. A string counts as one item."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def name_of(model: str, params: Mapping[str, str]) -> str:
    shown = (f"{k}={v if v.isprintable() and ' ' not in v else repr(v)}" for k, v in params.items())
    return " ".join(shown if params and model == DEFAULT_MODEL else [model, *shown])


def parse_grid(words: Sequence[str]) -> dict[str, list[str]]:
    """Each word is NAME=VALUE,VALUE. A comma within a value is written `\\,`."""
    grid: dict[str, list[str]] = {}
    for word in words:
        name, equals, values = word.partition("=")
        if not equals:
            raise ConfigError(f"--grid takes NAME=VALUE,VALUE with no spaces, and {word!r} is not.")
        if name.strip() in grid:
            raise ConfigError(f"--grid names {name} twice. Give its values in one list.")
        grid[name.strip()] = [v.replace("\\,", ",") for v in re.split(r"(?<!\\),", values)]
        if "" in grid[name.strip()]:
            raise ConfigError(f"--grid {word} has an empty value. Remove the stray comma or space.")
    return grid


def variants(
    project: Project, models: Sequence[str], configs: Sequence[str | Path], grid: Grid
) -> list[Variant]:
    axes = {name: [str(value) for value in several(values)] for name, values in grid.items()}
    if configs:
        if "config" in axes:
            raise ConfigError("--configs already fills in {config}. Rename that --grid parameter.")
        axes = {"config": [_path_in_project(project, config) for config in configs], **axes}
    _check_axes(axes)
    names = _model_names(project, models)
    if (runs := len(names) * math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise ConfigError(f"That makes {runs:,} runs, and one launch takes {MAX_RUNS:,} at most.")
    return [
        Variant(model, dict(zip(axes, values, strict=True)))
        for model, *values in itertools.product(names, *axes.values())
    ]


def of_stages(
    crossed: Sequence[Variant], settings_of: Callable[[str], Config], given: Command
) -> list[Variant]:
    """In a pipeline, a model is not swept over a parameter that only other models mention."""
    models = {variant.model: settings_of(variant.model) for variant in crossed}
    if not any(settings.after or settings.inputs.of_runs for settings in models.values()):
        return list(crossed)

    def mentions(job: Config, name: str) -> bool:
        text = repr((given or job.command, job.setup, job.resume_args, job.env))
        return f"{{{name}}}" in text or bool(re.search(rf"{variable_of(name)}\b", text))

    users = {n: {m for m, job in models.items() if mentions(job, n)} for n in crossed[0].params}
    narrowed = (
        Variant(model, {n: v for n, v in params.items() if model in (users[n] or models)})
        for model, params in crossed
    )
    return list({name_of(*variant): variant for variant in narrowed}.values())


def _check_axes(axes: Mapping[str, Sequence[str]]) -> None:
    if len({name.lower() for name in axes}) < len(axes):
        raise ConfigError("Two --grid names differ only in letter case. Rename one.")
    for name, values in axes.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ConfigError(f"{name!r} cannot be a placeholder. Use letters, digits and '_'.")
        if name in PLACEHOLDERS:
            raise ConfigError(
                f"{{{name}}} is Mayfly's own placeholder. Call the parameter otherwise."
            )
        if not values:
            raise ConfigError(f"The grid has no value for {name}.")
        for value, times in Counter(values).items():
            if times > 1:
                raise ConfigError(f"{name} is {value!r} {times} times. Give each value once.")
            if re.search("[\0\ud800-\udfff]", value) or len(value.encode()) > MAX_VALUE_BYTES:
                raise ConfigError(f"A value of {name} is not UTF-8 text of up to 4 kB.")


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
    configured = project.config.models
    by_lower = {name.lower(): name for name in configured}
    names = [name.strip() for word in given for name in word.split(",") if name.strip()]
    if given and not names:
        raise ConfigError("--models needs at least one name.")
    names = names or list(configured) or [DEFAULT_MODEL]
    if len(names) > MAX_MODELS:
        raise ConfigError(f"One launch takes {MAX_MODELS} models at most, not {len(names)}.")
    for name, times in Counter(names).items():
        if times > 1:
            raise ConfigError(f"The model {name} is named {times} times. Name each model once.")
        if not name.isprintable() or len(name.encode()) > MAX_MODEL_BYTES:
            raise ConfigError(f"A model's name is up to {MAX_MODEL_BYTES} bytes of printable text.")
        if name not in configured and name.lower() in by_lower:
            raise ConfigError(
                f"{project.config_file} has [models.{by_lower[name.lower()]}], which would not "
                f"apply to {name}. Use the same letter case."
            )
    return names
