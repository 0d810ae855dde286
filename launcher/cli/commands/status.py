from collections.abc import Callable
from functools import partial

import click

from launcher.api import Mayfly, live_and_recent
from launcher.base.console import print_json, say
from launcher.base.text import count
from launcher.cli.options import current_client, json_option, project_options
from launcher.runs.fleet import latest_attempts
from launcher.runs.logs import log_tail
from launcher.runs.run_warnings import LiveWarnings, show_warnings
from launcher.runs.status import RunStatus
from launcher.views import watch as watch_view
from launcher.views.status import print_run, print_runs


@click.command()
@click.argument("names", nargs=-1, metavar="[RUN or GROUP]...")
@click.option("--all", "everything", is_flag=True, help="Every run, not only the live and recent.")
@click.option("--watch", "-w", is_flag=True, help="A live table, until the runs have ended.")
@json_option
@project_options
def status(names: tuple[str, ...], everything: bool, watch: bool, as_json: bool) -> None:
    """Show the live and recent runs in the store, a group, or one run in detail.

    RUN is a run's id, a unique part of one, or a model's name for its latest run.
    """
    client = current_client()
    if watch:
        if as_json:
            raise click.UsageError("--watch is for people. For scripts there is `launcher wait`.")
        is_chosen = names or everything
        _watch(partial(client.status, *names, everything=True) if is_chosen else _current(client))
        return
    runs = client.status(*names, everything=True)
    if as_json:
        print_json(runs)
    elif names and len(runs) == 1:
        print_run(runs[0], log_tail(client.fleet.store, runs[0]))
    elif runs:
        print_runs(shown := runs if names or everything else live_and_recent(runs))
        if hidden := len(runs) - len(shown):
            say(f"--all shows {count(hidden, 'earlier run')} too.")
    else:
        say(f"No runs in {client.fleet.store.name}. Start one with `launcher spawn`.")


def _watch(read: Callable[[], list[RunStatus]]) -> None:
    warnings = LiveWarnings()

    def read_and_warn() -> list[RunStatus]:
        warnings.show(runs := read())
        return runs

    show_warnings(watch_view.watch(read_and_warn))


def _current(client: Mayfly) -> Callable[[], list[RunStatus]]:
    """The latest group, and every group that is seen with a live run."""
    groups: set[str | None] = set()

    def read() -> list[RunStatus]:
        runs = client.status(everything=True)
        groups.update(run.group for run in runs if not run.is_over or run is runs[-1])
        return latest_attempts(run for run in runs if run.group in groups)

    return read
