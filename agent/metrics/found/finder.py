"""Reads every source of a job's metrics, as far as it has been written."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Callable, Mapping, Sequence

from agent.core.clock import Clock
from agent.core.metrics.series import Series
from agent.core.results.places import SHARED, scope_of
from agent.core.transfer.scan import Source
from agent.metrics.found.files import LogFile, TrainerState, kind_of
from agent.metrics.found.merging import merged
from agent.metrics.found.output_tap import OutputTap
from agent.metrics.found.printed import Printed

MAX_FILES = 32
MAX_SERIES_IN_FILES = 400
CLOCK_TICK_NS = 10**7  # a file's time can lie this far behind


class MetricFinder:
    """Make it just before the job starts. `results` gives the files as they were last scanned."""

    def __init__(
        self,
        patterns: Sequence[str],
        results: Callable[[], Mapping[str, Source]],
        clock: Clock,
        has_neighbours: bool = False,
    ) -> None:
        self.output, self.printed = OutputTap(clock), Printed(patterns)
        self._results, self._has_neighbours = results, has_neighbours
        self._began_at_ns = int(clock.time() * 1e9) - CLOCK_TICK_NS
        self._scanned: Mapping[str, Source] = {}
        self._files: dict[str, LogFile] = {}

    def read_output(self, is_over: bool = False) -> bool:
        """Whether there is anything new."""
        before = self._printed_so_far()
        self.printed.read(*self.output.take(is_over))
        if is_over:
            self.printed.finish()
        return self._printed_so_far() != before

    def read_files(self) -> bool:
        """Whether any has changed."""
        self._find_files()
        has_changed, taken = False, 0
        for file in self._files.values():
            if taken < MAX_SERIES_IN_FILES:
                with contextlib.suppress(OSError):  # what a deleted file gave is kept
                    has_changed |= file.read()
                taken += len(file.curves)
        return has_changed

    def curves(self) -> dict[str, Series]:
        return merged(self.printed.curves, list(self._files.values()))

    def _printed_so_far(self) -> object:
        return dict(self.printed.counters), sum(s.count for s in self.printed.curves.values())

    def _find_files(self) -> None:
        earlier, self._scanned = self._scanned, self._results()
        if earlier is self._scanned:
            return
        logs = (source for path, source in self._scanned.items() if kind_of(path))
        for source in sorted(filter(self._is_own, logs), key=lambda each: each.entry.mtime_ns):
            kind, key = kind_of(source.entry.path), source.local
            if kind is TrainerState:  # each checkpoint has the whole history, so the last will do
                folder = posixpath.dirname(key)
                key = posixpath.dirname(folder) if "/checkpoint-" in folder else folder
            if file := self._files.get(key):
                file.local = source.local
            elif kind and len(self._files) < MAX_FILES:
                self._files[key] = kind(source.local)

    def _is_own(self, source: Source) -> bool:
        """An input, or what an earlier attempt or another run of the pod has written, is not."""
        entry = source.entry
        may_be_anothers = self._has_neighbours and scope_of(entry.path) == SHARED
        return entry.kind == "file" and entry.mtime_ns >= self._began_at_ns and not may_be_anothers
