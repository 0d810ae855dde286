"""Follows each file from scan to scan, to tell when it has settled."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from agent.core.clock import Clock
from agent.core.results.formats import Verdict, judge_file
from agent.core.results.names import is_log
from agent.core.transfer.scan import Signature, Source

QUIET_S = 1.0
ASK_AGAIN_S = 3.0  # how often to ask again whether an open file has been closed

# Returns the local paths that the job has open for writing.
OpenFiles = Callable[[], Collection[str]]


@dataclass
class FileActivity:
    """What is known of one file in its current state. Times are the clock's monotonic ones."""

    source: Source
    since: float  # it has been unchanged and closed since this time
    began: float  # when it was first seen to differ from its last settled state
    # The signature of the state that was seen before this one.
    before: Signature | None = None
    is_open: bool = False
    # It was seen open in this state, so its writer may have died in the middle.
    was_open: bool = False
    settled: bool = False
    _verdict: Verdict | None = None

    @property
    def verdict(self) -> Verdict:
        if self._verdict is None:
            is_file = self.source.entry.kind == "file"
            self._verdict = judge_file(self.source) if is_file else Verdict.SOUND
        return self._verdict

    @property
    def was_renamed(self) -> bool:
        """Whether another file was renamed over it, as a script does to save atomically."""
        return self.before is not None and self.before[3] != self.source.signature[3]


class Activity:
    def __init__(self, clock: Clock, open_files: OpenFiles) -> None:
        self._clock, self._open_files = clock, open_files
        self._seen: dict[str, FileActivity] = {}
        self._scanned_at = self._asked_at = clock.monotonic()

    def __getitem__(self, source: Source) -> FileActivity:
        return self._seen[source.entry.path]

    def note(self, sources: Mapping[str, Source]) -> None:
        """Takes in a new scan. No file counts as settled until `settle` is called."""
        moment, wall_ns = self._clock.monotonic(), self._clock.time() * 1e9
        earlier, self._seen = self._seen, {}
        for path, source in sources.items():
            seen = earlier.get(path)
            if seen is None or seen.source.signature != source.signature:
                # Scans of a large tree are far apart, so the file's own times date the change.
                age_s = (wall_ns - max(source.signature[1:3])) / 1e9
                since = moment - min(max(0, age_s), moment - self._scanned_at)
                new = FileActivity(source, since, since, seen.source.signature if seen else None)
                if seen and not seen.settled:
                    new.began, new.is_open = seen.began, seen.is_open
                seen = new
            self._seen[path] = seen
        self._scanned_at = moment

    def settle(self) -> None:
        """Marks the files that have settled. Call it only while the job runs.

        Asking which files are open is costly, so it asks only when a file could settle, or after
        ASK_AGAIN_S.
        """
        moment, waiting = self._clock.monotonic(), []
        for seen in self._seen.values():
            entry = seen.source.entry
            if seen.settled:
                continue
            if entry.kind != "file" or is_log(entry.path):
                seen.settled = moment - seen.since >= QUIET_S
            else:
                waiting.append(seen)
        is_due = moment - self._asked_at >= ASK_AGAIN_S
        quiet = [seen for seen in waiting if moment - seen.since >= QUIET_S]
        if waiting and (is_due or any(not seen.is_open for seen in quiet)):
            self._asked_at = moment
            self.note_open(self._open_files())
            for seen in waiting:
                seen.settled = moment - seen.since >= QUIET_S

    def note_open(self, open_files: Collection[str]) -> None:
        moment = self._clock.monotonic()
        for seen in self._seen.values():
            if not (seen.settled or is_log(seen.source.entry.path)):
                was_open, seen.is_open = seen.is_open, seen.source.local in open_files
                seen.was_open |= seen.is_open
                if seen.is_open or (was_open and seen.was_open):  # it is open, or only just closed
                    seen.since = moment
