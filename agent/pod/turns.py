"""Hands out the members of a shared pod to its lanes, each after those that it waits for."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence

from agent.core.records.run import Member


class Turns:
    def __init__(self, members: Sequence[Member]) -> None:
        self._waiting = list(members)
        self._unfinished = {member.run_id for member in members}
        self._change = threading.Condition()

    @contextlib.contextmanager
    def take(self) -> Iterator[Member | None]:
        """Encloses one member's run. Blocks until one may start, and gives None if none is left."""
        with self._change:
            self._change.wait_for(lambda: not self._waiting or self._first_ready())
            if member := self._first_ready():
                self._waiting.remove(member)
        try:
            yield member
        finally:
            with self._change:
                self._unfinished.discard(member.run_id if member else "")
                self._change.notify_all()

    def _first_ready(self) -> Member | None:
        return next((m for m in self._waiting if self._unfinished.isdisjoint(m.after)), None)
