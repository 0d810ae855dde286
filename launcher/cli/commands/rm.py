from typing import TYPE_CHECKING, Any

import click

from launcher.api.files import FileClient
from launcher.cli.options import DURATION, current_client, project_options
from launcher.terminal.output import echo, say
from launcher.terminal.prompts import has_terminal
from launcher.views.files import announce_removal, describe_removal, removal_question

if TYPE_CHECKING:
    from launcher.api.public import Removal


@click.command()
@click.argument("names", nargs=-1, metavar="[PATH | RUN | GROUP]...")
@click.option(
    "--older-than", "older_than_s", type=DURATION, help="Only runs that ended that long ago: 30d."
)
@click.option(
    "--keep-best", type=click.IntRange(min=1), metavar="N", help="Keep each group's N best runs."
)
@click.option("--checkpoints-only", is_flag=True, help="Only the runs' {checkpoints}.")
@click.option("--unused", is_flag=True, help="Packs, old inputs and uploads that nothing needs.")
@click.option("--force", is_flag=True, help="Even if a run's record or provider cannot be read.")
@click.option("--dry-run", is_flag=True, help="List what would go, and delete nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@project_options
def rm(names: tuple[str, ...], dry_run: bool, yes: bool, **options: Any) -> None:
    """Delete files, folders, runs or groups from the volume for good, after asking.

    RUN is a whole id, and GROUP an exact name. A path that exists wins over both. With no name,
    --older-than chooses among all of this project's runs.
    """
    chooses = any(value for name, value in options.items() if name != "force")
    if not (names or chooses or options["older_than_s"] is not None):
        raise click.UsageError("Name what to delete, or give --unused or --older-than.")
    client = current_client(FileClient)
    planned = []

    def announce(removal: "Removal") -> None:
        planned.append(removal)
        announce_removal(removal, in_full=dry_run)

    if yes and not dry_run:
        client.rm(*names, on_plan=announce, **options)
    else:
        announce(client.plan_rm(*names, **options))
    (removal,) = planned
    if removal.is_empty:
        echo("There is nothing to delete.")
    elif dry_run:
        say("Dry run: would delete {}, freeing {}.".format(*describe_removal(removal)))
    else:
        if not yes:
            question = removal_question(removal, client.store_name, names_owners=has_terminal())
            click.confirm(question, abort=True, err=True)
            removal.carry_out()
        echo("Deleted {}, freeing {}.".format(*describe_removal(removal)))
