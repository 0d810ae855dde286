"""What the store holds under a prefix, whichever tool put it there."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from msgspec.structs import replace

from agent.core import layout
from agent.core.errors import StoreError
from agent.core.results.places import parents
from agent.core.store.base import Store, Stored
from agent.core.transfer.manifest import Entry
from agent.core.transfer.scan import is_within
from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.base.text import count
from launcher.files.folder_index import FolderIndex
from launcher.files.index_copies import indexed_folders


def clean_prefix(text: str) -> str:
    """Normalises a path that the user typed. The top of the store is the empty string."""
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if re.search("[\udc80-\udcff]", text):
        raise ConfigError("A path in the store is UTF-8 text, and this one is not.")
    if ".." in parts:
        raise ConfigError(f"{text!r} leads out of the store. Write the path without '..'.")
    return "/".join(parts)


def is_under(key: str, prefix: str) -> bool:
    return not prefix or is_within(key, prefix)


def indexes_of(store: Store, prefix: str) -> list[FolderIndex]:
    """The indexes that can have entries under a prefix. At the top, those of code count too."""
    if prefix:
        folders = [prefix.partition("/")[0], *([] if "/" in prefix else [""])]
    else:
        folders = indexed_folders(store)
    return [FolderIndex(store, folder) for folder in folders]


def stored_tree(
    store: Store, prefix: str, reporter: Reporter, *, with_outputs: bool = False
) -> list[Entry]:
    """Lists the files and folders under a prefix, packed files included.

    Paths are whole keys. A file that another tool stored has a version and no hash.
    `with_outputs` also reads the manifest of each run whose outputs are under the prefix.
    """
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(_list, store, prefix)
        indexes = [index for index in indexes_of(store, prefix) if not index.is_code]
        indexed = {
            entry.path: entry
            for index in pool.map(FolderIndex.read, indexes)
            for entry in index.entries
            if is_under(entry.path, prefix)
        }
    try:
        listed = listing.result()
    except StoreError as error:
        if prefix not in indexed:
            raise
        reporter.warn(
            f"Only what Mayfly uploaded to {prefix} is seen, no other tool's files. {error}"
        )
        return list(indexed.values())

    if with_outputs and is_under(layout.MODELS, prefix.partition("/")[0]):
        outputs = list(_outputs_among(store, [*listed, f"{prefix}/"]))
        indexed |= {e.path: e for e in outputs if is_under(e.path, prefix)}
        renamed = {
            f"{folder}/"
            for entry in outputs
            if entry.is_plain and entry.key != entry.path
            for folder in set(parents(entry.key)).difference(parents(entry.path))
        }
        listed = {k: v for k, v in listed.items() if not (_is_set_aside(k) or k in renamed)}
    stat = cache(store.stat)
    tree, vanished = {}, []
    for path, entry in indexed.items():
        found = listed.pop(entry.key if entry.is_plain else path, None)
        if entry.kind != "file":
            tree[path] = entry
        elif not entry.is_plain:
            holder = stat(entry.keys[-1]) if found else None
            overlaid = found and not (holder and holder.mtime >= found.mtime)
            tree[path] = _foreign(found) if found and overlaid else entry
        elif found := found or stat(entry.key):
            tree[path] = entry if found.still_is(entry.size, entry.version) else _foreign(found)
        else:
            vanished.append(path)
    if vanished:
        reporter.warn(
            f"Something else removed {count(len(vanished), 'uploaded file')}: {vanished[0]}."
        )
    # RunPod lists a directory like an empty file, sometimes without the closing slash.
    folders = {posixpath.dirname(key.rstrip("/")) for key in (*listed, *tree)}
    for key, found in listed.items():
        if key.endswith("/") or key in folders:
            path = key.rstrip("/")
            tree.setdefault(path, Entry(path, "dir", mode=0o755, mtime_ns=int(found.mtime * 1e9)))
        else:
            tree[key] = _foreign(found)
    return sorted(tree.values(), key=lambda entry: entry.path)


def moved(entries: Iterable[Entry], prefix: str, to: str) -> list[Entry]:
    """The entries with `to` in place of the prefix; "" makes them relative to it."""
    paths = (
        (f"{to}/{entry.path[len(prefix) :].lstrip('/')}".strip("/"), entry) for entry in entries
    )
    return [replace(entry, path=path) for path, entry in paths if path]


def _outputs_among(store: Store, keys: Iterable[str]) -> Iterator[Entry]:
    from agent.core.records.run import RunRecords
    from agent.core.results.joining import joined_outputs
    from agent.core.results.manifests import read_inventory

    in_runs = (key.split("/") for key in keys if key.startswith(f"{layout.MODELS}/"))
    for *folder, run_id in {tuple(parts[:3]) for parts in in_runs if len(parts) > 3}:
        outputs = joined_outputs([read_inventory(RunRecords(store, run_id))])
        yield from moved(outputs, "", "/".join([*folder, run_id]))


def _is_set_aside(key: str) -> bool:
    """Whether this is an output under an internal key. The run's manifest has its path."""
    return key.startswith(f"{layout.MODELS}/") and f"/{layout.INTERNAL}/" in key


def _list(store: Store, prefix: str) -> dict[str, Stored]:
    listed = {item.key: item for item in store.walk(prefix)}
    if not listed and prefix and (single := store.stat(prefix)):
        return {prefix: single}
    return {key: item for key, item in listed.items() if not is_within(key, layout.INTERNAL)}


def _foreign(found: Stored) -> Entry:
    mtime_ns = int(found.mtime * 1e9)
    return Entry(
        found.key, size=found.size, mtime_ns=mtime_ns, key=found.key, version=found.version
    )
