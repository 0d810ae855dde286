"""Finds a Python project's training script, and how its packages are installed."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from launcher.base.tables import at
from launcher.files.ignores import Ignores
from launcher.files.snapshot import RESULTS_DIRECTORY
from launcher.init import guess
from launcher.init.guess import FileReader, Guess, shell_word
from launcher.init.trainers import resuming_of

MAX_DEPTH = 3
MAX_SCRIPTS = 500

_NOT_THE_JOB = {"tests", "test", "docs", "build", "node_modules", "target", RESULTS_DIRECTORY}
_LIKELY_NAMES = ("train", r"train[_-].*|.*[_-]train|(fine_?tune|pretrain).*", "main|run|.*train.*")
_REQUIREMENTS = ("requirements.txt", "requirements/base.txt", "requirements/requirements.txt")
_TORCH = r"(?:torch(?:vision|audio)?|(?:pytorch[_-])?lightning)"
_FLAGS = {
    "{output}": r"out(?:put)?(?:[-_]?(?:dir|folder))?|(?:save|results?)[-_]?dir",
    "{checkpoints}": r"(?:checkpoints?|ckpt)[-_]?dir|checkpoints",
}


def guess_python(root: Path, read: FileReader) -> Guess | None:
    scripts = sorted(_scripts(root), key=lambda path: (len(path.parts), path))[:MAX_SCRIPTS]
    sources = {path: read.text(root / path) for path in scripts}
    pyproject = read.toml(root / "pyproject.toml")
    requirements = next((name for name in _REQUIREMENTS if (root / name).is_file()), None)
    if not (sources or pyproject or requirements):
        return None

    uses_uv = (root / "uv.lock").is_file()
    listed = str(at(pyproject, "project", "dependencies") or "").replace("'", "\n")
    listed += "\n" + (read.text(root / requirements) if requirements else "")
    lists_torch = bool(re.search(rf"(?im)^\s*{_TORCH}(?![\w-])", listed))
    uses_torch = lists_torch or any(
        re.search(rf"(?m)^\s*(?:import (?:[\w. ]+, *)*|from ){_TORCH}\b", text)
        for text in sources.values()
    )
    script = min(sources, key=lambda path: _unlikeliness(path, sources[path]), default=None)
    invocation = _invocation(root, script or Path("train.py"))
    found = Guess(
        kind="a Python project that uses PyTorch" if uses_torch else "a Python project",
        command=invocation,
        script=str(script or ""),
        base=_image(_python_version(root, pyproject, read), uses_torch, uses_uv),
        requirements="uv.lock" if uses_uv else requirements or _as_requirements(pyproject),
    )
    if not found.requirements and (root / "setup.py").is_file():
        found.setup = "pip install ."
    if uses_torch and not (lists_torch or uses_uv or found.base == guess.TORCH_IMAGE):
        found.to_do.append(f"{found.base} has no PyTorch. Add it to the requirements.")
    if script is None:
        found.to_do.append("No script was found. Set `command`.")
        return found
    if "LightningCLI(" in sources[script] and "run=False" not in sources[script]:
        found.command += " fit"
    for placeholder, names in _FLAGS.items():
        if flag := re.search(rf"""["'](--(?:{names}))["']""", sources[script]):
            found.command += f" {flag[1]} {placeholder}"
    found.resume_args, to_do = resuming_of(sources[script])
    found.to_do += [to_do] if to_do else []
    if not (found.requirements or found.setup) and (root / "environment.yml").is_file():
        found.to_do.append("environment.yml is not installed for you. Set `setup`.")
    return found


def _scripts(root: Path) -> Iterator[Path]:
    ignores = Ignores(root, [])

    def is_sent(path: Path, is_folder: bool) -> bool:
        is_plain = path.name.isprintable() and not path.name.startswith(".")
        return is_plain and not ignores.match(path.as_posix(), is_folder)

    for folder, folders, files in os.walk(root):
        here = Path(folder).relative_to(root)
        if here.parts and ("pyvenv.cfg" in files or "conda-meta" in folders):
            folders.clear()
            continue
        deeper = folders if len(here.parts) < MAX_DEPTH else []
        folders[:] = [f for f in deeper if f not in _NOT_THE_JOB and is_sent(here / f, True)]
        for name in files:
            is_tooling = re.match(r"(setup|conftest|noxfile|__init__)\.|test_", name)
            if name.endswith(".py") and not is_tooling and is_sent(here / name, False):
                yield here / name


def _unlikeliness(path: Path, source: str) -> tuple[int, bool]:
    ranks = (n for n, names in enumerate(_LIKELY_NAMES) if re.fullmatch(names, path.stem.lower()))
    rank, is_program = next(ranks, len(_LIKELY_NAMES)), "__main__" in source
    is_library = len(path.parts) > 1 and not is_program
    return (rank + 2 if is_library else rank), not is_program


def _invocation(root: Path, script: Path) -> str:
    """A package's module is run as one, or its imports would not resolve."""
    parts = script.with_suffix("").parts
    if len(parts) == 1 or not (root / script.parent / "__init__.py").is_file():
        return f"python {shell_word(script.as_posix())}"
    is_src_layout = parts[0] == "src" and not (root / "src/__init__.py").is_file()
    module = parts[1:] if is_src_layout else parts
    if not all(part.isidentifier() for part in module):
        return f"python {shell_word(script.as_posix())}"
    command = f"python -m {'.'.join(module)}"
    return f"env PYTHONPATH=src {command}" if is_src_layout else command


def _as_requirements(pyproject: object) -> str | None:
    """It may hold only the settings of tools."""
    needs_any = at(pyproject, "build-system") or at(pyproject, "project", "dependencies")
    return "pyproject.toml" if needs_any else None


def _python_version(root: Path, pyproject: object, read: FileReader) -> range:
    """The versions of 3.x that suit both the project and the agent."""
    if pinned := re.match(r"\s*3\.(\d+)", read.text(root / ".python-version")):
        return range(max(9, int(pinned[1])), max(9, int(pinned[1])) + 1)
    wanted = str(at(pyproject, "project", "requires-python"))
    least, beyond = 9, 100
    for operator, minor, patch in re.findall(r"([<>=~]=?)\s*3\.(\d+)(\.)?", wanted):
        if not operator.startswith("<"):
            least = max(least, int(minor))
        if operator in ("<", "<=", "==") or (operator == "~=" and patch):
            beyond = min(beyond, int(minor) if operator == "<" else int(minor) + 1)
    return range(least, max(beyond, least + 1))


def _image(versions: range, uses_torch: bool, uses_uv: bool) -> str:
    if uses_torch and not uses_uv and guess.TORCH_IMAGE_PYTHON in versions:
        return guess.TORCH_IMAGE
    nearest = min(versions, key=lambda version: abs(version - guess.PYTHON_VERSION))
    # torch.compile needs a compiler, which a slim image lacks.
    return f"python:3.{nearest}" if uses_torch else f"python:3.{nearest}-slim"
