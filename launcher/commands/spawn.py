from typing import Any

import click

from launcher.commands.launching import launch_options, run_launch
from launcher.fleet import Fleet
from launcher.options import ListsCommand, current_project
from launcher.payload import Payload
from launcher.planning import plan_runs


@click.command(cls=ListsCommand)
@click.option("--models", multiple=True, metavar="NAME...", help="[default: those in the config]")
@launch_options
@click.argument("command", nargs=-1, metavar="[-- COMMAND]")
def spawn(models: tuple[str, ...], command: tuple[str, ...], **flags: Any) -> None:
    """Start one run for each model, each in a pod of its own.

    In COMMAND, {model}, {run_id}, {output} and {checkpoints} are filled in. What the job writes
    to {output} is saved, and then its pod ends itself.
    """
    project = current_project()
    planned = plan_runs(project, models, command, flags)
    payload = Payload(project, {run.model: run.settings for run in planned})
    run_launch(Fleet(project), planned, payload, flags)
