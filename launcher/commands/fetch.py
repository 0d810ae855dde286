import os
from pathlib import Path

import click

from agent.errors import MayflyError
from agent.store.scan import leaves_tree
from agent.sync.generations import read_checkpoints
from agent.sync.outputs import Outputs, pull_outputs, read_outputs
from launcher import local_state
from launcher.console import print_json, say, warn
from launcher.fleet import Fleet
from launcher.options import current_project, json_option, project_options
from launcher.snapshot import RESULTS_DIRECTORY
from launcher.transfer_view import summary, watched


@click.command()
@click.argument("run")
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"[default: {RESULTS_DIRECTORY}/RUN]",
)
@click.option("--checkpoints", is_flag=True, help="Get its last whole checkpoints instead.")
@click.option("--unproven", is_flag=True, help="The same, with a last save that may be torn.")
@json_option
@project_options
def fetch(run: str, output: Path | None, checkpoints: bool, unproven: bool, as_json: bool) -> None:
    """Download what RUN wrote to its output directory, checking every file."""
    fleet = Fleet(current_project())
    run_id = fleet.resolve(run)
    records, what = fleet.records(run_id), "checkpoints" if checkpoints or unproven else "outputs"
    result = records.result()
    outputs = read_outputs(records) if what == "outputs" else None
    if what == "checkpoints" and (generations := read_checkpoints(records).usable(unproven)):
        outputs = Outputs(entries=generations[0].entries)
    if outputs is None:
        status = fleet.status(run_id)
        raise MayflyError(
            f"{run_id} ({status.status}) has saved no {what}. {status.detail}".strip()
        )

    output = output or Path(
        RESULTS_DIRECTORY, f"{run_id}-checkpoints" if what == "checkpoints" else run_id
    )
    output.mkdir(parents=True, exist_ok=True)
    with watched("Fetching") as progress:
        cache = local_state.hash_cache(output.resolve())
        pull_outputs(fleet.store, outputs, output, progress, cache)
    say(summary("Fetched", progress))
    progress.raise_if_failed()

    for entry in outputs.entries:
        if entry.link and leaves_tree(os.path.dirname(entry.path), entry.link):
            warn(f"{entry.path} is a link to {entry.link}, which was not saved.")

    complete = what == "checkpoints" or bool(result and result.outputs_complete)
    if as_json:
        files = [entry.path for entry in outputs.entries if entry.kind == "file"]
        print_json(
            {"run_id": run_id, "directory": str(output), "files": files, "complete": complete}
        )
    else:
        click.echo(output)
    if not complete:
        warn(f"These are the outputs as last synced, not all. See `launcher status {run_id}`.")
        click.get_current_context().exit(int(result is not None))
