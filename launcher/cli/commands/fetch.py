from pathlib import Path

import click

from launcher.api.runs import RunClient
from launcher.cli.options import current_client, json_option, project_options
from launcher.files.snapshot import RESULTS_DIRECTORY
from launcher.terminal.output import echo, print_json, say


@click.command()
@click.argument("run")
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"[default: {RESULTS_DIRECTORY}/RUN]",
)
@click.option(
    "--checkpoints", is_flag=True, help="Get the last whole save in {checkpoints} instead."
)
@click.option("--unproven", is_flag=True, help="The same, with a last save that may be torn.")
@json_option
@project_options
def fetch(run: str, output: Path | None, checkpoints: bool, unproven: bool, as_json: bool) -> None:
    """Download what RUN wrote, to {output} or in its copy of the project, checking every file.

    Each run of a group gets a folder of its own there, named by its id.
    """
    client = current_client(RunClient)
    result = client.fetch_all(run, output, checkpoints=checkpoints, unproven=unproven)
    for error in result.errors:
        say(f"Error: {error}")
    if as_json:
        print_json(result.fetched if result.is_group else result.fetched[0])
    else:
        echo("".join(f"{each.directory}\n" for each in result.fetched), nl=False)
    click.get_current_context().exit(int(result.has_failed))
