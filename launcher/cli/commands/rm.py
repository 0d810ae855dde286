import click

from launcher.api.files import FileClient
from launcher.cli.options import current_client, project_options
from launcher.terminal.output import echo
from launcher.views.files import announce_removal, describe_removal


@click.command()
@click.argument("prefixes", nargs=-1, metavar="[PATH]...")
@click.option("--unused", is_flag=True, help="Packs, old inputs and uploads that nothing needs.")
@click.option("--force", is_flag=True, help="Even if a run's record or provider cannot be read.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@project_options
def rm(prefixes: tuple[str, ...], unused: bool, force: bool, yes: bool) -> None:
    """Delete files or folders from the volume for good, after asking."""
    if not (prefixes or unused):
        raise click.UsageError("Name what to delete, or give --unused.")
    client = current_client(FileClient)
    removal = client.plan_rm(*prefixes, unused=unused, force=force)
    announce_removal(removal)
    if not yes:
        what, freed = describe_removal(removal)
        question = f"Delete {what} from {client.store_name}, freeing {freed}?"
        click.confirm(question, abort=True, err=True)
    removal.carry_out()
    what, freed = describe_removal(removal)
    echo(f"Deleted {what}, freeing {freed}.")
