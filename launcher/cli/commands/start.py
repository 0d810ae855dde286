import click

from launcher.api.endings import EndingClient
from launcher.cli.options import DURATION, current_client, json_option, project_options
from launcher.views.endings import print_endings
from launcher.views.status import print_runs


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN or GROUP...")
@click.option("--detach", is_flag=True, help="Do not wait for the pod to save and end.")
@click.option(
    "--timeout", type=DURATION, help="For the agent to respond.  [default: the run's start_timeout]"
)
@json_option
@project_options
def start(runs: tuple[str, ...], detach: bool, timeout: float | None, as_json: bool) -> None:
    """Start RUN's stopped pod, so that it saves what its disk holds and ends itself.

    The job does not go on: `launcher resume` does that afterwards, from what was saved.
    """
    client = current_client(EndingClient)
    endings = client.try_start(*runs, wait=not detach, timeout_s=timeout)
    if endings.run_ids and not (as_json or detach):
        print_runs(endings.statuses(), client.reporter)
    print_endings(endings, len(runs), as_json)
    click.get_current_context().exit(int(bool(endings.errors)))
