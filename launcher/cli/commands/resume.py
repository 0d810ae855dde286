from typing import Any

import click

from launcher.api import Mayfly
from launcher.cli.launching import chosen_settings, launch_options, run_launches
from launcher.cli.options import ListsCommand, current_client


@click.command(cls=ListsCommand)
@click.argument("runs", nargs=-1, required=True, metavar="RUN or GROUP...")
@click.option("--update", is_flag=True, help="Use the project's code and config as they are now.")
@click.option("--unproven", is_flag=True, help="Also use a last save that may be torn.")
@launch_options
def resume(runs: tuple[str, ...], update: bool, unproven: bool, **flags: Any) -> None:
    """Continue each RUN from its last whole checkpoint, as a new run on a new pod.

    For a group, that is each run that has ended without success. A run keeps its code, inputs,
    command and settings, except where a flag says otherwise. Its limits count afresh.
    """
    client = current_client(Mayfly)
    settings = chosen_settings(client, flags)
    launches = client.plan_resumes(
        runs, update=update, unproven=unproven, manifest=flags["manifest"], **settings
    )
    run_launches(client, launches, flags)
