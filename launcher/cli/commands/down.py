import click

from launcher.api.endings import EndingClient
from launcher.cli.options import DURATION, current_client, json_option, project_options
from launcher.views.endings import print_endings


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN or GROUP]...")
@click.option("--all", "everything", is_flag=True, help="Every run of this project that has a pod.")
@click.option("--every-project", is_flag=True, help="Like --all, for the whole store.")
@click.option("--force", is_flag=True, help="Delete at once; unsaved outputs are lost.")
@click.option(
    "--timeout", type=DURATION, default="2m", show_default=True, help="For the agent to respond."
)
@json_option
@project_options
def down(
    runs: tuple[str, ...],
    everything: bool,
    every_project: bool,
    force: bool,
    timeout: float,
    as_json: bool,
) -> None:
    """Stop RUN, save its outputs, delete its pod and confirm that it is gone."""
    if bool(runs) == (everything or every_project):
        raise click.UsageError("Name the runs to end, or give --all.")
    endings = current_client(EndingClient).try_down(
        *runs, everything=everything, every_project=every_project, force=force, timeout_s=timeout
    )
    print_endings(endings, len(runs), as_json)
    click.get_current_context().exit(int(bool(endings.errors)))
