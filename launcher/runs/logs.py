"""Reads a run's log from the store, a little more each time."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from agent.core import layout
from agent.core.errors import StoreError
from agent.core.records.log import PROMPT_FOR_S, SEGMENT_BYTES, last_lines
from agent.core.records.model import LaunchRole
from agent.core.records.run import RunRecords
from agent.core.records.wishes import Wish
from agent.core.store.base import Store
from launcher.runs.fleet import Fleet
from launcher.runs.status import RunStatus
from launcher.runs.wishes import state_wish

MAX_PREFIX = 40
FOLLOW_FOR, REST_AFTER_REFUSAL = timedelta(hours=1), timedelta(minutes=5)


class LogReader:
    def __init__(self, store: Store, run_id: str) -> None:
        self._store, self._run_id = store, run_id
        self._number, self._offset = 1, 0

    def read_new(self) -> Iterator[bytes]:
        """What has been added to the log since the last call."""
        while True:
            # This is asked first: once the next segment exists, this one is final.
            has_next = self._store.stat(layout.log_segment(self._run_id, self._number + 1))
            data = self._store.get(layout.log_segment(self._run_id, self._number)) or b""
            if len(data) > self._offset:
                yield data[self._offset :]
                self._offset = len(data)
            if not has_next:
                return
            self._number, self._offset = self._number + 1, 0

    def read_end(self) -> bytes:
        """The last two segments, since the very last may have only just begun."""
        listed = self._store.children(f"{layout.LOGS}/{self._run_id}")
        segments = sorted(item.key for item in listed if item.key.endswith(".log"))
        return b"".join(self._store.get(key) or b"" for key in segments[-2:])


def log_of(run: RunStatus) -> str:
    """Whose log to show. A member that never got its turn has only its pod's, with the setup."""
    return run.run_id if run.phases or run.is_guest else run.pod_run_id


def log_tail(store: Store, run: RunStatus) -> list[str]:
    result = RunRecords(store, log_of(run)).result()
    return result.log_tail if result else last_lines(LogReader(store, log_of(run)).read_end())


class PrefixedLines:
    """Puts a prefix before each line, and holds back a partial one, so that logs can be mixed."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self._partial = prefix.encode(), b""

    def feed(self, data: bytes, final: bool = False) -> bytes:
        *lines, self._partial = (self._partial + data).split(b"\n")
        if self._partial and (final or len(self._partial) > SEGMENT_BYTES):
            lines, self._partial = [*lines, self._partial], b""
        shown = (line.rstrip(b"\r").rpartition(b"\r")[2] for line in lines)
        return b"".join(self._prefix + line + b"\n" for line in shown)


class LogsSideBySide:
    """The logs of several runs, of their nodes and of their shared pods, each with its prefix."""

    def __init__(self, store: Store, runs: Sequence[RunStatus]) -> None:
        names = {log_id: name for run in runs for log_id, name in _logs_of(run).items()}
        self._store, self._is_mixed = store, len(names) > 1
        self._width = min(max(map(len, names.values()), default=0), MAX_PREFIX)
        self._readers: dict[str, LogReader] = {}
        self._lines: dict[str, PrefixedLines] = {}

    def read_new(self, runs: Sequence[RunStatus]) -> Iterator[bytes]:
        """A run that was not given at first, such as a retry, joins the others."""
        is_final: dict[str, bool] = {}
        for run in runs:
            is_queued = run.is_queued or (run.role is LaunchRole.MEMBER and not run.phases)
            for log_id, name in _logs_of(run).items():
                self._readers.setdefault(log_id, LogReader(self._store, log_id))
                self._lines.setdefault(log_id, PrefixedLines(f"{name:{self._width}} | "))
                if not (is_queued and log_id == run.run_id):
                    is_final[log_id] = run.is_over and is_final.get(log_id, True)
        for log_id in (log_id for log_id in self._readers if log_id in is_final):
            lines = self._lines[log_id] if self._is_mixed else None
            for data in self._readers[log_id].read_new():
                yield lines.feed(data) if lines else data
            if lines and is_final[log_id]:
                yield lines.feed(b"", final=True)


def _logs_of(run: RunStatus) -> dict[str, str]:
    """The prefix of each log that belongs to the run, by the log's id."""
    if run.role is LaunchRole.CLUSTER:
        return {layout.node(run.run_id, n): f"{run.name} node {n}" for n in range(run.nodes)}
    if run.role is LaunchRole.MEMBER and not run.is_guest:
        pod_name = "-".join(run.pod_run_id.split("-")[2:4])  # DATE-TIME-pod-1-SUFFIX is pod-1
        return {run.pod_run_id: pod_name, run.run_id: run.name}
    return {run.run_id: run.name}


class Following:
    """Asks agents to send their logs promptly, which they do unasked only for a while."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._until: dict[str, datetime] = {}
        self._rests_until = fleet.clock.now()

    def renew(self, runs: Sequence[RunStatus]) -> None:
        if (now := self._fleet.clock.now()) < self._rests_until:
            return
        for run in (run for run in runs if not (run.is_over or run.is_queued)):
            log_id, began_at = log_of(run), run.phases[0].began_at if run.phases else run.created_at
            is_new = not run.heartbeat_at and log_id == run.run_id
            is_new |= (now - began_at).total_seconds() < PROMPT_FOR_S
            if not is_new and self._until.get(log_id, now) < now + FOLLOW_FOR / 4:
                try:
                    state_wish(self._fleet.records(log_id), Wish(followed_until=now + FOLLOW_FOR))
                except StoreError:  # as for a key that only reads, which gets the log later
                    self._rests_until = now + REST_AFTER_REFUSAL
                    return
                self._until[log_id] = now + FOLLOW_FOR
