import os
import shlex
from pathlib import Path

import click

from launcher.base.console import say
from launcher.cli.options import current_project, project_options
from launcher.runs.fleet import Fleet
from launcher.runs.ssh import ssh_command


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
    fleet = Fleet(current_project())
    status = fleet.status(fleet.resolve(run))
    argv = ssh_command(fleet, status, node, identity, command)
    if status.held_until and status.is_held and not command:
        say(f"It is held until {status.held_until.astimezone():%H:%M}; see `launcher extend --by`.")
    if only_print:
        click.echo(shlex.join(argv))
    else:
        os.execvp(argv[0], argv)
