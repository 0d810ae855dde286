"""The threads of one transfer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from agent.core.errors import CorruptObjectError, MayflyError, MissingObjectError, is_outage
from agent.core.transfer.progress import Progress, TransferCancelledError

T = TypeVar("T")
U = TypeVar("U")

FILE_WORKERS = 32
CHUNK_WORKERS = 24
PACK_WORKERS = 12  # each holds a pack in memory
# With the store down, every file would otherwise wait through its own retries.
MAX_STORE_FAILURES_IN_A_ROW = 8


class Workers:
    """Files and chunks have separate pools, so that a file that waits never starves its chunks."""

    def __init__(self, progress: Progress) -> None:
        self.files = ThreadPoolExecutor(FILE_WORKERS)
        self.packs = ThreadPoolExecutor(PACK_WORKERS)
        self._chunks = ThreadPoolExecutor(CHUNK_WORKERS)
        # Threads that make many quick system calls at once spend their time trading the GIL.
        # And malloc keeps for each thread as much as that has ever needed.
        self._small_files = ThreadPoolExecutor(1)
        self._progress = progress
        self._tasks: list[Future[None]] = []
        self._store_failures: list[str] = []

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self._progress.cancel()
        for pool in (self.files, self.packs, self._chunks, self._small_files):
            # A request left in flight could land after a later transfer's.
            pool.shutdown(wait=kind is not KeyboardInterrupt, cancel_futures=True)

    def start(
        self, pool: ThreadPoolExecutor, paths: Sequence[str], task: Callable[..., None], *args: Any
    ) -> None:
        """Run a task; if it fails, `paths` are reported as failed and the rest goes on."""
        self._tasks.append(pool.submit(self._guarded, paths, task, *args))

    def finish(self) -> None:
        for task in self._tasks:
            task.result()
        self._tasks.clear()

    def in_turn(self, task: Callable[..., U], *args: Any) -> U:
        """Run a task that reads or writes many small files, in the one thread for those."""
        return self._small_files.submit(task, *args).result()

    def each_chunk(self, task: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """Map in parallel. No chunk is still running when this returns or raises."""
        items = list(items)
        if len(items) == 1:
            return [task(items[0])]
        futures = [self._chunks.submit(task, item) for item in items]
        try:
            return [future.result() for future in futures]
        finally:
            wait([future for future in futures if not future.cancel()])

    def _guarded(self, paths: Sequence[str], task: Callable[..., None], *args: Any) -> None:
        self._progress.advance()
        failures = self._store_failures
        if len(failures) >= MAX_STORE_FAILURES_IN_A_ROW:
            self._progress.failed.update(dict.fromkeys(paths, f"Not tried: {failures[-1]}"))
            return
        try:
            task(*args)
            self._store_failures = []
        except TransferCancelledError:
            raise
        except (MayflyError, OSError) as error:
            self._progress.failed.update(dict.fromkeys(paths, str(error)))
            self._progress.causes.update(dict.fromkeys(paths, error))
            if isinstance(error, (CorruptObjectError, MissingObjectError)):
                self._progress.damaged.update(paths)
            elif is_outage(error):
                self._progress.met_outage = True
                self._store_failures.append(str(error))
