import click

from launcher.api.endings import EndingClient
from launcher.api.names import RunStatus
from launcher.cli.options import DURATION, current_client, json_option, project_options
from launcher.terminal.output import say
from launcher.terminal.prompts import agrees, has_terminal
from launcher.views.endings import print_endings
from launcher.views.metrics import plain


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN or GROUP]...")
@click.option("--all", "everything", is_flag=True, help="Every run of this project that has a pod.")
@click.option("--every-project", is_flag=True, help="Like --all, for the whole store.")
@click.option("--force", is_flag=True, help="Delete at once; unsaved outputs are lost.")
@click.option(
    "--timeout", type=DURATION, default="2m", show_default=True, help="For the agent to respond."
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask before ending somebody else's run.")
@json_option
@project_options
def down(
    runs: tuple[str, ...],
    everything: bool,
    every_project: bool,
    force: bool,
    timeout: float,
    yes: bool,
    as_json: bool,
) -> None:
    """Stop RUN, save its outputs, delete its pod and confirm that it is gone."""
    if bool(runs) == (everything or every_project):
        raise click.UsageError("Name the runs to end, or give --all.")
    endings = current_client(EndingClient).try_down(
        *runs,
        everything=everything,
        every_project=every_project,
        force=force,
        timeout_s=timeout,
        confirm=_ask if has_terminal() and not yes else None,
    )
    print_endings(endings, len(runs), as_json)
    click.get_current_context().exit(int(bool(endings.errors)))


def _ask(runs: list[RunStatus]) -> bool:
    for run in runs:
        say(plain(f"  {run.run_id}  {run.name}  {run.status}  {run.owner}"))
    return agrees("These are not yours. End them?" if runs[1:] else "This is not yours. End it?")
