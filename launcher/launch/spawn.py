"""Carries out a launch: uploads the files, creates the pods, and sees them start."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from agent.core.errors import MayflyError
from agent.core.records.model import PodState
from agent.core.records.run import Outcome
from launcher.base.errors import ConfigError
from launcher.base.parallel import in_parallel
from launcher.base.signals import on_signals
from launcher.files.holds import holding
from launcher.files.keeper_code import upload_keeper_code
from launcher.launch.await_start import await_first_heartbeat
from launcher.launch.costs import funded
from launcher.launch.create import Creation
from launcher.launch.launch_plan import LaunchFiles, LaunchPlan
from launcher.launch.manifest import PodManifest
from launcher.launch.past_runs import is_hosts_fault
from launcher.launch.plan import FilesOf, PlannedRun, RunFiles
from launcher.launch.queueing import as_queued, enqueue
from launcher.launch.record import new_launch
from launcher.launch.repeats import warn_of_edits
from launcher.launch.stages import with_results
from launcher.launch.succession import as_successor, take_over, with_members
from launcher.launch.terms import with_terms
from launcher.runs.derive import Records, derive_status, for_user
from launcher.runs.fleet import Fleet
from launcher.runs.lineage import id_after
from launcher.runs.status import RunStatus


class Spawn(LaunchPlan):
    """A plan that can be carried out. Nothing changes until `go` is called."""

    def __init__(
        self,
        fleet: Fleet,
        runs: Sequence[PlannedRun],
        payload: LaunchFiles,
        manifest: Path | None = None,
        group: str | None = None,
        again: bool = True,
    ) -> None:
        self._manifest = PodManifest(manifest) if manifest else None
        super().__init__(fleet, runs, payload, group, again)
        self.before_creating: list[Callable[[], None]] = []
        self.interrupted = threading.Event()
        self.started: set[str] = set()  # the ids of the runs whose agent has taken over
        self.queued: set[str] = set()  # the ids of those that wait for a keeper
        self.problems: dict[str, str] = {}  # by the pod's name, why it did not start
        self._latest: dict[str, Creation] = {}  # by the pod's name
        self._has_waited = False
        self._writing = threading.Lock()

    @property
    def creations(self) -> list[Creation]:
        """One for each pod. Of a pod that was replaced, only the replacement is here."""
        return [self._latest[pod.name] for pod in self.pods if pod.name in self._latest]

    def go(self, await_start: bool) -> None:
        """Start all the pods at once. One that fails goes into `problems`, and stops no other."""
        if not await_start:
            self.check_detachable()
        self._has_waited = await_start
        self.fleet.project.prepare_store()
        with holding(self.fleet.store, self.fleet.clock, self.fleet.reporter) as hold:
            files_of = with_results(self.fleet, self.runs, self.payload.upload())
            hold.narrow_to(key for run in self.runs for key in files_of(run).manifests)
            self._settle_terms()
            self._start_pods(files_of, await_start)
            if self.keeper and not self.interrupted.is_set():
                self._start_keeper(self.keeper, await_start)
        self._write_manifest()

    def statuses(self) -> list[RunStatus]:
        """Every run of the launch, even with the store down."""
        by_name = {run.name: (run, c) for c in self.creations for run in c.run.runs}
        # Of a pod that was only just asked for, the store knows no more than we do.
        unsure = (
            r for r, c in by_name.values() if self._has_waited or r != c.run or c.launch.ended
        )
        known, moment = {}, self.fleet.clock.now()
        with contextlib.suppress(MayflyError):
            known = {run.run_id: run for run in self.fleet.statuses([r.run_id for r in unsure])}

        def status(planned: PlannedRun) -> RunStatus:
            if planned.run_id in self.queued:
                records = Records(as_queued(new_launch(self.fleet, planned)))
                return for_user(derive_status(planned.run_id, records, PodState.GONE, moment))
            run, creation = by_name[planned.name]
            return known.get(run.run_id) or _as_created(run, creation, moment)

        return [status(r) for r in self.runs if r.name in by_name or r.run_id in self.queued]

    @property
    def has_keeper(self) -> bool:
        """Whether the keeper's pod was rented, and has not been seen to fail."""
        creation = self._latest.get(self.keeper.name) if self.keeper else None
        return bool(creation and creation.pod and not creation.launch.ended)

    def leave_to_keeper(self, runs: Sequence[RunStatus]) -> None:
        """A pod that did not start is no problem if a keeper tries again."""
        retried = {run.name for run in runs if run.retry_is_due}
        for pod in self.pods:
            if pod.name in self.problems and all(run.name in retried for run in pod.runs):
                self.fleet.reporter.warn(f"{pod.name}: {self.problems.pop(pod.name)}")

    def _settle_terms(self) -> None:
        rented = self.rented
        if self.keeper or self.needs_keeper:
            rented = with_terms(self.fleet.project, rented, self.requests, self.placement.picked)
        self.keeper = next((pod for pod in rented if pod.is_keeper), None)
        pods = [pod for pod in rented if not pod.is_keeper]
        self._keep_only([run for pod in pods for run in pod.runs], pods)

    def _start_pods(self, files_of: FilesOf, await_start: bool) -> None:
        for pod in self.pods:
            self.placement.prepare(pod, self.requests[pod.name])
        warn_of_edits(self.fleet, self.skipped, self.runs, files_of)
        with on_signals(self._note_interrupt):
            self._keep_only(self._take_over_all(), self.pods)
            for step in self.before_creating:
                step()
            later = [run for pod in self.pods if pod.awaited for run in pod.runs]
            enqueue(self.fleet, later, files_of)
            self.queued.update(run.run_id for run in later)
            due = [pod for pod in self.pods if not pod.awaited]
            with ThreadPoolExecutor(len(due) or 1) as pool:
                list(pool.map(lambda pod: self._place(pod, files_of, await_start), due))

    def _start_keeper(self, keeper: PlannedRun, await_start: bool) -> None:
        """It comes last, so that it finds every run's record and never races this launcher."""
        try:
            if any(run.retry_is_due or not run.is_over for run in self.statuses()):
                files = RunFiles([upload_keeper_code(self.fleet.project)], [], [], [])
                self.placement.prepare(keeper, self.requests[keeper.name])
                with on_signals(self._note_interrupt):
                    self._place(keeper, lambda run: files, await_start)
        except MayflyError as error:
            self.problems[keeper.name] = str(error)

    def _take_over_all(self) -> list[PlannedRun]:
        """Returns the runs that are this launcher's to start. Raises if there is none."""

        def take(run: PlannedRun) -> PlannedRun | MayflyError:
            try:
                return take_over(self.fleet, run) if run.follows else run
            except MayflyError as error:
                return error

        taken = in_parallel(take, self.runs)
        ours = [run for run in taken if isinstance(run, PlannedRun)]
        for run, error in zip(self.runs, taken, strict=True):
            if isinstance(error, MayflyError) and not ours:
                raise error
            if isinstance(error, ConfigError):
                self.fleet.reporter.warn(f"Leaving out {run.name}. {error}")
            elif isinstance(error, MayflyError):
                self.problems[run.name] = str(error)
        return ours

    def _keep_only(self, runs: list[PlannedRun], pods: list[PlannedRun]) -> None:
        """These runs, as they are now, take their places on these pods."""
        by_name, self.pods = {run.name: run for run in runs}, []
        for pod in pods:
            if members := tuple(by_name[m.name] for m in pod.members if m.name in by_name):
                self.pods.append(with_members(pod, members))
            elif pod.name in by_name and not pod.members:
                self.pods.append(by_name[pod.name])
        self.runs = [by_name[run.name] for run in self.runs if run.name in by_name]

    def _place(self, run: PlannedRun, files_of: FilesOf, await_start: bool) -> None:
        """Get the run a pod, and another each time that the host is to blame for a failure."""
        price, spent = self.placement.ceilings[run.name], 0.0
        run = funded(run, price) or run
        most = run.settings.limits.max_replacements
        for replacements_left in range(most, -1, -1):
            creation = Creation(
                self.fleet, self.placement, self.store_keys, run, files_of, self.interrupted
            )
            self._latest[run.name], launch = creation, creation.launch
            try:
                self._start(creation, await_start, is_first=replacements_left == most)
            except MayflyError as error:
                self.problems[run.name] = str(error)
                return
            if not launch.ended:
                return
            detail = launch.ended.detail
            spent += (cost := launch.cost_until(self.fleet.clock.now()) or 0)
            left = funded(run, price, spent) if replacements_left and not launch.site else None
            blames_host = self._note_if_host_failed(creation, launch.ended)
            if not (blames_host and left) or self.interrupted.is_set():
                self.problems[run.name] = detail
                return
            first_sentence = detail.partition(". ")[0]
            self.fleet.reporter.say(f"{run.name}: {first_sentence}. Replacing the pod.")
            try:
                run = self._replacement(left, cost)
            except MayflyError as error:
                self.problems[run.name] = f"{detail} {error}"
                return

    def _replacement(self, run: PlannedRun, cost: float) -> PlannedRun:
        if run.members:  # they keep their ids, and move to the new pod
            return dataclasses.replace(run, run_id=id_after(run.run_id))
        if terms := run.keeping:
            terms = replace(terms, spent=terms.spent + cost, funds=terms.funds - cost)
        successor = as_successor(self.fleet, run, [*run.follows, run.run_id])
        return take_over(self.fleet, dataclasses.replace(successor, keeping=terms))

    def _note_if_host_failed(self, creation: Creation, ended: Outcome) -> bool:
        blames_host = is_hosts_fault(creation.records, ended.reason, creation.launch.machine)
        if blames_host:
            self.placement.note_failure(creation.request)
        return blames_host

    def _start(self, creation: Creation, await_start: bool, is_first: bool) -> None:
        creation.create(may_put_back=is_first and bool(creation.run.runs[0].queued))
        # The error is raised by the last write. It must not keep this pod from being watched.
        with contextlib.suppress(OSError):
            self._write_manifest()
        is_alive = creation.pod and not creation.launch.ended
        if is_alive and await_start and await_first_heartbeat(creation, self.interrupted):
            self.started.update(run.run_id for run in (creation.run, *creation.run.members))
            if self._manifest:  # the pod's address is known only now
                with contextlib.suppress(MayflyError):
                    creation.pod = self.fleet.pods.find(creation.launch) or creation.pod
        creation.remove_duplicates()

    def _write_manifest(self) -> None:
        if self._manifest:
            with self._writing:
                self._manifest.write(self.creations)

    def _note_interrupt(self, *_: object) -> None:
        """A create that is under way must be seen to its end, or its pod would go unrecorded."""
        if not self.interrupted.is_set():
            self.interrupted.set()
            with contextlib.suppress(RuntimeError):  # the signal came during a write to stderr
                self.fleet.reporter.say(
                    "Interrupted. Recording the pods that were already asked for..."
                )


def _as_created(run: PlannedRun, creation: Creation, moment: datetime) -> RunStatus:
    """The run's status from what the launcher itself knows, without asking the store."""
    launch = replace(creation.launch, model=run.model, name=run.name, params=run.params, members=[])
    pod_state = creation.pod.state if creation.pod and not launch.ended else PodState.UNKNOWN
    return for_user(derive_status(run.run_id, Records(launch), pod_state, moment))
