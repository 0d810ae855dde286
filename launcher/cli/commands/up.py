from typing import Any

import click

from launcher.api import Mayfly
from launcher.base.text import duration
from launcher.cli.launching import chosen_settings, pod_options, run_launch
from launcher.cli.options import ListsCommand, current_client
from launcher.terminal.output import say


@click.command(cls=ListsCommand)
@click.option("--model", default="up", help="Its name, and the [models.NAME] table that applies.")
@click.option("--idle", "stall", metavar="DURATION", help="End it after this. [default: 30m]")
@pod_options
def up(model: str, **flags: Any) -> None:
    """Rent a pod with the code and data in place, run `setup`, and leave it for `launcher ssh`.

    It ends itself when no session is open and nothing has worked for a while, or at its limit.
    What you change in the project, or put in $MAYFLY_OUTPUT_DIR, is saved.
    """
    client = current_client(Mayfly)
    launch = client.plan_up(model, **chosen_settings(client, flags))
    run_launch(client, launch, flags)
    run = launch.creations[0].run
    idle_s = run.settings.limits.stall
    ends = f" It ends itself after {duration(idle_s)} idle." if idle_s else ""
    say(f"Go in with `launcher ssh {run.run_id}`.{ends}")
