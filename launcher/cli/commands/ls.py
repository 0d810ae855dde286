import click

from launcher.api.files import FileClient
from launcher.cli.options import current_client, json_option, project_options
from launcher.views.files import print_listing


@click.command()
@click.argument("prefix", default="")
@click.option("--depth", type=click.IntRange(min=1), help="Sum up what lies deeper than this.")
@json_option
@project_options
def ls(prefix: str, depth: int | None, as_json: bool) -> None:
    """List the files on the volume, or under PREFIX, with their sizes. Packed files show too."""
    print_listing(current_client(FileClient), prefix, depth, as_json)
