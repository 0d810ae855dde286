from pathlib import Path
from typing import Any

import click

from agent.core.errors import MayflyError
from launcher.api.runs import RunClient
from launcher.base.text import size
from launcher.cli.options import current_client, json_option, project_options
from launcher.files.snapshot import RESULTS_DIRECTORY
from launcher.terminal.output import echo, print_json, say
from launcher.views.metrics import plain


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
@click.option("--code", is_flag=True, help="Get the code that the run was given instead.")
@click.option(
    "--best",
    type=click.IntRange(1),
    is_flag=False,
    flag_value=1,
    metavar="[N]",
    help="Of a group, only the N runs with the best scores.  [default N: 1]",
)
@click.option(
    "--include",
    multiple=True,
    metavar="PATTERN",
    help="Only the files that match, as in .gitignore. Repeatable.",
)
@click.option("--list", "only_list", is_flag=True, help="Show the files, and download nothing.")
@json_option
@project_options
def fetch(
    run: str, output: Path | None, best: int | None, only_list: bool, as_json: bool, **which: Any
) -> None:
    """Download what RUN wrote, to {output} or in its copy of the project, checking every file.

    Each run of a group gets a folder of its own there, named by its id.
    """
    client = current_client(RunClient)
    if only_list:
        click.get_current_context().exit(_list(client, run, best, as_json, which))
    result = client.fetch_all(run, output, best=best, **which)
    for error in result.errors:
        say(f"Error: {error}")
    if as_json:
        print_json(result.fetched if result.is_group else result.fetched[0])
    else:
        echo("".join(f"{each.directory}\n" for each in result.fetched), nl=False)
    click.get_current_context().exit(int(result.has_failed))


def _list(
    client: RunClient, name: str, best: int | None, as_json: bool, which: dict[str, Any]
) -> int:
    """Returns the exit code."""
    runs = client.best(name, count=best) if best else client.select(name)
    is_group, listed = bool(best) or runs[0].group == name or len(runs) > 1, []
    for run in runs:
        try:
            listed.append(client.files(run, **which))
        except MayflyError as error:
            if not is_group:
                raise
            say(f"Error: {error}")
    if as_json:
        print_json(listed if is_group else listed[0])
    else:
        for each in listed:
            folder = f"{each.run_id}/" * is_group
            echo(
                "".join(f"{size(f.size):>9}  {folder}{plain(f.path)}\n" for f in each.files),
                nl=False,
            )
    return int(len(listed) < len(runs))
