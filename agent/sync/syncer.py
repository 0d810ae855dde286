"""Drives the engine for one run: it restores before the job, syncs beside it, and finishes."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping
from functools import cached_property

from agent.core import layout, process_tree
from agent.core.records.run import Outcome, RunRecords
from agent.core.results.inventory import Inventory
from agent.core.results.joining import read_joined
from agent.core.results.places import DECLARED, FOUND
from agent.core.transfer.progress import Progress, TransferCancelledError
from agent.core.transfer.scan import Source
from agent.runtime.background import Tolerant
from agent.runtime.backlog import Backlog
from agent.sync.assembly import Assembly
from agent.sync.elsewhere import UnsavedModelSearch
from agent.sync.engine import Engine
from agent.sync.finishing import Finish
from agent.sync.restoring import Restored, Restorer

POLL_S = 0.5
MAX_SCANNING_SHARE = 0.003  # the share of one core that scans may use, however large the tree
MAX_POLL_S = 20.0
COSTLY_FROM_S = 30.0  # a scan that calls for a longer pause than this lengthens it at once
# The pause between two searches for an unsaved model grows from the first to the second.
SEARCH_ELSEWHERE_S = (1.0, 30.0)
LASTING_S = 1.5
NICENESS = 10


def next_pause_s(pause_s: float, scan_cpu_s: float) -> float:
    """Returns the pause before the next scan, given the CPU time that the last one took.

    One costly scan, as at a save, lengthens the pause only a little. A vast tree does so at once.
    """
    wanted_s = scan_cpu_s / MAX_SCANNING_SHARE
    reachable_s = 1.1 * pause_s + max(0, wanted_s - COSTLY_FROM_S) / 10
    return max(POLL_S, min(wanted_s, reachable_s, MAX_POLL_S))


class Syncer:
    """The only part of this package that a run calls. A lock lets one thread use the engine."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly, self._spec, self._records = assembly, assembly.spec, assembly.records
        self._lock, self._halted = threading.Lock(), threading.Event()
        self._started_at_ns = time.time_ns()
        self._elsewhere: UnsavedModelSearch | None = None
        self._job_output: Callable[[], str] = str
        self.backlog = Backlog()  # as last seen; reading it never blocks

    @property
    def inventory(self) -> Inventory:
        return self._engine.ledger.inventory()

    @property
    def earlier(self) -> RunRecords | None:
        """The records that this node left in the run that is resumed, if there is one."""
        resumes, node = self._spec.resumes, self._assembly.pod.node
        return (
            RunRecords(self._records.store, layout.node(resumes.run_id, node)) if resumes else None
        )

    def scanned(self) -> Mapping[str, Source]:
        """The job's results as they were last seen, by path. It never blocks."""
        return self._engine.scan.sources

    def prepare(self, progress: Progress) -> None:
        """Call it before any download, which could overwrite what a restart has left unsaved."""

        def read_earlier() -> Inventory | None:
            if not (resumes := self._spec.resumes):
                return None
            source = RunRecords(self._records.store, resumes.run_id)
            return read_joined(source, resumes.unproven, self._assembly.pod.node)

        with self._lock:
            self._restorer.prepare(self._assembly.workspace.is_unsaved, read_earlier, progress)

    def restore_declared(self, progress: Progress) -> Restored:
        with self._lock:
            return self._restorer.restore(DECLARED, progress)

    def restore_found(self, progress: Progress) -> Restored:
        """Call it after `setup`, which expects a clean copy. Later changes are the command's."""
        with self._lock:
            restored = self._restorer.restore(FOUND, progress)
            self._restorer.begin()
        # One tick of the file system's clock, so that any change shows in an mtime.
        time.sleep(0.01)
        return restored

    def start(self, job_output: Callable[[], str]) -> None:
        self._job_output, self._elsewhere = job_output, self._assembly.elsewhere()
        threading.Thread(target=self._keep_syncing, daemon=True).start()

    def halt(self) -> None:
        """Stops the scans, which could take the closed files of a dying job for finished ones."""
        self._halted.set()

    def note_stop(self, open_files: Collection[str]) -> None:
        """Notes which saves are under way. Call it with the job frozen, just before the signal."""
        self.halt()
        if self._lock.acquire(timeout=0.5):  # a later scan would see the job after the signal
            try:
                self._engine.note_stop(open_files)
            finally:
                self._lock.release()

    def finish(self, outcome: Outcome, progress: Progress) -> list[str]:
        """Stores all that the job left, and returns the declared files that can never be saved.

        It may be called again after a failure.
        """
        with self._lock:
            unsaveable = Finish(self._engine, outcome, progress).run()
            self._note_backlog()
            Tolerant("elsewhere", self._search_elsewhere)()
            return unsaveable

    def finish_empty(self, outcome: Outcome) -> None:
        """Records the outcome of a run whose job never started."""
        with self._lock:
            self._engine.ledger.set_state(self._engine.ledger.partial, outcome)
            self._engine.ledger.write()

    @cached_property
    def _engine(self) -> Engine:
        return self._assembly.engine(self._open_files_of_running_job)

    @cached_property
    def _restorer(self) -> Restorer:
        return Restorer(self._engine, self._started_at_ns)

    def _open_files_of_running_job(self) -> Collection[str]:
        found = process_tree.files_being_written()
        if self._halted.is_set():
            raise TransferCancelledError
        if self._elsewhere:
            self._elsewhere.add_open(found)
        return found

    def _keep_syncing(self) -> None:
        if sys.platform == "linux":  # there it affects only this thread, and those that it starts
            with contextlib.suppress(OSError):
                os.nice(NICENESS)

        def locked(task: Callable[[], object]) -> None:
            with self._lock, contextlib.suppress(TransferCancelledError):
                if not self._halted.is_set():
                    task()

        def search_elsewhere() -> None:
            self._open_files_of_running_job()
            self._search_elsewhere(LASTING_S)

        sync = Tolerant("sync", lambda: locked(self._engine.tick))
        watch = Tolerant("elsewhere", lambda: locked(search_elsewhere))
        record = Tolerant("sync", lambda: locked(self._engine.record))
        began = searched_at = time.monotonic()
        pause_s = POLL_S
        while not self._halted.wait(pause_s):
            cpu_before = time.thread_time()
            sync()
            pause_s = next_pause_s(pause_s, time.thread_time() - cpu_before)
            locked(self._note_backlog)
            self._await_uploads(pause_s)
            record()
            moment, (least_s, most_s) = time.monotonic(), SEARCH_ELSEWHERE_S
            if moment - searched_at >= min(max(least_s, (moment - began) / 5), most_s):
                searched_at = moment
                watch()

    def _note_backlog(self) -> None:
        self.backlog = self._engine.backlog()

    def _await_uploads(self, at_most_s: float) -> None:
        """Waits briefly for uploads, so that they are recorded before the next scan is due."""
        until = time.monotonic() + min(at_most_s, 2 * POLL_S)
        while self._engine.lanes.is_working and time.monotonic() < until:
            if self._halted.wait(0.05):
                return

    def _search_elsewhere(self, lasting_s: float = 0) -> None:
        if self._elsewhere:
            self._elsewhere.add_named_in(
                self._job_output()[-4096:] if lasting_s else self._job_output()
            )
            self._elsewhere.add(self._engine.scan.walk.links_out.values())
            self._elsewhere.search(lasting_s)
