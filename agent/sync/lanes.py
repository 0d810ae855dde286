"""Runs requests to the store in the background, in thread pools that do not wait for each other."""

from __future__ import annotations

import contextlib
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field

from agent.core.errors import StoreError, is_outage
from agent.core.transfer.progress import Progress
from agent.core.transfer.workers import MAX_STORE_FAILURES_IN_A_ROW, Workers

SAVES, BACKLOG, DELETES = "saves", "backlog", "deletes"
WIDTHS = {SAVES: 16, BACKLOG: 16, DELETES: 32, "small": 56, "large": 4}
JUST_NOW_S = 0.2

NewExecutor = Callable[[int], Executor]


@dataclass(eq=False)
class Task:
    lane: str  # the name's last word is a key of WIDTHS, which gives the number of threads
    work: Callable[[Workers, Progress], object]
    when_done: Callable[[Task], None]  # called by `collect`, in its caller's thread
    progress: Progress = field(default_factory=Progress)
    result: object = None
    error: BaseException | None = None


class Lanes:
    def __init__(self, new_executor: NewExecutor = ThreadPoolExecutor) -> None:
        self._new_executor = new_executor
        self._lanes: dict[str, tuple[Executor, Workers]] = {}
        self._done: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._outages: dict[str, list[BaseException]] = {}
        self.running: set[Task] = set()
        self._ended_at = time.monotonic()

    def start(self, task: Task) -> None:
        if task.lane not in self._lanes:
            width = WIDTHS[task.lane.rpartition(" ")[2]]
            self._lanes[task.lane] = self._new_executor(width), Workers(Progress())
        self.running.add(task)
        self._lanes[task.lane][0].submit(self._run, task)

    def collect(self, wait_s: float = 0) -> bool:
        """Calls `when_done` of each task that has ended, and returns whether there was any.

        It waits up to `wait_s` for the first.
        """
        ended = list(self._ended(wait_s))
        for task in ended:
            self.running.remove(task)
            task.when_done(task)
        if not self.running:
            self._outages.clear()
        return bool(ended)

    @property
    def is_working(self) -> bool:
        return self._done.qsize() < len(self.running)

    @property
    def active_at(self) -> float:
        """When a task last made progress or ended, by the machine's own monotonic clock."""
        if time.monotonic() - self._ended_at < JUST_NOW_S:  # asking thousands of tasks takes long
            return self._ended_at
        return max([self._ended_at, *(task.progress.last_activity for task in self.running)])

    def _ended(self, wait_s: float) -> Iterator[Task]:
        with contextlib.suppress(queue.Empty):
            yield self._done.get(block=wait_s > 0, timeout=wait_s or None)
            while True:
                yield self._done.get_nowait()

    def _run(self, task: Task) -> None:
        outages = self._outages.setdefault(task.lane, [])
        try:
            task.progress.advance()
            # With the store down, every file would otherwise wait through its own retries.
            if len(outages) >= MAX_STORE_FAILURES_IN_A_ROW:
                task.error = StoreError(f"Not tried: {outages[-1]}")
            else:
                task.result = task.work(self._lanes[task.lane][1], task.progress)
                outages.clear()
        except BaseException as error:
            task.error = error
            if is_outage(error):
                outages.append(error)
        self._ended_at = time.monotonic()
        self._done.put(task)
