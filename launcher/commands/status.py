import click

from agent.logs.run_log import last_lines
from launcher.console import print_json, say
from launcher.fleet import Fleet
from launcher.log_reader import LogReader
from launcher.options import current_project, json_option, project_options
from launcher.status_view import print_run, print_runs


@click.command()
@click.argument("run", required=False)
@json_option
@project_options
def status(run: str | None, as_json: bool) -> None:
    """Show the runs in the store, or RUN in detail.

    RUN is a run's id, a unique part of one, or a model's name for its latest run.
    """
    fleet = Fleet(current_project())
    runs = [fleet.status(fleet.resolve(run))] if run else fleet.statuses(fleet.run_ids())
    if as_json:
        print_json(runs)
    elif run:
        print_run(runs[0], _log_tail(fleet, runs[0].run_id))
    elif runs:
        print_runs(runs)
    else:
        say(f"No runs in {fleet.store.name}. Start one with `launcher spawn`.")


def _log_tail(fleet: Fleet, run_id: str) -> list[str]:
    if result := fleet.records(run_id).result():
        return result.log_tail
    return last_lines(LogReader(fleet.store, run_id).read_end())
