"""Checks the file that `requirements` names, before a pod is paid to find fault with it."""

import contextlib
import posixpath
import re
import tomllib
from collections.abc import Callable
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from launcher.base.errors import ConfigError
from launcher.base.tables import at
from launcher.image.shell_steps import read_toml
from launcher.image.wheels import pinned_wheels

PROJECT_FILES = ("pyproject.toml", "uv.lock")  # as in the agent's installer
_FOR_OTHER_TOOLS = {
    "environment.yml": "conda env update -f environment.yml",
    "environment.yaml": "conda env update -f environment.yaml",
    "poetry.lock": "poetry install",
    "pdm.lock": "pdm sync",
    "pipfile": "pipenv install --system",
    "pipfile.lock": "pipenv install --system",
}


def check_requirements(root: Path, requirements: str, is_sent: Callable[[str], bool]) -> None:
    folder, name = posixpath.split(requirements)
    if command := _FOR_OTHER_TOOLS.get(name.lower()):
        raise ConfigError(
            f"`requirements` takes a file for pip, pyproject.toml or uv.lock, and not {name}. "
            f"Put `{command}` in `setup`."
        )
    _require_our_uv(root / folder if name in PROJECT_FILES else root)
    beside = [posixpath.join(folder, "pyproject.toml")] if name == "uv.lock" else []
    for path in (requirements, *beside):
        if not (root / path).is_file():
            raise ConfigError(
                f"`requirements` needs {path}, which is no file in {root}. It names one file. "
                "A command goes in `setup`."
            )
        if not is_sent(path):
            raise ConfigError(
                f"`requirements` needs {path}, which no pod gets. Check its letter case, or if it "
                f'is ignored, add "!{path}" to `exclude`.'
            )
        if posixpath.basename(path) in PROJECT_FILES:
            try:
                tomllib.loads((root / path).read_text("utf-8-sig"))
            except (tomllib.TOMLDecodeError, UnicodeError) as error:
                raise ConfigError(f"{path} is not valid UTF-8 TOML: {error}.") from None


def _require_our_uv(folder: Path) -> None:
    ours = next(wheel.version for wheel in pinned_wheels() if wheel.package == "uv")
    for file in (folder / "uv.toml", folder / "pyproject.toml"):
        wanted = _required_version(file)
        with contextlib.suppress(InvalidSpecifier):
            if wanted and ours not in SpecifierSet(wanted):
                raise ConfigError(
                    f"{file} asks for uv {wanted}, and `requirements` are installed with {ours}. "
                    "Widen its required-version, or install with your own uv in `setup`."
                )


def _required_version(file: Path) -> str:
    """As a specifier, or "" if the file names none."""
    keys = () if file.name == "uv.toml" else ("tool", "uv")
    written = at(read_toml(file), *keys, "required-version")
    return re.sub(r"^(?=\d)", "==", written.strip()) if isinstance(written, str) else ""
