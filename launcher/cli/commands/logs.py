from functools import partial

import click

from agent.core import layout
from launcher.base.console import say
from launcher.cli.options import current_client, project_options
from launcher.runs.logs import LogReader, LogsSideBySide, log_of


@click.command()
@click.argument("run")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until it ends.")
@click.option("--node", type=click.IntRange(min=0), help="Only this node of a cluster.")
@project_options
def logs(run: str, follow: bool, node: int | None) -> None:
    """Print the log of RUN, or of a whole group with prefixes, while it runs or long after."""
    client, write = current_client(), partial(click.echo, nl=False)
    if follow:
        if node is not None:
            raise click.UsageError("--follow shows every node, each with its prefix. Drop --node.")
        for ended in (runs := client.wait(run, on_log=write)):
            whose = f"{ended.name}: " * (len(runs) > 1)
            say(f"{whose}{ended.status.capitalize()}. {ended.detail}".strip())
        return
    (first, *others), store = client.status(run), client.fleet.store
    if others or (first.nodes > 1 and node is None):
        pieces = LogsSideBySide(store, [first, *others]).read_new([first, *others])
    else:
        pieces = LogReader(store, layout.node(log_of(first), node or 0)).read_new()
    data = None
    for data in pieces:
        write(data)
    if data is None:
        say(f"{run} has no log. `launcher status {run}` says where it stands.")
