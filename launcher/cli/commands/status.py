from functools import partial
from typing import Any

import click

from launcher.api.runs import RunClient, live_and_recent
from launcher.base.text import count
from launcher.cli.options import current_client, json_option, project_options
from launcher.terminal.output import print_json, say
from launcher.views.one_run import print_run
from launcher.views.status import print_keepers, print_runs
from launcher.views.watch import watch_runs


@click.command()
@click.argument("names", nargs=-1, metavar="[RUN or GROUP]...")
@click.option("--all", "everything", is_flag=True, help="Every run, not only the live and recent.")
@click.option("--project", metavar="NAME", help="Only this project's runs.")
@click.option("--since", metavar="WHEN", help="Only runs created since then: 7d, or 2026-03-01.")
@click.option("--older-than", metavar="WHEN", help="Only runs created before then.")
@click.option(
    "--status",
    "--outcome",
    "status",
    multiple=True,
    metavar="WORD,...",
    help="Only runs with such a status or reason: failed,lost or cuda_oom.",
)
@click.option("--watch", "-w", is_flag=True, help="A live table, until the runs have ended.")
@json_option
@project_options
def status(
    names: tuple[str, ...], everything: bool, watch: bool, as_json: bool, **filters: Any
) -> None:
    """Show the live and recent runs in the store, a group, or one run in detail.

    RUN is a run's id, a unique part of one, or a model's name for its latest run.
    With a filter, every run that passes it is shown.
    """
    client = current_client(RunClient)
    is_filtered = any(value not in (None, ()) for value in filters.values())
    read_all = partial(client.status, *names, everything=True, **filters)
    if watch:
        if as_json:
            raise click.UsageError("--watch is for people. For scripts there is `launcher wait`.")
        read = read_all if is_filtered else client.status_reader(*names, everything=everything)
        watch_runs(read, client.reporter)
        return
    runs = read_all()
    if as_json:
        print_json(runs)
    elif names and len(runs) == 1:
        print_run(runs[0], client.log_tail(runs[0]))
    elif runs:
        shown = runs if names or everything or is_filtered else live_and_recent(runs)
        print_runs(shown, client.reporter)
        print_keepers(client.keepers(shown))
        if hidden := len(runs) - len(shown):
            say(f"--all shows {count(hidden, 'earlier run')} too.")
    elif is_filtered:
        say("No run passes these filters.")
    else:
        say(f"No runs in {client.store_name}. Start one with `launcher spawn`.")
