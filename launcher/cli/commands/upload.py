import contextlib
from pathlib import Path

import click

from agent.core import layout
from launcher.base.console import print_json, say
from launcher.base.progress import report, watched
from launcher.base.text import count, size
from launcher.cli.options import current_project, json_option, project_options
from launcher.files.folder_index import UploadOptions, upload_by_folder
from launcher.files.upkeep import tidying
from launcher.files.upload import sources_of_inputs, sources_of_path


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
    project = current_project()
    folders: tuple[str, ...] = ()
    if src:
        sources, missing = sources_of_path(project, src, dest, plain), dict[str, str]()
    else:
        both = everything or binaries == test_data
        sources, missing = sources_of_inputs(project, both or binaries, both or test_data, plain)
        folders = (layout.MODELS, layout.LOGS, layout.CHECKPOINTS)

    store = project.store
    if not dry_run:
        project.prepare_store()
    say(f"{'Comparing with' if dry_run else 'Uploading to'} {store.name}")
    chores = contextlib.nullcontext() if dry_run else tidying(store, project.reporter, folders)
    with chores, watched("Uploading") as progress:
        origin = src.resolve() if src else project.root
        upload_by_folder(store, sources, progress, UploadOptions(force, dry_run), origin)
    progress.failed |= missing
    if not dry_run:
        report("Uploaded", progress, as_json)
        return

    to_send = sorted(progress.moved, key=lambda entry: entry.path)
    if as_json:
        print_json([{"key": entry.path, "size": entry.size} for entry in to_send])
    else:
        click.echo("".join(f"{size(e.size):>10}  {e.path}\n" for e in to_send), nl=False)
    say(
        f"Dry run: would upload {count(len(to_send), 'file')} "
        f"({size(sum(e.size for e in to_send))}) and skip {len(progress.skipped):,} unchanged."
    )
    progress.raise_if_failed()
