"""Which runs a store has, and whose outputs `rm` has removed.

Both are told by the names of empty files in flat folders, which one request lists reliably.
"""

import contextlib
import posixpath
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from datetime import datetime, timedelta
from itertools import chain

from agent.core import layout
from agent.core.clock import SYSTEM_CLOCK
from agent.core.store.base import Store, put_bytes
from launcher.runs.rm_marks import REMOVED, Marks
from launcher.runs.status import RunStatus

ENTERED = f"{layout.INTERNAL}/runs"
# Only a fresh run can be missing from a list, so older weeks need not be read.
_WEEKS_READ = (-1, 0, 1)  # the last is for a launcher whose clock is ahead

_listings: ContextVar[dict[str, list[str]] | None] = ContextVar("listings", default=None)


def enter(store: Store, run_id: str) -> None:
    """Call it before a run's first record, since RunPod may leave a fresh folder out of a list."""
    put_bytes(store, entry_key(run_id), b"")


def entry_key(run_id: str) -> str:
    """For a run that is entered now. An entry whose run has no launch record does no harm."""
    return f"{week_folder(SYSTEM_CLOCK.now())}/{run_id}"


def week_folder(moment: datetime) -> str:
    """Where the runs are that were entered then, whatever the time in their ids."""
    return f"{ENTERED}/{moment:%G-W%V}"


@contextlib.contextmanager
def listing_once() -> Iterator[None]:
    """Meanwhile, this thread's calls of `run_ids` share one answer."""
    token = _listings.set({})
    try:
        yield
    finally:
        _listings.reset(token)


def run_ids(store: Store) -> list[str]:
    """Every run in the store, the oldest first."""
    if (shared := _listings.get()) is None:
        return _list_runs(store)
    if store.name not in shared:
        shared[store.name] = _list_runs(store)
    return list(shared[store.name])


def _list_runs(store: Store) -> list[str]:
    weeks = [week_folder(SYSTEM_CLOCK.now() + timedelta(weeks=n)) for n in _WEEKS_READ]
    with ThreadPoolExecutor() as pool:
        entered = pool.map(lambda week: _names_in(store, week), weeks)
        folders = (item.key for item in store.children(layout.RUNS) if item.key.endswith("/"))
        listed = {folder.split("/")[1] for folder in folders}
        unlisted = list(set[str]().union(*entered) - listed)
        launches = pool.map(store.stat, (layout.record(each, "launch") for each in unlisted))
        return sorted(listed.union(i for i, found in zip(unlisted, launches, strict=True) if found))


def keys_about(store: Store, forgotten: Sequence[str]) -> set[str]:
    """What there is to delete here when these runs' records go."""
    ids = set(forgotten)
    about = chain(store.walk(ENTERED), store.children(REMOVED)) if ids else ()
    return {item.key for item in about if posixpath.basename(item.key).partition(".")[0] in ids}


def with_removals(store: Store, runs: list[RunStatus]) -> list[RunStatus]:
    """A run's own records, and so the cache of statuses, know nothing of a later `rm`."""
    if not any(run.is_over for run in runs):
        return runs
    return list(map(Marks(store).applied_to, runs))


def _names_in(store: Store, folder: str) -> set[str]:
    return {posixpath.basename(item.key) for item in store.children(folder)} - {""}
