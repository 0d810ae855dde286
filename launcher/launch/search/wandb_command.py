"""The `program` and `command` of a Weights & Biases sweep file, as a run's command."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from string import Template
from typing import Any

from agent.core.placeholders import BRACED
from launcher.launch.parameters import MODEL, Point
from launcher.launch.search.wandb_spaces import parameters_of
from launcher.launch.search.yaml_document import Section
from launcher.project.project import Project
from launcher.project.schema import Config

_DEFAULT = ("${env}", "${interpreter}", "${program}", "${args}")
# Ubuntu has no `python`, and every image with that also has `python3`.
_PROGRAMS = {"${env}": "/usr/bin/env", "${interpreter}": "python3"}
# The words that a macro makes of one parameter.
_SPELLINGS = {
    "${args}": ["--$name=$value"],
    "${args_no_boolean_flags}": ["--$name=$value"],
    "${args_no_equals}": ["--$name", "$value"],
    "${args_no_hyphens}": ["$name=$value"],
    "${args_append_hydra}": ["+$name=$value"],
    "${args_override_hydra}": ["++$name=$value"],
}
_ARGUMENTS = (*_SPELLINGS, "${args_json}")
# Any other ${...} is text, such as Hydra's interpolations.
_MACRO = re.compile(r"\$\{(args(_\w+)?|program|interpreter)\}")
_VARIABLE = re.compile(r"\$\{envvar:(\w+)\}")
_READS_CONFIG = re.compile(r"\b(wandb|run)\.config\b")
_READS_ARGUMENTS = re.compile(r"argv|[aA]rg\w*[pP]arse|\b(hydra|click|typer|fire|tyro|absl)\b|CLI")


class SweepCommand:
    """A list of words, which no shell reads. Values stay placeholders until the pod fills them."""

    def __init__(self, sweep: Section, points: Sequence[Point]) -> None:
        self._sweep, self._program = sweep, str(sweep.get("program") or "").strip()
        self._paths = {".".join(path): path for path, _ in parameters_of(sweep)}
        self._values = {(n, str(value)): value for point in points for n, value in point.items()}
        words = sweep.get("command") or _DEFAULT
        if not isinstance(words, list | tuple) or any(isinstance(w, list | dict) for w in words):
            raise sweep.fault("command", "must be a list, with one word in each item.")
        self._words = [self._resolved(str(word)) for word in words]

    @property
    def passes_parameters(self) -> bool:
        return any(word in _ARGUMENTS for word in self._words)

    def of_run(self, model: str, params: Mapping[str, str], settings: Config) -> list[str]:
        """A parameter of --grid is passed like the file's own, unless the command places it."""
        placed = {name for word in self._words for name in BRACED.findall(word)} - {*self._paths}
        texts = ({MODEL: model} if MODEL in self._paths else {}) | dict(params)
        values = {
            name: self._values.get((name, text), _from_json(text))
            for name, text in texts.items()
            if name not in placed
        }
        return [each for word in self._words for each in self._expanded(word, values, settings)]

    def warn_of_program(self, project: Project) -> None:
        file, where = project.root / self._program, self._sweep.where("program")
        if not (self._program.endswith(".py") and self._program in self._words):
            return
        if not file.is_file():
            project.reporter.warn(
                f"{where} is {self._program}, which is not in {project.root}, where the command "
                "runs. Give its path from there."
            )
        elif _READS_CONFIG.search(text := file.read_text(errors="replace")) and not (
            self.passes_parameters and _READS_ARGUMENTS.search(text)
        ):
            project.reporter.warn(
                f"{self._program} seems to take its parameters from wandb.config, which only W&B's "
                "agent fills. Every run would then use the defaults. Let it read its arguments."
            )

    def _resolved(self, word: str) -> str:
        if word == "${program}":
            if not self._program:
                raise self._sweep.fault("program", "is missing, and `command` has ${program}.")
            return self._program
        if word in _PROGRAMS or word in _ARGUMENTS or not (macro := _MACRO.search(word)):
            return _PROGRAMS.get(word, word)
        if macro[0] != word:
            raise self._sweep.fault("command", f"has {macro[0]} in a word. Make it its own item.")
        raise self._sweep.fault(
            "command", f"has {word}, which is not supported. Use one of: {', '.join(_ARGUMENTS)}."
        )

    def _expanded(self, word: str, values: Point, settings: Config) -> list[str]:
        if word == "${args_json}":
            return [self._as_json(values)]
        if word not in _SPELLINGS:
            return [_VARIABLE.sub(lambda found: self._variable(found[1], settings), word)]
        words = []
        for name, value in values.items():
            spelling = _SPELLINGS[word]
            if word == "${args_no_boolean_flags}" and isinstance(value, bool):
                spelling = ["--$name"] if value else []
            words += [Template(s).substitute(name=name, value=f"{{{name}}}") for s in spelling]
        return words

    def _as_json(self, values: Point) -> str:
        nested: dict[str, Any] = {}
        for name, value in values.items():
            *parents, last = self._paths.get(name, (name,))
            inner = nested
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[last] = value
        # A value's own braces must not be taken for a placeholder.
        return BRACED.sub(r"\\u007b\1}", json.dumps(nested, default=str))

    def _variable(self, name: str, settings: Config) -> str:
        """This machine's variables are not the pod's, and one of them may be a key."""
        if name in settings.secrets:
            return f"{{secret:{name}}}"
        if name not in settings.env:
            raise self._sweep.fault(
                "command",
                f"has ${{envvar:{name}}}. Set {name} under [env], or list it in `secrets`.",
            )
        return settings.env[name]


def _from_json(text: str) -> object:
    """The number or the boolean that a value of --grid spells, or else its text."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
