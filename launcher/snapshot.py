"""Picks the files of a project that travel to the pod as its code."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from agent.store.directory import STAGING
from agent.store.scan import Source, leaves_tree, scan
from launcher.console import size, warn
from launcher.errors import ConfigError
from launcher.local_inputs import is_private
from launcher.project import STATE_DIRECTORY, Project

RESULTS_DIRECTORY = "mayfly-results"
MAX_BYTES = 1_000_000_000
MAX_FILES = 50_000

_NEVER = frozenset({"__pycache__", STATE_DIRECTORY, RESULTS_DIRECTORY})
_MARKS_OF_WHAT_IS_NOT_CODE = ("pyvenv.cfg", "conda-meta", STAGING)


def snapshot(project: Project, inputs: Collection[str]) -> list[Source]:
    """`inputs` are paths within the project that travel by another way."""
    ignores = Ignores(project.root, project.config.exclude)

    is_home = project.root == Path.home().resolve()

    def skip(path: str, item: os.DirEntry[str]) -> bool:
        is_folder = item.is_dir(follow_symlinks=False)
        return (
            item.name in _NEVER
            or path in inputs
            or (item.is_symlink() and any(place.startswith(f"{path}/") for place in inputs))
            or (is_home and path.startswith("."))
            or is_private(project, item)
            or ignores.match(path, is_folder)
            or (is_folder and any(Path(item, mark).exists() for mark in _MARKS_OF_WHAT_IS_NOT_CODE))
        )

    sources, sizes = [], Counter[str]()
    total_bytes = 0
    for source in scan(str(project.root), skip=skip, follow=lambda _: False):
        entry = source.entry
        if entry.kind == "link" and leaves_tree(os.path.dirname(entry.path), entry.link):
            warn(
                f"{entry.path} links to {entry.link}, outside the project, so it will dangle in a "
                "pod. List it under [inputs] data to send what it points to."
            )
        sources.append(source)
        sizes[entry.path.partition("/")[0]] += entry.size
        total_bytes += entry.size
        if total_bytes > MAX_BYTES or len(sources) > MAX_FILES:
            largest = ", ".join(f"{name} ({size(n)})" for name, n in sizes.most_common(3))
            raise ConfigError(
                f"{project.root} holds more than {size(MAX_BYTES)} or {MAX_FILES:,} files of code. "
                f"Largest so far: {largest}. List data under [inputs] data, and what the pod does "
                "not need in .gitignore or `exclude`."
            )
    return sources


class Ignores:
    """The `exclude` list, then every .gitignore from a file's folder up to the repository's."""

    def __init__(self, root: Path, exclude: Sequence[str]) -> None:
        self._root = root
        self._exclude = _patterns(exclude, "exclude")
        self._by_folder: dict[Path, GitIgnoreSpec] = {}
        self._top = next((f for f in (root, *root.parents) if (f / ".git").exists()), root)
        if self._top != root and self._ignored_by_git(root, True):
            self._top = root  # the repository around it is somebody else's

    def match(self, path: str, is_folder: bool) -> bool:
        excluded = self._exclude.check_file(path + "/" * is_folder).include
        return self._ignored_by_git(self._root / path, is_folder) if excluded is None else excluded

    def _ignored_by_git(self, file: Path, is_folder: bool) -> bool:
        for folder in file.parents:
            relative = file.relative_to(folder).as_posix() + "/" * is_folder
            if (ignored := self._rules(folder).check_file(relative).include) is not None:
                return ignored
            if folder == self._top:
                break
        return False

    def _global(self, folder: Path) -> list[Path]:
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return [config / "git/ignore"] if folder == self._top else []

    def _rules(self, folder: Path) -> GitIgnoreSpec:
        if folder not in self._by_folder:
            files = [
                f
                for f in (
                    *self._global(folder),
                    folder / ".git/info/exclude",
                    folder / ".gitignore",
                )
                if f.is_file()
            ]
            text = "\n".join(f.read_text("utf-8-sig", errors="replace") for f in files)
            if "\0" in text:
                raise ConfigError(f"{files[-1]} is not UTF-8 text. Save it again as UTF-8.")
            self._by_folder[folder] = _patterns(text.splitlines(), f"{folder}/.gitignore")
        return self._by_folder[folder]


def _patterns(lines: Sequence[str], source: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise ConfigError(f"{source}: {error}. Correct or remove that pattern.") from None
