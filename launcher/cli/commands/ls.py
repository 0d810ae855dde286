from collections import Counter

import click

from agent.core import layout
from agent.core.errors import MayflyError
from launcher.base.console import print_json, say
from launcher.base.text import count, size
from launcher.cli.options import current_project, json_option, project_options
from launcher.files.stored_tree import clean_prefix, stored_tree


@click.command()
@click.argument("prefix", default="")
@click.option("--depth", type=click.IntRange(min=1), help="Sum up what lies deeper than this.")
@json_option
@project_options
def ls(prefix: str, depth: int | None, as_json: bool) -> None:
    """List the files on the volume, or under PREFIX, with their sizes. Packed files show too."""
    store, prefix = current_project().store, clean_prefix(prefix)
    entries = stored_tree(store, prefix)
    if prefix and not entries:
        raise MayflyError(f"Nothing is under {prefix!r} in {store.name}.")
    files = [entry for entry in entries if entry.kind != "dir"]
    if as_json:
        print_json([{"key": e.path, "size": e.size, "packed": e.is_packed} for e in files])
        return

    parents = {entry.path.rpartition("/")[0] for entry in entries}
    levels = None if depth is None else depth + len(prefix.split("/")) * bool(prefix)
    sizes = Counter[str]()
    for entry in entries:
        parts = entry.path.split("/")
        if entry.kind != "dir" or entry.path not in parents:
            is_folder = entry.kind == "dir" or parts[:levels] != parts
            sizes["/".join(parts[:levels]) + "/" * is_folder] += entry.size
    lines = (f"{size(n):>10}  {k if k.isprintable() else repr(k)}\n" for k, n in sizes.items())
    click.echo("".join(lines), nl=False)
    say(f"{count(len(files), 'file')}, {size(sum(entry.size for entry in files))}.")
    if not prefix and (own := sum(item.size for item in store.walk(layout.INTERNAL))):
        say(f"Packs, code and earlier inputs take {size(own)}; see `launcher rm --unused`.")
