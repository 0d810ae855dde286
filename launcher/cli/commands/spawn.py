from typing import Any

import click

from launcher.api import Mayfly
from launcher.cli.launching import chosen_settings, launch_options, run_launch
from launcher.cli.options import ListsCommand, current_client
from launcher.launch.sweeps import parse_grid, parse_search


@click.command(cls=ListsCommand)
@click.option("--models", multiple=True, metavar="NAME...", help="[default: those in the config]")
@click.option("--configs", multiple=True, metavar="FILE...", help="A run for each, as {config}.")
@click.option("--grid", multiple=True, metavar="NAME=A,B...", help="A run for each, as {NAME}.")
@click.option(
    "--search",
    multiple=True,
    metavar="NAME=SPACE...",
    help="Draw points from these, such as lr=log:1e-5..1e-2 width=32..512 act=relu,gelu.",
)
@click.option("--samples", type=int, metavar="N", help="How many points to draw.")
@click.option("--seed", type=int, metavar="N", help="Another draws other points. [default: 0]")
@click.option("--points", metavar="FILE", help="A run for each row of this CSV or JSON Lines file.")
@click.option("--sweep", metavar="FILE", help="Run this Weights & Biases sweep file.")
@click.option("--group", metavar="NAME", help="What to call these runs together.")
@click.option("--again", is_flag=True, help="Also start those that the last launch got a pod for.")
@click.option("--on", metavar="RUN", help="Use the pod of this held or `up` run, and rent none.")
@launch_options
@click.argument("command", nargs=-1, metavar="[-- COMMAND]")
def spawn(
    models: tuple[str, ...], grid: tuple[str, ...], command: tuple[str, ...], **flags: Any
) -> None:
    """Start a run for each model, crossed with each config and each point of the grid.

    One of --search, --points and --sweep adds its points to that, and turns on --isolate.

    In COMMAND, {model}, {run_id}, {output} and {checkpoints} are filled in. All that the job
    writes there, or in its copy of the project, is saved, and then its pod ends itself.
    """
    if flags["on"] is not None and (flags["pick"] or flags["pick_template"]):
        raise click.UsageError("--on rents no pod, so there is nothing to pick.")
    client = current_client(Mayfly)
    passed_on = ("configs", "samples", "seed", "points", "sweep", "group", "again", "manifest")
    options = {name: flags[name] for name in passed_on}
    options["on"] = flags["on"]
    options["search"] = parse_search(flags["search"])
    options |= chosen_settings(client, flags)
    run_launch(client, client.plan(models, command, grid=parse_grid(grid), **options), flags)
