"""What a look at a project suggests for its launcher.toml."""

import shlex
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from launcher.base.reporter import Reporter

PYTHON_VERSION = 12  # of 3.x, unless the project wants another
PLAIN_IMAGE = f"python:3.{PYTHON_VERSION}-slim"
# CUDA 12.8 is the first that Blackwell cards run, and most hosts have a driver for it.
TORCH_IMAGE, TORCH_IMAGE_PYTHON = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404", 12
MAX_READ_CHARACTERS = 1_000_000


@dataclass
class Guess:
    kind: str  # the kind of project in words, such as "a Cargo package"
    command: str
    base: str = PLAIN_IMAGE
    script: str = ""  # the one that was found, if any
    requirements: str | None = None
    setup: str | None = None
    resume_args: str | None = None
    models: dict[str, str] = field(default_factory=dict)  # each one's command
    other_models: dict[str, str] = field(default_factory=dict)  # offered in comments
    binaries: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    to_do: list[str] = field(default_factory=list)  # what only the user can settle


def shell_word(path: str) -> str:
    """Quotes a path for the shell, so that it is taken neither for a flag nor a {placeholder}."""
    return shlex.quote(f"./{path}" if path.startswith("-") else path).replace("{", "{''")


class FileReader:
    """A file that cannot be read only makes the guess poorer, so it is skipped with a warning."""

    def __init__(self, reporter: Reporter) -> None:
        self._warn = reporter.warn

    def text(self, file: Path) -> str:
        if not file.is_file():
            return ""
        try:
            with file.open(encoding="utf-8-sig", errors="replace") as opened:
                return opened.read(MAX_READ_CHARACTERS)
        except OSError as error:
            self._warn(f"{file} is left out of the guess: {error.strerror}.")
            return ""

    def toml(self, file: Path) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(file))
        except tomllib.TOMLDecodeError as error:
            self._warn(
                f"{file} is left out of the guess, since it is not valid UTF-8 TOML: {error}."
            )
            return {}
