import click

from launcher.api.files import FileClient
from launcher.cli.options import current_client, json_option, project_options
from launcher.views.files import print_listing, print_usage


@click.command()
@click.argument("prefix", default="")
@click.option("--depth", type=click.IntRange(min=1), help="Sum up what lies deeper than this.")
@click.option(
    "--by", type=click.Choice(["run", "group", "project"]), help="Sum up the space that runs take."
)
@click.option("--recount", is_flag=True, help="With --by: trust no size from an earlier call.")
@json_option
@project_options
def ls(prefix: str, depth: int | None, by: str | None, recount: bool, as_json: bool) -> None:
    """List the files on the volume, or under PREFIX, with their sizes. Packed files show too."""
    if by and (prefix or depth):
        raise click.UsageError("--by covers all runs. Give it no PREFIX and no --depth.")
    if recount and not by:
        raise click.UsageError("--recount goes with --by.")
    if by:
        print_usage(current_client(FileClient).usage(by, recount=recount), by, as_json)
        return
    print_listing(current_client(FileClient), prefix, depth, as_json)
