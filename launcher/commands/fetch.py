from pathlib import Path

import click

from agent.errors import MayflyError
from agent.store.base import load
from agent.store.manifest import Manifest
from agent.store.pull import Pull
from launcher import local_state
from launcher.console import print_json, say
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
@click.option("--checkpoints", is_flag=True, help="Get the checkpoint directory instead.")
@json_option
@project_options
def fetch(run: str, output: Path | None, checkpoints: bool, as_json: bool) -> None:
    """Download what RUN wrote to its output directory, checking every file."""
    fleet = Fleet(current_project())
    run_id = fleet.resolve(run)
    records, what = fleet.records(run_id), "checkpoints" if checkpoints else "outputs"
    result = records.result()
    manifest = load(fleet.store, records.key(what), Manifest)
    if manifest is None:
        status = fleet.status(run_id)
        raise MayflyError(
            f"{run_id} ({status.status}) has saved no {what}. {status.detail}".strip()
        )

    output = output or Path(RESULTS_DIRECTORY, f"{run_id}-checkpoints" if checkpoints else run_id)
    output.mkdir(parents=True, exist_ok=True)
    with watched("Fetching") as progress:
        cache = local_state.hash_cache(output.resolve())
        Pull(fleet.store, output, progress, cache).run(manifest.entries)
    say(summary("Fetched", progress))
    progress.raise_if_failed()

    complete = bool(result and result.outputs_complete)
    if as_json:
        files = [entry.path for entry in manifest.entries if entry.kind == "file"]
        print_json(
            {"run_id": run_id, "directory": str(output), "files": files, "complete": complete}
        )
    else:
        click.echo(output)
    if not complete:
        raise MayflyError(f"These are not all of the run's {what}. See `launcher status {run_id}`.")
