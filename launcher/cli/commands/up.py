import dataclasses
from typing import Any

import click
from msgspec.structs import replace

from launcher.base.console import say
from launcher.base.text import duration
from launcher.cli.launching import chosen_settings, pod_options, run_launch
from launcher.cli.options import ListsCommand, current_project
from launcher.launch.payload import Payload
from launcher.launch.plan import plan_runs
from launcher.launch.spawn import Spawn
from launcher.runs.fleet import Fleet
from launcher.runs.ssh import find_identity

_DOES_NOTHING = ["sleep", "2000000000"]


@click.command(cls=ListsCommand)
@click.option("--model", default="up", help="Its name, and the [models.NAME] table that applies.")
@click.option("--idle", "stall", metavar="DURATION", help="End it after this. [default: 30m]")
@pod_options
def up(model: str, **flags: Any) -> None:
    """Rent a pod with the code and data in place, run `setup`, and leave it for `launcher ssh`.

    It ends itself when no session is open and nothing has worked for a while, or at its limit.
    What you change in the project, or put in $MAYFLY_OUTPUT_DIR, is saved.
    """
    fleet = Fleet(current_project())
    find_identity(None)
    settings = chosen_settings(fleet, flags) | {"ssh": True, "nodes": 1, "keep_on_failure": 0}
    (run, *others) = plan_runs(fleet.project, [model], _DOES_NOTHING, settings)
    if others:
        raise click.UsageError("`up` rents one pod, so --model takes one name.")
    no_command = replace(run.settings, resume_args=None)
    run = dataclasses.replace(run, settings=no_command, interactive=True)
    launch = Spawn(fleet, [run], Payload(fleet.project, [run]))
    run_launch(launch, flags)
    idle_s = run.settings.limits.stall
    ends = f" It ends itself after {duration(idle_s)} idle." if idle_s else ""
    say(f"Go in with `launcher ssh {launch.creations[0].run.run_id}`.{ends}")
