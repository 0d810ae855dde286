import click

from launcher.api.keeping import KeepClient
from launcher.cli.options import current_client, json_option, project_options
from launcher.terminal.output import print_json, say
from launcher.views.status import print_runs


@click.command()
@click.argument("group", required=False)
@click.option("--once", is_flag=True, help="Do what is due now, and exit. For cron and CI.")
@json_option
@project_options
def keep(group: str | None, once: bool, as_json: bool) -> None:
    """Replace lost pods and start stages, until GROUP or all of the project's groups are over.

    It holds no state, so it can be stopped and started at any time, on any machine with the keys.
    """
    client = current_client(KeepClient)
    runs = client.keep(group, once=once)
    if as_json:
        print_json(runs)
    elif not runs:
        say(f"No group of {client.project.name} needs keeping.")
    elif not once:  # cron mails whatever is on stdout
        print_runs(runs, client.reporter)
