from pathlib import Path

import click

from agent.core import layout
from agent.core.errors import MayflyError
from agent.core.records.model import Status
from launcher.base.console import print_json, say
from launcher.cli.options import current_client, json_option, project_options
from launcher.files.snapshot import RESULTS_DIRECTORY


@click.command()
@click.argument("run")
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"[default: {RESULTS_DIRECTORY}/RUN]",
)
@click.option("--checkpoints", is_flag=True, help="Get {checkpoints} instead, as last whole.")
@click.option("--unproven", is_flag=True, help="The same, with a last save that may be torn.")
@json_option
@project_options
def fetch(run: str, output: Path | None, checkpoints: bool, unproven: bool, as_json: bool) -> None:
    """Download what RUN wrote, to {output} or in its copy of the project, checking every file.

    Each run of a group gets a folder of its own there, named by its id.
    """
    client = current_client()
    runs = client.status(run)
    is_group, fetched, failed = runs[0].group == run or len(runs) > 1, [], False
    for each in runs:
        target = (
            (output or Path(RESULTS_DIRECTORY, layout.component(run))) / each.run_id
            if is_group
            else output
        )
        try:
            fetched.append(client.fetch(each, target, checkpoints=checkpoints, unproven=unproven))
            failed |= each.is_over and each.status != Status.LOST and not fetched[-1].complete
        except MayflyError as error:
            if not is_group:
                raise
            say(f"Error: {error}")
            failed = True
    if as_json:
        print_json(fetched if is_group else fetched[0])
    else:
        click.echo("".join(f"{each.directory}\n" for each in fetched), nl=False)
    click.get_current_context().exit(int(failed))
