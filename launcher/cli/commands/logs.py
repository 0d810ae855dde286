from functools import partial

import click

from launcher.api.runs import RunClient
from launcher.cli.options import current_client, project_options
from launcher.terminal.output import echo, say


@click.command()
@click.argument("run")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until it ends.")
@click.option("--node", type=click.IntRange(min=0), help="Only this node of a cluster.")
@project_options
def logs(run: str, follow: bool, node: int | None) -> None:
    """Print the log of RUN, or of a whole group with prefixes, while it runs or long after."""
    client, write = current_client(RunClient), partial(echo, nl=False)
    if follow:
        if node is not None:
            raise click.UsageError("--follow shows every node, each with its prefix. Drop --node.")
        runs = client.wait(run, on_log=write)
        for ended in runs:
            whose = f"{ended.name}: " if len(runs) > 1 else ""
            say(f"{whose}{ended.status.capitalize()}. {ended.detail}".strip())
        return
    has_log = False
    for piece in client.log_pieces(run, node=node):
        write(piece)
        has_log = True
    if not has_log:
        say(f"{run} has no log. `launcher status {run}` says where it stands.")
