from pathlib import Path

import click

from launcher.api.files import FileClient
from launcher.cli.options import current_client, json_option, project_options
from launcher.views.files import print_dry_upload, print_transfer


@click.command()
@click.argument("src", required=False, type=click.Path(exists=True, path_type=Path))
@click.argument("dest", required=False)
@click.option("--binaries", is_flag=True, help="The binaries, to binaries/NAME.")
@click.option("--test-data", is_flag=True, help="The data, to test_data/REL.")
@click.option("--all", "everything", is_flag=True, help="Both. This is the default.")
@click.option("--force", is_flag=True, help="Send unchanged files too.")
@click.option("--plain", is_flag=True, help="No packs: every file is visible on the volume.")
@click.option("--dry-run", is_flag=True, help="List what would be sent.")
@json_option
@project_options
def upload(
    src: Path | None,
    dest: str | None,
    binaries: bool,
    test_data: bool,
    everything: bool,
    force: bool,
    plain: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Put the project's inputs, or any SRC, on the volume, sending only what changed.

    Without [inputs], they are the programs in target/release/examples and the files in test_data.
    DEST is a path on the volume, by default the name of SRC.
    """
    if src and (binaries or test_data or everything):
        raise click.UsageError("Give either SRC or --binaries, --test-data and --all.")
    both = everything or binaries == test_data
    progress = current_client(FileClient).upload(
        src,
        dest,
        binaries=both or binaries,
        data=both or test_data,
        force=force,
        plain=plain,
        dry_run=dry_run,
        check=False,
    )
    if dry_run:
        print_dry_upload(progress, as_json)
        progress.raise_if_failed()
    else:
        print_transfer("Uploaded", progress, as_json)
        click.get_current_context().exit(int(bool(progress.failed)))
