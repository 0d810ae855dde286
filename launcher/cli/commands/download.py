from pathlib import Path

import click

from launcher.api.files import FileClient
from launcher.cli.options import current_client, json_option, project_options
from launcher.views.files import print_transfer


@click.command()
@click.argument("prefix")
@click.argument("directory", required=False, type=click.Path(file_okay=False, path_type=Path))
@json_option
@project_options
def download(prefix: str, directory: Path | None, as_json: bool) -> None:
    """Get a folder's contents, or one file, from the volume into DIRECTORY.

    DIRECTORY is by default the folder's name, and for a file the current one.
    """
    progress = current_client(FileClient).download(prefix, directory, check=False)
    print_transfer("Downloaded", progress, as_json)
    click.get_current_context().exit(int(bool(progress.failed)))
