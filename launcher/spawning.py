"""One launch: check everything, upload, create the pods, and see them start."""

import contextlib
import dataclasses
import json
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from agent.errors import MayflyError
from agent.records import now
from launcher.console import say
from launcher.creating import Creation
from launcher.errors import ConfigError
from launcher.fleet import Fleet
from launcher.planning import PlannedRun, RunFiles, new_run_id
from launcher.providers.base import Request
from launcher.run_status import RunStatus, derive_status
from launcher.starting import await_first_heartbeat

CONCURRENT_CREATES = 16
HOST_FAULTS = ("bad_host", "start_timeout")


class Files(Protocol):
    def check(self, run: PlannedRun) -> None: ...
    def describe(self) -> str: ...
    def upload(self) -> dict[str, RunFiles]: ...


class Spawn:
    """Making one checks all that can be checked, and changes nothing."""

    def __init__(
        self, fleet: Fleet, runs: Sequence[PlannedRun], payload: Files, manifest: Path | None
    ) -> None:
        if manifest and not os.access(manifest if manifest.exists() else manifest.parent, os.W_OK):
            raise ConfigError(f"The manifest cannot be written to {manifest}. Check its folder.")
        self.fleet, self.runs, self.payload, self._manifest = fleet, runs, payload, manifest
        for run in runs:
            payload.check(run)
        self.requests: dict[str, list[Request]] = {
            run.model: fleet.provider(run.provider).plan(run.order(now())) for run in runs
        }
        self.interrupted = threading.Event()
        self.started: set[str] = set()  # run ids
        self.problems: dict[str, str] = {}  # by model
        self._latest: dict[str, Creation] = {}  # by model
        self._creating = threading.Semaphore(CONCURRENT_CREATES)
        self._writing = threading.Lock()

    @property
    def creations(self) -> list[Creation]:
        """One for each model: a run on a bad host gives way to its replacement."""
        return [self._latest[run.model] for run in self.runs if run.model in self._latest]

    def go(self, await_start: bool) -> None:
        self.fleet.project.prepare_store()
        files = self.payload.upload()
        for run in self.runs:
            self.fleet.provider(run.provider).prepare(run.order(now()))
        with self._deferring_interrupts(), ThreadPoolExecutor(len(self.runs)) as pool:
            list(pool.map(lambda run: self._place(run, files[run.model], await_start), self.runs))
        self._write_manifest()

    def statuses(self) -> list[RunStatus]:
        """Every run of the launch, even with the store down."""
        known = {}
        with contextlib.suppress(MayflyError):
            known = {
                s.run_id: s for s in self.fleet.statuses([c.run.run_id for c in self.creations])
            }
        return [
            known.get(c.run.run_id)
            or derive_status(c.run.run_id, c.launch, None, None, "unknown", now())
            for c in self.creations
        ]

    def _place(self, run: PlannedRun, files: RunFiles, await_start: bool) -> None:
        for replacements_left in range(run.settings.limits.max_replacements, -1, -1):
            creation = self._latest[run.model] = Creation(self.fleet, run, files, self.interrupted)
            try:
                self._start(creation, await_start)
            except MayflyError as error:
                self.problems[run.model] = str(error)
                return
            if not (ended := creation.launch.ended):
                return
            another_host_may_help = ended.reason in HOST_FAULTS and not creation.provider.site
            if not (another_host_may_help and replacements_left) or self.interrupted.is_set():
                self.problems[run.model] = ended.detail
                return
            say(f"{run.model}: {ended.detail.partition('. ')[0]}. Replacing the pod.")
            run = dataclasses.replace(run, run_id=new_run_id(run.model))

    def _start(self, creation: Creation, await_start: bool) -> None:
        with self._creating:
            creation.create()
        with contextlib.suppress(OSError):  # reported at the end; the pod must be watched
            self._write_manifest()
        if creation.pod and await_start and await_first_heartbeat(creation, self.interrupted):
            self.started.add(creation.run.run_id)
            if self._manifest:  # its address is known only now
                with contextlib.suppress(MayflyError):
                    creation.pod = creation.provider.get(creation.pod.id) or creation.pod
        creation.remove_duplicates()

    def _write_manifest(self) -> None:
        if not self._manifest:
            return
        with self._writing:
            pods = [
                {
                    "pod_id": c.pod.id,
                    "pod_name": c.pod.name,
                    "host": c.pod.host,
                    "port": c.pod.port,
                    "model": c.run.model,
                    "run_name": c.run.run_id,
                    "started_at": c.launch.created_at.isoformat(),
                }
                for c in self.creations
                if c.pod
            ]
            self._manifest.write_text(json.dumps(pods, indent=2) + "\n")

    @contextlib.contextmanager
    def _deferring_interrupts(self) -> Iterator[None]:
        """A create that is under way must be seen to its end, or its pod would go unrecorded."""

        def on_signal(*_: object) -> None:
            if not self.interrupted.is_set():
                self.interrupted.set()
                with contextlib.suppress(RuntimeError):  # amid another write
                    say("Interrupted. Recording the pods that were already asked for...")

        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        on_main_thread = threading.current_thread() is threading.main_thread()
        before = {n: signal.signal(n, on_signal) for n in numbers if on_main_thread}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
