from functools import partial

import click

from launcher.console import say
from launcher.fleet import Fleet
from launcher.log_reader import LogReader
from launcher.options import current_project, project_options
from launcher.waiting import wait_for_runs


@click.command()
@click.argument("run")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run ends.")
@project_options
def logs(run: str, follow: bool) -> None:
    """Print the log of RUN, while it runs or long after."""
    fleet = Fleet(current_project())
    run_id = fleet.resolve(run)
    write = partial(click.echo, nl=False)
    if follow:
        (ended,) = wait_for_runs(fleet, [fleet.status(run_id)], write)
        say(f"{ended.status.capitalize()}. {ended.detail}".strip())
        return
    data = None
    for data in LogReader(fleet.store, run_id).read_new():
        write(data)
    if data is None:
        say(f"{run_id} has no log. `launcher status {run_id}` says where it stands.")
