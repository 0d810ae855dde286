import posixpath
from pathlib import Path

import click

from agent.core.transfer.pull import Pull
from launcher.base import local_state
from launcher.base.errors import ConfigError
from launcher.base.progress import report, watched
from launcher.cli.options import current_project, json_option, project_options
from launcher.files.stored_tree import clean_prefix, moved, stored_tree


@click.command()
@click.argument("prefix")
@click.argument("directory", required=False, type=click.Path(file_okay=False, path_type=Path))
@json_option
@project_options
def download(prefix: str, directory: Path | None, as_json: bool) -> None:
    """Get a folder's contents, or one file, from the volume into DIRECTORY.

    DIRECTORY is by default the folder's name, and for a file the current one.
    """
    store, prefix = current_project().store, clean_prefix(prefix)
    entries = stored_tree(store, prefix, with_outputs=True)
    if not entries:
        raise ConfigError(f"Nothing is under {prefix!r} in {store.name}. See `launcher ls`.")
    name = posixpath.basename(prefix)
    is_file = entries[0].path == prefix and entries[0].kind != "dir"
    directory = directory or Path("." if is_file else name)
    directory.mkdir(parents=True, exist_ok=True)
    with watched("Downloading") as progress:
        pull = Pull(store, directory, progress, local_state.hash_cache(directory.resolve()))
        pull.run(moved(entries, prefix, name if is_file else ""))
    report("Downloaded", progress, as_json)
