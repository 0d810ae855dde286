"""What upload, download, ls and rm print."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from agent.core.condensing import without_controls
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from launcher.base.text import count, size, transfer_summary
from launcher.files.stored_tree import clean_prefix
from launcher.terminal.output import echo, print_json, say

if TYPE_CHECKING:
    from launcher.api.files import FileClient
    from launcher.runs.rm import Removal
    from launcher.runs.rm_sizes import Usage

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


def print_usage(rows: Sequence["Usage"], by: str, as_json: bool) -> None:
    if as_json:
        print_json(rows)
        return
    names = {"run": ("STATUS", "PROJECT", "GROUP", "RUN"), "group": ("RUNS", "PROJECT", "GROUP")}
    headers = ("SIZE", "RESULTS", "CHECKPOINTS", "LOGS", *names.get(by, ("RUNS", "PROJECT")))
    table = [headers]
    for row in rows:
        sizes = map(size, (row.size, row.results, row.checkpoints, row.logs))
        cells = (
            *sizes,
            row.status or f"{row.runs:,}",
            row.project,
            row.group or "-",
            row.run_id or "",
        )
        table.append(cells[: len(headers)])
    # rich would take many seconds to lay out thousands of rows.
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table))
    say(
        f"{count(sum(row.runs for row in rows), 'run')}, {size(sum(row.size for row in rows))}. "
        "`launcher ls --depth 1` also counts inputs and code."
    )


def announce_removal(removal: "Removal", in_full: bool = False) -> None:
    """`in_full` leaves nothing out, and puts what would go on stdout."""
    from launcher.files.run_folders import run_of  # which a transfer has no time to import

    by_run = Counter[str]()
    for key, size_bytes in removal.objects.items():
        by_run[run_of(key)] += size_bytes
    going = [f"{r.run_id}  {r.name}  {r.status}  {size(by_run[r.run_id])}" for r in removal.runs]
    going += [entry.path for entry in removal.files if removal.covers(entry.path)]
    _print_some([f"  {line}" for line in going], echo if in_full else say, in_full)
    is_named = bool(removal.names)
    kept = [
        f"Keeping {run_id}, since {kept.why}."
        for run_id, kept in sorted(removal.kept.items(), key=lambda item: item[1].is_as_asked)
        if is_named or not kept.is_as_asked
    ]
    _print_some(kept, say, in_full)
    for run_id, number in Counter(removal.spared.values()).items():
        say(f"Keeping {count(number, 'file')} that {run_id}, a later attempt, still needs.")


def _print_some(lines: Sequence[str], write: Callable[[str], None], in_full: bool) -> None:
    shown = lines if in_full else lines[:MAX_REMOVALS_SHOWN]
    for line in shown:
        write(line)
    if len(lines) > len(shown):
        write(f"  and {len(lines) - len(shown):,} more")


def describe_removal(removal: "Removal") -> tuple[str, str]:
    """In words, what is deleted and how much space that frees."""
    parts = []
    if removal.runs:
        of = "the checkpoints of " if removal.request.narrowing.checkpoints_only else ""
        parts.append(of + count(len(removal.runs), "run"))
    if removal.prefixes:
        parts.append(count(sum(removal.covers(entry.path) for entry in removal.files), "file"))
    if removal.unused:
        parts.append("what is unused")
    what = " and ".join(parts) or "what was left of removed runs"
    return what, size(removal.freed_bytes)


def removal_question(removal: "Removal", store_name: str, names_owners: bool) -> str:
    what, freed = describe_removal(removal)
    owners = removal.other_owners if names_owners else []
    whose = f"This touches runs of {' and '.join(owners)}. " if owners else ""
    return without_controls(f"{whose}Delete {what} from {store_name}, freeing {freed}?")
