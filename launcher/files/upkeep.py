"""Small chores in the store, done beside an upload so that they cost no time."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from agent.core.store.base import Store
from agent.core.transfer.sender import abort_abandoned
from launcher.base.reporter import Reporter


@contextlib.contextmanager
def tidying(store: Store, reporter: Reporter, folders: Sequence[str] = ()) -> Iterator[None]:
    """Meanwhile, makes `folders` and clears abandoned uploads. A failure is only a warning."""
    pool = ThreadPoolExecutor()
    chores: dict[str, Future[Any]] = {
        f"make {folder}/": pool.submit(store.make_folder, folder) for folder in folders
    }
    chores["clear abandoned uploads"] = pool.submit(abort_abandoned, store)
    pool.shutdown(wait=False)
    yield
    for what, chore in chores.items():
        if error := chore.exception():
            reporter.warn(f"Could not {what}: {error}")
