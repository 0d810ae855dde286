"""Keeps a fetch into the user's project from replacing a file of theirs."""

import contextlib
import os
import stat
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from agent.core.results.places import CLASH_FOLDER, parents
from agent.core.transfer.local_files import has_bytes_of
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from agent.core.transfer.scan import signature_of
from launcher.base import local_state
from launcher.base.reporter import Reporter
from launcher.files.snapshot import RESULTS_DIRECTORY

MAX_NAMED = 10


class OwnFiles:
    """Tells the user's files in the target of a fetch from those that a fetch put there."""

    def __init__(self, project: Path, target: Path, run_id: str, reporter: Reporter) -> None:
        self._project, self._target, self._reporter = project, target, reporter
        # A file that was fetched into the project's root counts as the user's for any other run.
        self._is_results_folder = project in target.parents
        self._fetched = local_state.hash_cache("fetched", target, self._is_results_folder or run_id)

    def spared(self, entries: Sequence[Entry], found: Collection[str]) -> list[Entry]:
        """Returns the entries, with those that would replace a user's file moved to project/.

        Only the paths in `found`, which the job wrote outside {output}, are ever moved.
        """
        taken = {entry.path for entry in entries}
        result, moved = [], []
        for entry in entries:
            path = entry.path
            if path in found and self._is_in_the_way(entry, path):
                path = f"{CLASH_FOLDER}/{entry.path}"
                while (path in taken and entry.kind != "dir") or self._is_in_the_way(entry, path):
                    path = path.replace("/", "_/", 1)
                if entry.kind != "dir":
                    moved.append((entry.path, path))
            result.append(replace(entry, path=path))
        for own, theirs in moved[:MAX_NAMED]:
            self._reporter.warn(
                f"Your own {own} differs and stays as it is. The run's is {theirs}."
            )
        if len(moved) > MAX_NAMED:
            self._reporter.warn(f"So do {len(moved) - MAX_NAMED:,} more of your files.")
        return result

    def note_fetched(self, entries: Sequence[Entry]) -> None:
        """Remembers these files, so that a later fetch may replace them if they are unedited."""
        for local in filter(self._is_in_project, (self._target / e.path for e in entries)):
            with contextlib.suppress(OSError):
                self._fetched.note_written(str(local), signature_of(local.lstat()), "fetched")
        self._fetched.save()

    def _is_in_project(self, local: Path) -> bool:
        is_results = local.is_relative_to(self._project / RESULTS_DIRECTORY)
        return local.is_relative_to(self._project) and not is_results

    def _is_in_the_way(self, entry: Entry, path: str) -> bool:
        local = self._target / path
        if not self._is_in_project(local):
            return False
        above = (self._target / parent for parent in parents(path))
        if any(each.is_symlink() or each.is_file() for each in above):
            return True
        if not os.path.lexists(local):
            return False
        info = local.lstat()
        if entry.kind == "dir":
            return not stat.S_ISDIR(info.st_mode)
        if entry.kind == "link":
            is_ours = self._is_results_folder or (
                local.is_symlink() and os.readlink(local) == entry.link
            )
            return not (local.is_symlink() and is_ours)
        if not stat.S_ISREG(info.st_mode):
            return True
        if self._fetched.get(str(local), signature_of(info)):
            return False
        return info.st_size != entry.size or not has_bytes_of(str(local), entry, Progress())
