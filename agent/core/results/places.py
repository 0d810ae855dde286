"""The places where a job's results lie, and the paths that their files get in a fetch."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

OUTPUT = "output"
CHECKPOINTS = "checkpoints"
PROJECT = "project"
PATHS = "paths"  # [outputs] paths
SHARED = "shared"  # other runs of the pod write there too, so nothing is restored to it

DECLARED = (OUTPUT, CHECKPOINTS)
FOUND = (PROJECT, PATHS, SHARED)
CLASH_FOLDER = "project"

_PRIVATE_NAMES = (".git", ".ssh", ".aws", ".runpod", ".netrc", ".git-credentials")


class Place(NamedTuple):
    name: str  # the scope, followed by the label if it is one of [outputs] paths
    root: Path  # a folder, or one file
    restores: bool = True

    @property
    def scope(self) -> str:
        return scope_of(self.name)

    def local(self, path: str) -> Path:
        """Returns where a file of this place is on the disk."""
        return self.root / path[len(self.name) + 1 :]


def scope_of(path: str) -> str:
    return path.partition("/")[0]


def inner(path: str) -> str:
    """Returns the path without its scope."""
    return path.partition("/")[2]


def is_found(path: str) -> bool:
    return scope_of(path) in FOUND


def shown(path: str) -> str:
    """Returns the path as messages show it: out/ckpt.pt, or {output}/score.txt."""
    return inner(path) if is_found(path) else f"{{{scope_of(path)}}}/{inner(path)}"


def label_of(configured: str) -> str:
    """Returns where a fetch puts one of [outputs] paths: /tmp/run at tmp/run, ~/run at run."""
    return re.sub(r"^(~?/+|\.\./)+", "", posixpath.normpath(configured))


def is_private_name(name: str) -> bool:
    """Such files often hold keys, so they are sent neither to a pod nor back from one."""
    return name.lower().startswith(".env") or name.lower() in _PRIVATE_NAMES


def parents(path: str) -> Iterator[str]:
    """Yields the folders above a path, the nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def fetched_paths(is_folder: Mapping[str, bool]) -> dict[str, str]:
    """Maps each path outside {checkpoints} to its path in the fetched folder.

    On a clash, {output} or else the earlier scope keeps the name, and the other file goes under
    project/.
    """
    taken: dict[str, bool] = {}
    result = {}

    def is_free(wanted: str, as_folder: bool) -> bool:
        fits = wanted not in taken or (as_folder and taken[wanted])
        return fits and all(taken.get(parent, True) for parent in parents(wanted))

    for scope in (OUTPUT, *FOUND):
        for path in sorted(path for path in is_folder if path.startswith(f"{scope}/")):
            wanted = inner(path)
            while not is_free(wanted, is_folder[path]):
                folder = CLASH_FOLDER
                while not taken.get(folder, True):  # a file has that name
                    folder += "_"
                wanted = f"{folder}/{wanted}"
            result[path], taken[wanted] = wanted, is_folder[path]
            taken.update(dict.fromkeys(parents(wanted), True))
    return result
