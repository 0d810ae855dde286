"""Brings a run's outputs, or its checkpoints, to this machine."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from agent.core.errors import MayflyError, MissingObjectError
from agent.core.results.download import pull_stored
from agent.core.results.inventory import Inventory
from agent.core.results.joining import joined_outputs, node_records, read_joined
from agent.core.results.manifests import read_inventory
from agent.core.results.places import CHECKPOINTS, inner, is_found, scope_of
from agent.core.transfer.manifest import Entry, read_entries
from agent.core.transfer.progress import Progress
from agent.core.transfer.scan import leaves_tree
from launcher.base import local_state
from launcher.base.git_ignored import ignore_folder_around
from launcher.base.parallel import in_parallel
from launcher.base.text import count, transfer_summary
from launcher.files.ignores import patterns
from launcher.files.own_files import OwnFiles
from launcher.files.snapshot import RESULTS_DIRECTORY
from launcher.runs.fleet import Fleet
from launcher.runs.keepers import refuse_if_queued
from launcher.runs.rm_marks import refuse_if_removed
from launcher.runs.run_warnings import report_warnings, wrote_nothing
from launcher.runs.status import RunStatus

READS_OF_A_LIVE_RUN = 3


class Fetched(msgspec.Struct, kw_only=True):
    """What `fetch --json` prints."""

    run_id: str
    directory: str
    files: list[str]
    complete: bool
    warnings: list[str] = []


class StoredFile(msgspec.Struct):
    path: str
    size: int


class Listed(msgspec.Struct):
    """What `fetch --list --json` prints."""

    run_id: str
    files: list[StoredFile]


class Wanted(NamedTuple):
    """Which of a run's files."""

    checkpoints: bool = False
    unproven: bool = False
    include: Sequence[str] = ()  # patterns as in .gitignore; with none, every file
    code: bool = False


class _Listing(NamedTuple):
    entries: list[Entry]
    found: Collection[str] = ()  # the paths among them that the job wrote outside {output}
    is_final: bool = True
    checkpoint_files: int = 0


def list_run(fleet: Fleet, run: RunStatus, wanted: Wanted) -> Listed:
    files = (entry for entry in _listing(fleet, run, wanted).entries if entry.kind == "file")
    return Listed(
        run.run_id, [StoredFile(*each) for each in sorted((e.path, e.size) for e in files)]
    )


def fetch_run(fleet: Fleet, run: RunStatus, directory: Path, wanted: Wanted) -> Fetched:
    """Download into `directory`, skipping what is there already. The run need not be over."""
    reporter, progress, earlier = fleet.reporter, Progress(), None
    are_outputs = not (wanted.checkpoints or wanted.code)
    report_warnings(reporter, [] if wanted.code else [run])
    if run.retried_as and not wanted.code:
        reporter.warn(f"A retry took this run's place. `launcher fetch {run.retried_as}` gets it.")
    with reporter.transferring("Fetching", progress):
        # The agent of a live run deletes what it has replaced, so a listing can go stale.
        for _ in range(READS_OF_A_LIVE_RUN):
            listing = _listing(fleet, run, wanted)
            if listing == earlier:
                break
            entries, earlier = _pull(fleet, run, listing, directory, progress), listing
            if not progress.damaged:
                break
    reporter.say(transfer_summary("Fetched", progress))
    progress.raise_if_failed()

    for entry in entries:
        if entry.link and leaves_tree(os.path.dirname(entry.path), entry.link):
            reporter.warn(f"{entry.path} is a link to {entry.link}, which was not saved.")
    if not (complete := not are_outputs or run.outputs_complete) and not run.outputs_removed:
        reporter.warn(
            f"These are the outputs as last synced, not all. See `launcher status {run.run_id}`."
        )
    files = [entry.path for entry in entries if entry.kind == "file"]
    if listing.checkpoint_files and not run.checkpoints_removed:
        reporter.say(
            f"{run.name} has {count(listing.checkpoint_files, 'file')} in {{checkpoints}}. Get "
            f"that with `launcher fetch --checkpoints {run.run_id}`."
        )
    elif not files and are_outputs and complete:
        reporter.warn(wrote_nothing([run.name]))
    return Fetched(
        run_id=run.run_id,
        directory=str(directory),
        files=files,
        complete=complete,
        warnings=run.warnings,
    )


def _listing(fleet: Fleet, run: RunStatus, wanted: Wanted) -> _Listing:
    if run.checkpoints_removed:
        refuse_if_removed(fleet.store, [run.run_id], [run.run_id] if wanted.checkpoints else [])
    if wanted.code:
        listing = _code(fleet, run)
    else:
        refuse_if_queued(run)
        unproven = wanted.unproven
        listing = _checkpoints(fleet, run, unproven) if wanted.checkpoints else _outputs(fleet, run)
    if not wanted.include:
        return listing
    rules = patterns([each.strip().removeprefix("./") for each in wanted.include], "--include")
    entries = [e for e in listing.entries if e.kind != "dir" and rules.match_file(e.path)]
    if not entries:
        raise MayflyError(
            f"No file of {run.run_id} matches {', '.join(wanted.include)}. "
            f"`launcher fetch --list {'--code ' * wanted.code}{run.run_id}` shows them."
        )
    return listing._replace(entries=entries, checkpoint_files=0)


def _code(fleet: Fleet, run: RunStatus) -> _Listing:
    spec = fleet.records(run.run_id).spec()
    if not (spec and spec.manifests):
        raise MayflyError(f"{run.run_id} ({run.status}) was given no code. {run.detail}".strip())
    try:
        entries = read_entries(fleet.store, spec.manifests[0])
    except MissingObjectError:
        raise MayflyError(f"The code of {run.run_id} is no longer in {fleet.store.name}.") from None
    # As with what a job wrote in the project, no file of the user's is replaced.
    return _Listing(entries, found={entry.path for entry in entries})


def _outputs(fleet: Fleet, run: RunStatus) -> _Listing:
    parts = [read_inventory(each) for each in node_records(fleet.records(run.run_id), run.nodes)]
    if not (stored := [part for part in parts if part]):
        raise MayflyError(f"{run.run_id} ({run.status}) has saved no outputs. {run.detail}".strip())
    in_checkpoints = {
        kept.entry.path
        for part in stored
        for kept in part.files
        if scope_of(kept.entry.path) == CHECKPOINTS and kept.entry.kind == "file"
    }
    entries = joined_outputs(parts)
    return _Listing(
        _left_by_rm(fleet, run, entries) if run.outputs_removed else entries,
        found={at for part in stored for at, e in part.outputs().items() if is_found(e.path)},
        is_final=all(part and part.outcome for part in parts),
        checkpoint_files=len(in_checkpoints),
    )


def _left_by_rm(fleet: Fleet, run: RunStatus, entries: list[Entry]) -> list[Entry]:
    keys = list({key for entry in entries for key in entry.keys})
    present = {found.key for found in in_parallel(fleet.store.stat, keys) if found}
    if not present:
        raise MayflyError(f"The outputs of {run.run_id} were removed with `launcher rm`.")
    return [entry for entry in entries if present.issuperset(entry.keys)]


def _checkpoints(fleet: Fleet, run: RunStatus, unproven: bool) -> _Listing:
    """The whole saves and the files beside them; with `unproven`, also all that may be torn."""
    inventory = read_joined(fleet.records(run.run_id), unproven) or Inventory()
    left = [entry for entry in inventory.as_left() if scope_of(entry.path) == CHECKPOINTS]
    whole = inventory.restorable(CHECKPOINTS, inventory.newest(CHECKPOINTS))
    entries = {entry.path: entry for entry in (*(left if unproven else ()), *whole)}
    has_more = any(e.kind == "file" and e.path not in entries for e in left)
    hint = "--unproven also gets what may be torn."
    if not any(entry.kind != "dir" for entry in entries.values()):
        if not has_more:
            hint = "`fetch` alone gets what it saved elsewhere." if inventory.can_resume else ""
        what = f"{run.run_id} ({run.status}) has saved no checkpoints."
        raise MayflyError(" ".join(filter(None, (what, hint, run.detail))))
    if has_more:
        fleet.reporter.say(hint)
    return _Listing([replace(entry, path=inner(path)) for path, entry in entries.items()])


def _pull(
    fleet: Fleet, run: RunStatus, listing: _Listing, directory: Path, progress: Progress
) -> list[Entry]:
    directory.mkdir(parents=True, exist_ok=True)
    ignore_folder_around(directory, RESULTS_DIRECTORY)
    target = directory.resolve()
    own_files = OwnFiles(fleet.project.root, target, run.run_id, fleet.reporter)
    entries = own_files.spared(listing.entries, listing.found)
    progress.failed.clear()
    progress.damaged.clear()
    may_be_newer = () if listing.is_final else {entry.path for entry in entries}
    pull_stored(
        fleet.store, entries, target, progress, local_state.hash_cache(target), may_be_newer
    )
    own_files.note_fetched(progress.moved)
    return entries
