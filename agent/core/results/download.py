"""Downloads files that a run's inventory names."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from agent.core.store.base import Store
from agent.core.transfer.hash_cache import HashCache
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from agent.core.transfer.pull import Pull


def pull_stored(
    store: Store,
    entries: Sequence[Entry],
    target: Path,
    progress: Progress,
    cache: HashCache | None = None,
    may_be_newer: Collection[str] = (),
) -> None:
    """Downloads these entries, and names the failures in `progress`.

    A pod can die after it has replaced a file at its plain key and before it has updated the
    inventory. The object is then whole, but newer than its entry. For the paths in `may_be_newer`,
    such an object is downloaded as it is and does not count as damaged.
    """
    Pull(store, target, progress, cache or HashCache()).run(entries)
    newer = []
    for entry in entries:
        if entry.path in progress.damaged and entry.path in may_be_newer:
            found = store.stat(entry.key)
            if found and not found.still_is(entry.size, entry.version):
                del progress.failed[entry.path]
                progress.damaged.remove(entry.path)
                unhashed = replace(entry, hash="", chunks=(), pieces=())
                newer.append(replace(unhashed, size=found.size, version=found.version))
    if newer:
        Pull(store, target, progress, cache or HashCache()).run(newer)
