"""One launch: check everything, upload, create the pods, and see them start."""

import contextlib
import json
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from agent.errors import MayflyError
from agent.records import now
from launcher.console import say
from launcher.creating import Creation
from launcher.errors import ConfigError
from launcher.fleet import Fleet
from launcher.payload import Payload
from launcher.planning import PlannedRun
from launcher.providers.base import Request
from launcher.run_status import RunStatus, derive_status
from launcher.starting import await_first_heartbeat

CONCURRENT_CREATES = 16


class Spawn:
    """Making one checks all that can be checked, and changes nothing."""

    def __init__(self, fleet: Fleet, runs: Sequence[PlannedRun], manifest: Path | None) -> None:
        if manifest and not os.access(manifest if manifest.exists() else manifest.parent, os.W_OK):
            raise ConfigError(f"The manifest cannot be written to {manifest}. Check its folder.")
        self._fleet, self._manifest = fleet, manifest
        self.runs = runs
        self.payload = Payload(fleet.project, {run.model: run.settings for run in runs})
        for run in runs:
            run.env.update(self.payload.signed_urls(run.model))
        self.requests: dict[str, list[Request]] = {
            run.run_id: fleet.provider(run.provider).plan(run.order(now())) for run in runs
        }
        self.interrupted = threading.Event()
        self.creations: list[Creation] = []
        self.started: set[str] = set()
        self.problems: dict[str, str] = {}  # by run id
        self._creating = threading.Semaphore(CONCURRENT_CREATES)
        self._writing = threading.Lock()

    def go(self, await_start: bool) -> None:
        self._fleet.project.prepare_store()
        files = self.payload.upload()
        for run in self.runs:
            self._fleet.provider(run.provider).prepare(run.order(now()))
        self.creations = [
            Creation(self._fleet, run, files[run.model], self.interrupted) for run in self.runs
        ]
        with self._deferring_interrupts(), ThreadPoolExecutor(len(self.runs)) as pool:
            list(pool.map(lambda creation: self._start(creation, await_start), self.creations))
        self._write_manifest()

    def statuses(self) -> list[RunStatus]:
        """Every run of the launch, even with the store down."""
        known = {}
        with contextlib.suppress(MayflyError):
            known = {s.run_id: s for s in self._fleet.statuses([run.run_id for run in self.runs])}
        return [
            known.get(c.run.run_id)
            or derive_status(c.run.run_id, c.launch, None, None, "unknown", now())
            for c in self.creations
        ]

    def _start(self, creation: Creation, await_start: bool) -> None:
        run_id = creation.run.run_id
        try:
            with self._creating:
                creation.create()
            with contextlib.suppress(OSError):  # reported at the end; the pod must be watched
                self._write_manifest()
            if creation.pod and await_start and await_first_heartbeat(creation, self.interrupted):
                self.started.add(run_id)
                if self._manifest:  # its address is known only now
                    with contextlib.suppress(MayflyError):
                        creation.pod = creation.provider.get(creation.pod.id) or creation.pod
            creation.remove_duplicates()
        except MayflyError as error:
            self.problems[run_id] = str(error)
        if creation.launch.ended:
            self.problems[run_id] = creation.launch.ended.detail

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
                with contextlib.suppress(OSError, RuntimeError):  # no terminal, or amid a write
                    say("Interrupted. Recording the pods that were already asked for...")

        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        on_main_thread = threading.current_thread() is threading.main_thread()
        before = {n: signal.signal(n, on_signal) for n in numbers if on_main_thread}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
