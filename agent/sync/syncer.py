"""Runs the syncing of outputs and checkpoints beside the job, and at its end."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Collection

import structlog

from agent import layout
from agent.errors import MayflyError
from agent.records import Outcome, RunRecords, Spec
from agent.repeating import Tolerant
from agent.store.hashing import CHUNK_BYTES
from agent.store.progress import Progress, TransferCancelledError
from agent.sync.checkpoints import CheckpointSync
from agent.sync.joining import joined_checkpoints
from agent.sync.outputs import OutputSync, read_outputs
from agent.workspace import Workspace

log = structlog.get_logger()

POLL_S = {"checkpoints": 0.5, "outputs": 1.5}
MAX_SCANNING_SHARE = 0.003  # of one core for each, however large the directories grow
MAX_POLL_S = 30.0
NICENESS = 10

OpenFiles = Callable[[], Collection[str]]


class Syncer:
    def __init__(
        self, records: RunRecords, spec: Spec, workspace: Workspace, node: int = 0
    ) -> None:
        self._records, self._spec, self._workspace = records, spec, workspace
        keep, part = spec.limits.keep_checkpoints, node if spec.nodes > 1 else None
        self.checkpoints = CheckpointSync(records, workspace, keep, part)
        # What this node left in the run that is resumed.
        earlier_id = layout.node(spec.resumes.run_id, node) if spec.resumes else None
        self.earlier = RunRecords(records.store, earlier_id) if earlier_id else None
        self.outputs = OutputSync(records, workspace, spec.model)
        self._turns = {"checkpoints": threading.Lock(), "outputs": threading.Lock()}
        self._transfers: dict[str, Progress] = {}
        self._halted = threading.Event()

    @property
    def unsaved_bytes(self) -> int:
        return self.checkpoints.unsaved_bytes + self.outputs.unsaved_bytes

    def restore(self, progress: Progress) -> bool:
        """Put back what an earlier attempt or run had saved. Whether that has checkpoints."""
        with self._turns["checkpoints"], self._turns["outputs"]:
            return self._restore(progress)

    def _restore(self, progress: Progress) -> bool:
        resumes, disk_survived = self._spec.resumes, self._workspace.is_unsaved
        if disk_survived:
            self.checkpoints.finish(None, progress)
        inherited = []
        if resumes:
            source = RunRecords(self._records.store, resumes.run_id)
            inherited = joined_checkpoints(source, resumes.unproven)
        resumed = self.checkpoints.restore(inherited, progress)
        self.outputs.reopen()
        if disk_survived:
            self.outputs.mend(progress)
        else:
            earlier = read_outputs(self.earlier) if self.earlier and resumed else None
            self.outputs.restore(earlier, progress)
        return resumed

    def start(self, open_files: OpenFiles) -> None:
        for name, tick in (("checkpoints", self.checkpoints.tick), ("outputs", self.outputs.tick)):
            arguments = (name, tick, open_files)
            threading.Thread(target=self._keep_syncing, args=arguments, daemon=True).start()

    def halt(self) -> None:
        """No scan from here on may take a dying job's files for finished ones."""
        self._halted.set()
        for progress in list(self._transfers.values()):
            progress.cancel()

    def finish(self, outcome: Outcome, progress: Progress) -> None:
        """The most valuable first, since the provider may pull the plug at any moment."""

        def outputs(up_to_bytes: float = float("inf")) -> None:
            with self._turns["outputs"]:
                self.outputs.finish(outcome, progress, up_to_bytes)

        def checkpoints() -> None:
            with self._turns["checkpoints"]:
                self.checkpoints.finish(outcome, progress)

        steps = [outputs, checkpoints]
        if outcome.status != "succeeded":
            steps = [lambda: outputs(CHUNK_BYTES), checkpoints, outputs]
        failure = None
        for step in steps:  # one that fails must not keep the others from the store
            progress.failed.clear()
            try:
                step()
            except (MayflyError, OSError) as error:
                failure = failure or error
        if failure:
            raise failure

    def _keep_syncing(
        self, name: str, tick: Callable[[OpenFiles, Progress], None], open_files: OpenFiles
    ) -> None:
        if sys.platform == "linux":  # where niceness belongs to a thread, and passes to new ones
            with contextlib.suppress(OSError):
                os.nice(NICENESS)

        def files_of_the_living_job() -> Collection[str]:
            found = open_files()
            if self._halted.is_set():
                raise TransferCancelledError
            return found

        def once() -> None:
            progress = self._transfers[name] = Progress()
            with self._turns[name], contextlib.suppress(TransferCancelledError):
                if not self._halted.is_set():
                    tick(files_of_the_living_job, progress)

        sync, pause_s = Tolerant(f"sync_{name}", once), POLL_S[name]
        while not self._halted.wait(pause_s):
            cpu_before = time.thread_time()
            sync()
            if not self._transfers[name].total_bytes:  # a round that only looked
                wanted_s = (time.thread_time() - cpu_before) / MAX_SCANNING_SHARE
                pause_s = min(max(POLL_S[name], wanted_s), 1.5 * pause_s, MAX_POLL_S)
