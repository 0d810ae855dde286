"""What upload, download, ls and rm print."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from launcher.base.text import count, size, transfer_summary
from launcher.files.stored_tree import clean_prefix
from launcher.terminal.output import echo, print_json, say

if TYPE_CHECKING:
    from launcher.api.files import FileClient
    from launcher.runs.rm import Removal

MAX_FAILURES_SHOWN = 20
MAX_REMOVALS_SHOWN = 10


def print_transfer(verb: str, progress: Progress, as_json: bool) -> None:
    for path, why in list(progress.failed.items())[:MAX_FAILURES_SHOWN]:
        say(f"Failed: {path}: {why}")
    if as_json:
        print_json(
            {
                "transferred": len(progress.moved),
                "transferred_bytes": progress.moved_bytes,
                "skipped": len(progress.skipped),
                "skipped_bytes": progress.skipped_bytes,
                "failed": progress.failed,
                "seconds": round(time.monotonic() - progress.started, 3),
            }
        )
    echo(transfer_summary(verb, progress), err=as_json)


def print_dry_upload(progress: Progress, as_json: bool) -> None:
    to_send = sorted(progress.moved, key=lambda entry: entry.path)
    if as_json:
        print_json([{"key": entry.path, "size": entry.size} for entry in to_send])
    else:
        echo("".join(f"{size(e.size):>10}  {e.path}\n" for e in to_send), nl=False)
    say(
        f"Dry run: would upload {count(len(to_send), 'file')} "
        f"({size(sum(e.size for e in to_send))}) and skip {len(progress.skipped):,} unchanged."
    )


def print_listing(client: "FileClient", prefix: str, depth: int | None, as_json: bool) -> None:
    entries, prefix = client.ls(prefix), clean_prefix(prefix)
    files = [entry for entry in entries if entry.kind != "dir"]
    if as_json:
        print_json([{"key": e.path, "size": e.size, "packed": e.is_packed} for e in files])
        return
    if depth is not None and prefix:
        depth += len(prefix.split("/"))
    sizes = _sizes_down_to(depth, entries)
    lines = (f"{size(n):>10}  {k if k.isprintable() else repr(k)}\n" for k, n in sizes.items())
    echo("".join(lines), nl=False)
    say(f"{count(len(files), 'file')}, {size(sum(entry.size for entry in files))}.")
    if not prefix and (own := client.internal_bytes()):
        say(f"Packs, code and earlier inputs take {size(own)}; see `launcher rm --unused`.")


def _sizes_down_to(levels: int | None, entries: Sequence[Entry]) -> Counter[str]:
    """The size of each file and empty folder. What lies deeper is added up by folder."""
    parents = {entry.path.rpartition("/")[0] for entry in entries}
    sizes = Counter[str]()
    for entry in entries:
        if entry.kind != "dir" or entry.path not in parents:
            path = "/".join(entry.path.split("/")[:levels])
            is_folder = entry.kind == "dir" or path != entry.path
            sizes[f"{path}/" if is_folder else path] += entry.size
    return sizes


def announce_removal(removal: "Removal") -> None:
    for entry in removal.files[:MAX_REMOVALS_SHOWN]:
        say(f"  {entry.path}")
    if len(removal.files) > MAX_REMOVALS_SHOWN:
        say(f"  and {len(removal.files) - MAX_REMOVALS_SHOWN:,} more")
    for run_id, number in Counter(removal.spared.values()).items():
        say(f"Keeping {count(number, 'file')} that {run_id}, a later attempt, still needs.")


def describe_removal(removal: "Removal") -> tuple[str, str]:
    """In words, what is deleted and how much space that frees."""
    parts = [count(len(removal.files), "file")] if removal.prefixes else []
    if removal.unused:
        parts.append("what is unused")
    return " and ".join(parts), size(removal.freed_bytes)
