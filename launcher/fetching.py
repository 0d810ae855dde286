"""Brings a run's outputs, or its checkpoints, to this machine."""

import os
from pathlib import Path

import msgspec

from agent.errors import MayflyError
from agent.store.scan import leaves_tree
from agent.sync.joining import joined_checkpoints, joined_outputs
from agent.sync.outputs import Outputs, pull_outputs
from launcher import local_state
from launcher.console import say, warn
from launcher.fleet import Fleet
from launcher.run_status import RunStatus
from launcher.transfer_view import summary, watched


class Fetched(msgspec.Struct, kw_only=True):
    """What `fetch --json` prints."""

    run_id: str
    directory: str
    files: list[str]
    complete: bool


def fetch_run(
    fleet: Fleet, run: RunStatus, directory: Path, checkpoints: bool, unproven: bool
) -> Fetched:
    records = fleet.records(run.run_id)
    outputs = None if checkpoints else joined_outputs(records, run.nodes)
    if checkpoints and (generations := joined_checkpoints(records, unproven)):
        outputs = Outputs(entries=generations[0].entries)
    if outputs is None:
        what = "checkpoints" if checkpoints else "outputs"
        raise MayflyError(f"{run.run_id} ({run.status}) has saved no {what}. {run.detail}".strip())

    directory.mkdir(parents=True, exist_ok=True)
    with watched("Fetching") as progress:
        cache = local_state.hash_cache(directory.resolve())
        pull_outputs(fleet.store, outputs, directory, progress, cache)
    say(summary("Fetched", progress))
    progress.raise_if_failed()

    for entry in outputs.entries:
        if entry.link and leaves_tree(os.path.dirname(entry.path), entry.link):
            warn(f"{entry.path} is a link to {entry.link}, which was not saved.")
    if not (complete := checkpoints or run.outputs_complete):
        warn(f"These are the outputs as last synced, not all. See `launcher status {run.run_id}`.")
    files = [entry.path for entry in outputs.entries if entry.kind == "file"]
    if not files and not checkpoints and complete:
        warn(f"{run.name} wrote nothing to {{output}}, and only that is saved.")
    return Fetched(run_id=run.run_id, directory=str(directory), files=files, complete=complete)
