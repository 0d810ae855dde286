"""One launch: check everything, upload, create the pods, and see them start."""

import contextlib
import dataclasses
import json
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from agent.core.errors import MayflyError
from agent.core.records.model import PodState
from agent.core.records.run import now
from launcher.base.console import say
from launcher.base.errors import ConfigError
from launcher.base.signals import on_signals
from launcher.files.store_space import Measuring
from launcher.launch.assign import deal_out, group_name
from launcher.launch.await_start import await_first_heartbeat
from launcher.launch.create import Creation
from launcher.launch.past_runs import Precedent, is_hosts_fault
from launcher.launch.placement import Placement, highest_price
from launcher.launch.plan import Files, FilesOf, PlannedRun, new_run_id
from launcher.providers.base import Request
from launcher.runs.fleet import Fleet
from launcher.runs.status import Records, RunStatus, derive_status


class Spawn:
    """Making one checks all that can be checked, and changes nothing."""

    def __init__(
        self,
        fleet: Fleet,
        runs: Sequence[PlannedRun],
        payload: Files,
        manifest: Path | None = None,
        group: str | None = None,
        again: bool = True,
    ) -> None:
        """Unless `again`, a repeat of a launch that left runs without a pod starts only those."""
        if manifest and not os.access(manifest if manifest.exists() else manifest.parent, os.W_OK):
            raise ConfigError(f"The manifest cannot be written to {manifest}. Check its folder.")
        self.fleet, self.payload, self._manifest = fleet, payload, manifest
        rents = any(run.provider not in ("local", "docker") for run in runs)
        self.space = Measuring(fleet.project, rents)
        for run in runs:
            payload.check(run)
        self.precedent = Precedent(fleet, len(runs))
        self.skipped = [] if again else self.precedent.already_placed(runs)
        self.group = group_name(group or next((run.group for run in self.skipped), None))
        placed = {run.name for run in self.skipped}
        self.runs = [dataclasses.replace(r, group=self.group) for r in runs if r.name not in placed]
        self.pods = deal_out(self.runs, out_of=len(runs))
        self.placement = Placement(fleet, self.precedent.failed_machines())
        self.requests: dict[str, list[Request]] = {}  # by name, as are the others
        self.plan()
        self.first: list[Callable[[], None]] = []  # to be done before any pod is asked for
        self.interrupted = threading.Event()
        self.started: set[str] = set()  # run ids
        self.problems: dict[str, str] = {}
        self._latest: dict[str, Creation] = {}
        self._has_waited = False
        self._writing = threading.Lock()

    def plan(self) -> None:
        self.placement.ceilings = {}
        self.requests = {pod.name: self.placement.candidates(pod, now()) for pod in self.pods}
        for pod in self.pods:
            requests, settings = self.requests[pod.name], pod.settings
            self.placement.ceilings[pod.name] = highest_price(pod, requests)
            if settings.limits.wait_for_capacity and not (requests or settings.pod.max_price):
                raise ConfigError(
                    f"Nothing is on offer for {pod.name} now, so there is no price to show. "
                    "To wait for an offer, give --max-price."
                )

    @property
    def creations(self) -> list[Creation]:
        """One for each pod: one on a bad host gives way to its replacement."""
        return [self._latest[pod.name] for pod in self.pods if pod.name in self._latest]

    def go(self, await_start: bool) -> None:
        if not await_start and any(pod.settings.pod.nodes > 1 for pod in self.pods):
            raise ConfigError(
                "A cluster takes no stopAt, so nothing would end one that never starts. "
                "Drop --detach."
            )
        self._has_waited = await_start
        self.fleet.project.prepare_store()
        files_of = self.payload.upload()
        for pod in self.pods:
            self.placement.prepare(pod, self.requests[pod.name])
        for step in self.first:
            step()
        with on_signals(self._note_interrupt), ThreadPoolExecutor(len(self.pods)) as pool:
            list(pool.map(lambda pod: self._place(pod, files_of, await_start), self.pods))
        self._write_manifest()

    def statuses(self) -> list[RunStatus]:
        """Every run of the launch, even with the store down."""
        by_name = {run.name: (run, c) for c in self.creations for run in c.run.members or [c.run]}
        runs = [by_name[run.name] for run in self.runs if run.name in by_name]
        # Of a pod that was only just asked for, nothing more is known anywhere.
        news = [run.run_id for run, c in runs if self._has_waited or run != c.run or c.launch.ended]
        known = {}
        with contextlib.suppress(MayflyError):
            known = {status.run_id: status for status in self.fleet.statuses(news)}
        return [known.get(run.run_id) or _as_created(run, creation) for run, creation in runs]

    def _place(self, run: PlannedRun, files_of: FilesOf, await_start: bool) -> None:
        for replacements_left in range(run.settings.limits.max_replacements, -1, -1):
            creation = Creation(self.fleet, self.placement, run, files_of, self.interrupted)
            self._latest[run.name], launch = creation, creation.launch
            try:
                self._start(creation, await_start)
            except MayflyError as error:
                self.problems[run.name] = str(error)
                return
            if not (ended := launch.ended):
                return
            left = run.budget and run.budget - (launch.cost_until(now()) or 0)
            may_go_on = replacements_left and (left is None or left > 0) and not launch.site
            if is_hosts := is_hosts_fault(ended.reason, ended.detail, launch.machine):
                self.placement.note_failure(creation.request)
            if not (is_hosts and may_go_on) or self.interrupted.is_set():
                self.problems[run.name] = ended.detail
                return
            say(f"{run.name}: {ended.detail.partition('. ')[0]}. Replacing the pod.")
            run = dataclasses.replace(run, run_id=new_run_id(run.name), budget=left)

    def _start(self, creation: Creation, await_start: bool) -> None:
        creation.create()
        with contextlib.suppress(OSError):  # reported at the end; the pod must be watched
            self._write_manifest()
        is_alive = creation.pod and not creation.launch.ended
        if is_alive and await_start and await_first_heartbeat(creation, self.interrupted):
            self.started.update(run.run_id for run in (creation.run, *creation.run.members))
            if self._manifest:  # its address is known only now
                with contextlib.suppress(MayflyError):
                    creation.pod = self.fleet.pods.find(creation.launch, None) or creation.pod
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
                    "model": run.model,
                    "run_name": run.run_id,
                    "started_at": c.launch.created_at.isoformat(),
                }
                for c in self.creations
                for run in c.run.members or [c.run]
                if c.pod
            ]
            self._manifest.write_text(json.dumps(pods, indent=2) + "\n")

    def _note_interrupt(self, *_: object) -> None:
        """A create that is under way must be seen to its end, or its pod would go unrecorded."""
        if not self.interrupted.is_set():
            self.interrupted.set()
            with contextlib.suppress(RuntimeError):  # amid another write
                say("Interrupted. Recording the pods that were already asked for...")


def _as_created(run: PlannedRun, creation: Creation) -> RunStatus:
    launch = replace(creation.launch, model=run.model, name=run.name, params=run.params, members=[])
    pod_state = creation.pod.state if creation.pod and not launch.ended else PodState.UNKNOWN
    return derive_status(run.run_id, Records(launch), pod_state, now())
