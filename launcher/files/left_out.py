"""The files that stay on this machine, so that a job that misses one can be told why."""

import itertools
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from agent.core.results.places import is_private_name, parents
from launcher.base.reporter import Reporter

MAX_PATHS = 400
MAX_OF_A_FOLDER = 50


def list_left_out(
    root: Path, ignored: Sequence[str], commands: str, inputs: Collection[str]
) -> list[str]:
    """The paths that a job might miss. A folder with many files is listed as "FOLDER/" alone."""
    paths = []
    for path in sorted(ignored, key=lambda path: (path not in commands, path.count("/"))):
        if not (root / path).is_dir() or is_private_name(Path(path).name):
            paths.append(path)
        else:
            files = list(itertools.islice(_files_below(root, path), MAX_OF_A_FOLDER + 1))
            paths += files if 0 < len(files) <= MAX_OF_A_FOLDER else [f"{path}/"]
        if len(paths) >= MAX_PATHS:
            break
    sent = {place.rstrip("/") for place in inputs}
    paths = [path for path in paths if sent.isdisjoint((path.rstrip("/"), *parents(path)))]
    return [path for path in paths if path.isprintable() and path != ".git"]


def warn_of_left_out(left_out: Sequence[str], commands: str, reporter: Reporter) -> None:
    """Warns of left-out files that the commands name. It is no error: they may be outputs."""
    read = re.sub(r"(>|\btee( -a)?|--(out|save|log)[\w-]*[ =]|-o) *\S+", "", commands)
    for path in (path for path in left_out if path in read):
        if path[-1] != "/" and re.search(rf"(?<![\w./-])(\./)?{re.escape(path)}(?![\w./-])", read):
            fix = "Use `secrets`" if is_private_name(Path(path).name) else "Add it to [inputs] data"
            reporter.warn(f"The command names {path}, which is left out of the pod's copy. {fix}.")


def _files_below(root: Path, folder: str) -> Iterator[str]:
    for above, _, names in os.walk(root / folder):
        yield from (Path(above, name).relative_to(root).as_posix() for name in names)
