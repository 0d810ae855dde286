"""Which runs a store has, and whose outputs `rm` has removed.

Both are told by the names of empty files in flat folders, which one request lists reliably.
"""

import posixpath
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from agent.core import layout
from agent.core.store.base import Store, put_bytes
from launcher.runs.rm_marks import REMOVED, Mark, Marks
from launcher.runs.status import RunStatus

ENTERED = f"{layout.INTERNAL}/runs"


def enter(store: Store, run_id: str) -> None:
    """Call it before a run's first record, since RunPod may leave a fresh folder out of a list."""
    put_bytes(store, f"{ENTERED}/{run_id}", b"")


def run_ids(store: Store) -> list[str]:
    """Every run in the store, the oldest first."""
    with ThreadPoolExecutor() as pool:
        entered = pool.submit(_names_in, store, ENTERED)
        folders = (item.key for item in store.children(layout.RUNS) if item.key.endswith("/"))
        listed = {folder.split("/")[1] for folder in folders}
        unlisted = list(entered.result() - listed)
        launches = pool.map(store.stat, (layout.record(each, "launch") for each in unlisted))
        return sorted(listed.union(i for i, found in zip(unlisted, launches, strict=True) if found))


def keys_about(store: Store, forgotten: Sequence[str]) -> set[str]:
    """What there is to delete here when these runs' records go."""
    wanted = {f"{ENTERED}/{run_id}" for run_id in forgotten}
    wanted |= {mark.key(run_id) for run_id in forgotten for mark in Mark}
    folders = (ENTERED, REMOVED) if forgotten else ()
    return wanted & {item.key for folder in folders for item in store.children(folder)}


def with_removals(store: Store, runs: list[RunStatus]) -> list[RunStatus]:
    """A run's own records, and so the cache of statuses, know nothing of a later `rm`."""
    if not any(run.is_over for run in runs):
        return runs
    return list(map(Marks(store).applied_to, runs))


def _names_in(store: Store, folder: str) -> set[str]:
    return {posixpath.basename(item.key) for item in store.children(folder)} - {""}
