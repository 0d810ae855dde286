"""Reads a run's log from the store, a little more each time."""

from collections.abc import Iterator

from agent import layout
from agent.logs.run_log import SEGMENT_BYTES
from agent.store.base import Store


class LogReader:
    def __init__(self, store: Store, run_id: str) -> None:
        self._store, self._run_id = store, run_id
        self._number, self._offset = 1, 0

    def read_new(self) -> Iterator[bytes]:
        while True:
            # Asked first: once the next segment exists, this one is final.
            has_next = self._store.stat(layout.log_segment(self._run_id, self._number + 1))
            data = self._store.get(layout.log_segment(self._run_id, self._number)) or b""
            if len(data) > self._offset:
                yield data[self._offset :]
                self._offset = len(data)
            if not has_next:
                return
            self._number, self._offset = self._number + 1, 0

    def read_end(self) -> bytes:
        segments = sorted(s.key for s in self._store.children(f"{layout.LOGS}/{self._run_id}"))
        return b"".join(self._store.get(key) or b"" for key in segments[-2:])


class PrefixedLines:
    """Whole lines only, so that several logs can share one screen."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self._partial = prefix.encode(), b""

    def feed(self, data: bytes, final: bool = False) -> bytes:
        *lines, self._partial = (self._partial + data).split(b"\n")
        if self._partial and (final or len(self._partial) > SEGMENT_BYTES):
            lines, self._partial = [*lines, self._partial], b""
        shown = (line.rstrip(b"\r").rpartition(b"\r")[2] for line in lines)
        return b"".join(self._prefix + line + b"\n" for line in shown)
