from typing import Any

import click

from launcher.api import Mayfly
from launcher.cli.launching import chosen_settings, launch_options, run_launch
from launcher.cli.options import ListsCommand, current_client
from launcher.launch.sweeps import parse_grid


@click.command(cls=ListsCommand)
@click.option("--models", multiple=True, metavar="NAME...", help="[default: those in the config]")
@click.option("--configs", multiple=True, metavar="FILE...", help="A run for each, as {config}.")
@click.option("--grid", multiple=True, metavar="NAME=A,B...", help="A run for each, as {NAME}.")
@click.option("--group", metavar="NAME", help="What to call these runs together.")
@click.option("--again", is_flag=True, help="Also start those that the last launch got a pod for.")
@launch_options
@click.argument("command", nargs=-1, metavar="[-- COMMAND]")
def spawn(
    models: tuple[str, ...], grid: tuple[str, ...], command: tuple[str, ...], **flags: Any
) -> None:
    """Start a run for each model, crossed with each config and each point of the grid.

    In COMMAND, {model}, {run_id}, {output} and {checkpoints} are filled in. All that the job
    writes there, or in its copy of the project, is saved, and then its pod ends itself.
    """
    client = current_client(Mayfly)
    options = {name: flags[name] for name in ("configs", "group", "again", "manifest")}
    options |= chosen_settings(client, flags)
    run_launch(client, client.plan(models, command, grid=parse_grid(grid), **options), flags)
