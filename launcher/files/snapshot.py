"""Picks the files of a project that travel to the pod as its code."""

import os
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from agent.core.store.directory import STAGING
from agent.core.transfer.scan import Source, leaves_tree, scan
from launcher.base.errors import ConfigError
from launcher.base.text import size
from launcher.files.ignores import Ignores
from launcher.files.local_inputs import is_private
from launcher.project.project import STATE_DIRECTORY, Project

RESULTS_DIRECTORY = "mayfly-results"
MAX_BYTES = 1_000_000_000
MAX_FILES = 50_000

_NEVER = frozenset({"__pycache__", STATE_DIRECTORY, RESULTS_DIRECTORY})
_MARKS_OF_WHAT_IS_NOT_CODE = ("pyvenv.cfg", "conda-meta", STAGING)


def snapshot(
    project: Project, inputs: Collection[str], left_out: list[str] | None = None
) -> list[Source]:
    """Lists the code, without the paths in `inputs`, which are sent separately.

    Ignored and private paths are appended to `left_out`.
    """
    ignores = Ignores(project.root, project.config.exclude)

    is_home = project.root == Path.home().resolve()

    def skip(path: str, item: os.DirEntry[str]) -> bool:
        is_folder = item.is_dir(follow_symlinks=False)
        if (
            item.name in _NEVER
            or path in inputs
            or (item.is_symlink() and any(place.startswith(f"{path}/") for place in inputs))
            or (is_home and path.startswith("."))
            or (
                is_folder
                and any(os.path.exists(Path(item, mark)) for mark in _MARKS_OF_WHAT_IS_NOT_CODE)
            )
        ):
            return True
        is_left_out = is_private(project, item) or ignores.match(path, is_folder)
        if is_left_out and left_out is not None:
            left_out.append(path)
        return is_left_out

    sources, sizes = [], Counter[str]()
    total_bytes = 0
    for source in scan(str(project.root), skip=skip, follow=lambda _: False):
        entry = source.entry
        if entry.kind == "link" and leaves_tree(os.path.dirname(entry.path), entry.link):
            project.reporter.warn(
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
