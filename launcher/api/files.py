"""The files in the store: upload, download, ls and rm."""

import contextlib
import posixpath
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from agent.core import layout
from agent.core.clock import SYSTEM_CLOCK
from agent.core.errors import MayflyError
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from launcher.api.client import Client
from launcher.base import local_state
from launcher.base.errors import ConfigError
from launcher.files.folder_index import UploadOptions, upload_by_folder
from launcher.files.holds import holding
from launcher.files.stored_tree import clean_prefix, moved, stored_tree
from launcher.files.upkeep import tidying

if TYPE_CHECKING:
    from launcher.api.names import Names
    from launcher.runs.rm import Removal
    from launcher.runs.rm_sizes import Usage

_FOLDERS_OF_A_VOLUME = (layout.MODELS, layout.LOGS, layout.CHECKPOINTS)


class FileClient(Client):
    """Each method imports what only it needs, as start-up is much of a small transfer's time."""

    def upload(
        self,
        source: str | Path | None = None,
        destination: str | None = None,
        *,
        binaries: bool = True,
        data: bool = True,
        force: bool = False,
        plain: bool = False,
        dry_run: bool = False,
        check: bool = True,
    ) -> Progress:
        """Puts a file or a folder in the store, sending only what has changed.

        Without `source` it sends the project's [inputs]: its `binaries`, its `data` or both. A file
        that fails does not stop the others. It raises at the end, or with `check=False` is only
        listed in the result's `failed`.
        """
        from launcher.files.upload import sources_of_inputs, sources_of_path

        project = self.project
        if source is None:
            if destination is not None:
                raise ConfigError("A destination needs a source. [inputs] have their own places.")
            sources, missing = sources_of_inputs(project, binaries, data, plain)
        elif source and Path(source).exists():
            sources, missing = sources_of_path(project, Path(source), destination, plain), {}
        else:
            raise ConfigError(f"There is no file or folder {str(source)!r} to upload.")

        store, progress = project.store, Progress()
        with contextlib.ExitStack() as stack:
            if not dry_run:
                project.prepare_store()
                paths = _tops(each.entry.path for each in sources)
                stack.enter_context(holding(store, SYSTEM_CLOCK, self.reporter, paths))
                folders = () if source else _FOLDERS_OF_A_VOLUME
                stack.enter_context(tidying(store, self.reporter, folders))
            self.reporter.say(f"{'Comparing with' if dry_run else 'Uploading to'} {store.name}")
            stack.enter_context(self.reporter.transferring("Uploading", progress))
            origin = Path(source).resolve() if source else project.root
            upload_by_folder(store, sources, progress, UploadOptions(force, dry_run), origin)
        progress.failed |= missing
        if check:
            progress.raise_if_failed()
        return progress

    def download(
        self, prefix: str, directory: str | Path | None = None, *, check: bool = True
    ) -> Progress:
        """Gets a folder's contents, or one file, from the store. `check` is as for `upload`.

        `directory` is by default the folder's name, and for a file the current directory.
        """
        from agent.core.transfer.pull import Pull

        store, prefix = self.project.store, clean_prefix(prefix)
        entries = stored_tree(store, prefix, self.reporter, with_outputs=True)
        if not entries:
            raise ConfigError(f"Nothing is under {prefix!r} in {store.name}. See `launcher ls`.")
        name = posixpath.basename(prefix)
        is_file = entries[0].path == prefix and entries[0].kind != "dir"
        directory = Path(directory or ("." if is_file else name))
        directory.mkdir(parents=True, exist_ok=True)
        with self.reporter.transferring("Downloading", progress := Progress()):
            pull = Pull(store, directory, progress, local_state.hash_cache(directory.resolve()))
            pull.run(moved(entries, prefix, name if is_file else ""))
        if check:
            progress.raise_if_failed()
        return progress

    def ls(self, prefix: str = "") -> list[Entry]:
        """The files, links and folders under a prefix. A prefix with nothing under it raises."""
        store, prefix = self.project.store, clean_prefix(prefix)
        entries = stored_tree(store, prefix, self.reporter)
        if prefix and not entries:
            raise MayflyError(f"Nothing is under {prefix!r} in {store.name}.")
        return entries

    def internal_bytes(self) -> int:
        """The space that packs, code and earlier inputs take. `ls` does not list these."""
        return sum(item.size for item in self.project.store.walk(layout.INTERNAL))

    def usage(self, by: str = "run", *, recount: bool = False) -> list["Usage"]:
        """The space that each run, group or project takes, the largest first.

        The sizes of finished runs are cached. `recount` also sees what other tools have changed.
        """
        from launcher.runs.rm_sizes import usage

        return usage(self.fleet, by, recount)

    def plan_rm(
        self,
        *names: "Names",
        unused: bool = False,
        force: bool = False,
        older_than_s: float | None = None,
        keep_best: int | None = None,
        checkpoints_only: bool = False,
    ) -> "Removal":
        """Works out what `rm` would delete. Nothing goes until the result's `carry_out()`."""
        from launcher.runs.rm import plan_removal
        from launcher.runs.rm_request import Narrowing

        narrowing = Narrowing(older_than_s, keep_best, checkpoints_only)
        return plan_removal(self.fleet, _words(names), unused, force, narrowing)

    def rm(
        self,
        *names: "Names",
        unused: bool = False,
        force: bool = False,
        older_than_s: float | None = None,
        keep_best: int | None = None,
        checkpoints_only: bool = False,
        on_plan: Callable[["Removal"], None] | None = None,
    ) -> list[Entry]:
        """Deletes paths, runs and groups for good, without asking, and returns the files.

        `unused` also deletes the packs, old inputs and uploads that nothing needs. If a live run
        uses a path, this raises and deletes nothing. Unless `force` is given, it also does so
        when a run's record or its provider cannot be read. `on_plan` is called before any goes.
        """
        from launcher.runs.rm import remove_at_once
        from launcher.runs.rm_request import Narrowing

        narrowing = Narrowing(older_than_s, keep_best, checkpoints_only)
        return remove_at_once(self.fleet, _words(names), unused, force, narrowing, on_plan).files


def _words(names: Sequence["Names"]) -> list[str]:
    from launcher.api.names import flattened, word_for

    words = [word_for(name) for name in flattened(names)]
    if names and not words:  # with `older_than_s`, no name would mean every run
        raise ConfigError("The list of what to delete is empty.")
    return words


def _tops(paths: Iterable[str]) -> list[str]:
    """The paths whose folders are not among them."""
    every = set(paths)
    return sorted(path for path in every if posixpath.dirname(path) not in every)
