import click

from launcher.api.runs import RunClient
from launcher.base.errors import WaitTimeoutError
from launcher.cli.options import DURATION, current_client, json_option, project_options
from launcher.terminal.output import print_json, say
from launcher.views.status import print_runs

EXIT_TIMED_OUT = 124  # the same as timeout(1)


@click.command()
@click.argument("names", nargs=-1, metavar="[RUN or GROUP]...")
@click.option("--timeout", type=DURATION, help="Give up with exit code 124; the runs go on.")
@json_option
@project_options
def wait(names: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Block until these runs, or the latest group, have ended. Exit 0 only if all succeeded."""
    client = current_client(RunClient)
    try:
        runs = client.wait(*names, timeout_s=timeout)
        code = int(not all(run.ended_as_intended for run in runs))
    except WaitTimeoutError as error:
        say(str(error))
        runs, code = client.select(*names), EXIT_TIMED_OUT
    if as_json:
        print_json(runs)
    else:
        print_runs(runs, client.reporter)
    click.get_current_context().exit(code)
