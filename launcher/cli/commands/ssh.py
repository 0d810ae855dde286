import os
import shlex
from pathlib import Path

import click

from launcher.api.runs import RunClient
from launcher.cli.options import current_client, project_options
from launcher.terminal.output import echo


@click.command()
@click.argument("run")
@click.argument("command", nargs=-1, metavar="[-- COMMAND]")
@click.option("--node", type=int, default=0, help="Of a cluster.")
@click.option(
    "--identity",
    "-i",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A private key. [default: your usual one, or one of Mayfly's own]",
)
@click.option("--print", "only_print", is_flag=True, help="Print the ssh command instead.")
@project_options
def ssh(
    run: str, command: tuple[str, ...], node: int, identity: Path | None, only_print: bool
) -> None:
    """Open a shell, or run COMMAND, in the directory and the environment of RUN."""
    argv = current_client(RunClient).ssh_command(run, command, node=node, identity=identity)
    if only_print:
        echo(shlex.join(argv))
    else:
        os.execvp(argv[0], argv)
