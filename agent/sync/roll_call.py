"""Confirms many small uploads with one listing, in place of a request for each."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from agent.core.clock import Clock
from agent.core.store.base import Store, Stored
from agent.core.transfer.manifest import Entry
from agent.core.transfer.push import MAX_LISTED
from agent.sync.lanes import Lanes, Task

FROM_UPLOADS = 20  # with fewer under way, each asks for itself
FROM_FILES_OF_A_SAVE = 200  # a smaller save is recorded sooner without
EVERY_FILES, EVERY_S = 1000, 2.0


class _Waiting(NamedTuple):
    entry: Entry
    when_called: Callable[[bool], None]


class RollCall:
    """An ETag proves the bytes, but a store can acknowledge a write and lose it."""

    def __init__(self, store: Store, lanes: Lanes, clock: Clock) -> None:
        self._store, self._lanes, self._clock = store, lanes, clock
        self._waiting: list[_Waiting] = []
        self._since_s, self._called = 0.0, 0
        self.is_open = True  # until a listing is of no more use, or would come too late
        self.expected = 0  # uploads under way that may join

    def join(self, entry: Entry, when_called: Callable[[bool], None]) -> None:
        """`when_called` is told whether a listing has shown the entry."""
        if not self._waiting:
            self._since_s = self._clock.monotonic()
        self._waiting.append(_Waiting(entry, when_called))

    def start_if_due(self) -> None:
        # Each listing shows the earlier files again, so they come ever more seldom in one burst.
        rounds = 1 + self._called / EVERY_FILES
        is_late = self._clock.monotonic() - self._since_s >= EVERY_S * rounds
        is_full = len(self._waiting) >= EVERY_FILES * rounds
        if self._waiting and (is_late or is_full or not (self.expected and self.is_open)):
            self._called = self._called + len(self._waiting) if self.expected else 0
            by_run_folder: dict[str, list[_Waiting]] = {}
            for each in self._waiting:
                by_run_folder.setdefault(each.entry.key.partition("/")[0], []).append(each)
            self._waiting = []
            for waiting in by_run_folder.values():
                folder = posixpath.commonpath([posixpath.dirname(w.entry.key) for w in waiting])
                listing = partial(_list, self._store, folder)
                self._lanes.start(Task("checks small", listing, partial(self._call, waiting)))

    def _call(self, waiting: list[_Waiting], task: Task) -> None:
        listed = task.result if isinstance(task.result, dict) else {}
        self.is_open &= len(listed) < MAX_LISTED  # later files would not be on it
        for entry, when_called in waiting:
            found = listed.get(entry.key)
            when_called(bool(found and (found.size, found.version) == (entry.size, entry.version)))


def _list(store: Store, folder: str, *_: object) -> dict[str, Stored]:
    return {item.key: item for item in store.glance(folder, MAX_LISTED)}
