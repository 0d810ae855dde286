from typing import Any

import click

from launcher.api import Mayfly
from launcher.cli.launching import chosen_settings, launch_options, run_launch
from launcher.cli.options import ListsCommand, current_client
from launcher.launch.sweeps import parse_values


@click.command(cls=ListsCommand)
@click.argument("run")
@click.argument("values", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--group", metavar="NAME", help="The group to put it in. [default: a new one]")
@click.option("--on", metavar="RUN", help="Use the pod of this held or `up` run, and rent none.")
@launch_options
def rerun(run: str, values: tuple[str, ...], group: str | None, **flags: Any) -> None:
    """Run RUN's job afresh, as a new run, from the code and inputs that are stored for it.

    NAME=VALUE replaces one of its parameters. It keeps its command and settings, except where a
    flag says otherwise. No checkpoint is restored: `resume` does that.
    """
    client = current_client(Mayfly)
    settings = chosen_settings(client, flags)
    launch = client.plan_rerun(
        run,
        parse_values(values),
        group=group,
        on=flags["on"],
        manifest=flags["manifest"],
        **settings,
    )
    run_launch(client, launch, flags)
