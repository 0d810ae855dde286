"""One run, from its spec to its result."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

import structlog
from msgspec.structs import replace

from agent.core.errors import MayflyError, is_outage
from agent.core.placeholders import LAST_SAVE, as_line
from agent.core.records import pod_env
from agent.core.records.model import Phase, Reason, Status
from agent.core.records.pod_layout import BIN
from agent.core.records.run import Outcome, Result, Spec, State
from agent.core.transfer.progress import Progress
from agent.guards.deadlines import TransferWatch, time_limit
from agent.guards.diagnosis import DISK_FULL, diagnose, is_disk_full
from agent.guards.gpu import judge_host, probe_driver, visible_gpus
from agent.guards.left_out import explain
from agent.guards.libraries import check_libraries
from agent.metrics.found.finder import MetricFinder
from agent.metrics.pruning import Pruner
from agent.metrics.recorder import Recorder
from agent.pod.history import History, ending_of_earlier_attempt, start_patience_s
from agent.pod.services import PodServices
from agent.pod.sshd import SshServer
from agent.provenance.survey import Survey
from agent.run.command import command_to_record
from agent.run.environment import job_environment
from agent.run.heartbeat import Heartbeat
from agent.run.installation import Installation
from agent.run.job import Job
from agent.run.role import Role
from agent.run.save import Saver
from agent.run.spending import MEASURE_EVERY_S, Spending
from agent.runtime.retry import retry_store
from agent.runtime.stop import MADE_ROOM, RESUME_ADVICE, Guard, RunStoppedError
from agent.sync.assembly import Assembly
from agent.sync.restoring import Restored
from agent.sync.syncer import Syncer

log = structlog.get_logger()

PULL_ATTEMPTS = 6  # with the store's own retries, they outlast about 90 s of outage
PULL_STUCK = Outcome.failed(Reason.PULL_TIMEOUT, "The download stopped moving. Spawn it again.")


class Run:
    def __init__(
        self, pod: PodServices, role: Role, history: History, spec: Spec, ssh: SshServer
    ) -> None:
        self._pod, self._role, self._history, self._ssh = pod, role, history, ssh
        self._spec, self._limits = spec, spec.limits
        self._workspace, self._stop = pod.workspace, pod.stop
        records = history.records
        state = replace(history.state) if history.state else _first_state(pod)
        metrics = Recorder(
            records,
            pod.workspace.metrics,
            pod.log.masker,
            spec.limits.stop_on_nan,
            spec.objective,
            visible_gpus(pod.env.variables),
            pod.scheduler,
        )
        meter = role.cost_meter(records, spec, state)
        self._heartbeat = Heartbeat(
            pod, records, state, meter, metrics, role.warnings_of_others, ssh.on_request
        )
        self._warn = self._heartbeat.warnings.set
        env = job_environment(pod.env, spec, pod.workspace)
        self._assembly = Assembly(records, spec, pod.env, pod.workspace, env, self._warn)
        self._installation = Installation(pod, spec.requirements, env)
        self._syncer = Syncer(self._assembly)
        self._spending = Spending(pod, spec, self._heartbeat, lambda: self._syncer.backlog)
        self._survey = Survey(records, pod.scheduler, pod.log.masker, pod.workspace.project)

    def execute(self) -> Result:
        """Do the work, unless an earlier agent saw it end, and save what it has left."""
        saved = threading.Event()
        self._pod.scheduler.repeat("spending", self._spending.measure, MEASURE_EVERY_S, saved)
        try:
            return self._work_and_save()
        finally:
            saved.set()

    def _work_and_save(self) -> Result:
        outcome = self._earlier_outcome() or self._attempt()
        if self._spec.interactive and outcome.reason == Reason.STALL:
            outcome = Outcome(Status.SUCCEEDED, detail=f"Idle for {self._limits.stall_s:g} s.")
        if outcome.detail == MADE_ROOM.detail:
            outcome = MADE_ROOM  # without the exit code of the command that only waited
        self._workspace.remember_outcome(outcome)
        self._heartbeat.enter(Phase.SAVING, outcome)
        self._heartbeat.start()
        self._survey.begin_last_look()
        records, heartbeat = self._history.records, self._heartbeat
        saver = Saver(
            self._pod, self._role, records, self._spending, self._syncer, heartbeat, self._survey
        )
        return saver.save(outcome)

    def _earlier_outcome(self) -> Outcome | None:
        history, agent_exit = self._history, self._pod.env.get(pod_env.AGENT_EXIT)
        on_disk = self._workspace.recall_outcome()
        ended = ending_of_earlier_attempt(history, on_disk, agent_exit, self._limits.max_restarts)
        return self._role.ending_after_restart(history, ended)

    def _attempt(self) -> Outcome:
        """Never raises: however the work ends, that is an outcome to be saved."""
        restored = None
        try:
            self._begin()
            self._check_host()
            restored = self._pull()
            return self._set_up_and_train(restored)
        except RunStoppedError as stopped:
            return stopped.outcome
        except (MayflyError, OSError) as error:
            if is_disk_full(error):
                return Outcome.failed(Reason.DISK_FULL, DISK_FULL)
            said = self._pod.log.masker.mask(str(error))
            if restored is not None and isinstance(error, OSError):
                detail = f"The pod's system failed the agent: {said}. {RESUME_ADVICE}"
                return Outcome.failed(Reason.SYSTEM_ERROR, detail)
            at_start = self._heartbeat.state.phase == Phase.STARTING
            return Outcome.failed(Reason.STORE_UNWRITABLE if at_start else Reason.PULL_FAILED, said)
        except Exception as error:
            log.exception("agent_error")
            return Outcome.failed(Reason.AGENT_CRASHED, f"A bug in Mayfly: {type(error).__name__}.")
        finally:
            self._installation.close()
            self._syncer.halt()

    def _begin(self) -> None:
        """Report to the store, and arm the guards that last for the whole run."""
        heartbeat, stop, clock = self._heartbeat, self._stop, self._pod.clock
        if self._history.state:
            heartbeat.state.attempt += 1
        heartbeat.enter(Phase.STARTING)
        self._workspace.forget_outcome()
        patience_s = start_patience_s(self._pod.env)
        with stop.guarded(self._pull_deadline()):
            # The first beat proves the store writable, and counts this attempt before it can die.
            stop.unless_stopped(lambda: retry_store(heartbeat.beat, clock, patience_s))
            stop.unless_stopped(lambda: retry_store(heartbeat.read_control, clock, patience_s))
        stop.guard(self._spending.check)  # only now, since `launcher extend` may have raised it
        stop.guard(self._role.check_others)
        heartbeat.start(is_awaiting_guests=self._spec.interactive)

    def _check_host(self) -> None:
        env = self._pod.env
        if not (gpus := int(env.get(pod_env.GPUS) or 0)):
            return
        driver = self._stop.unless_stopped(probe_driver)
        if driver.error is None and env.is_stand_in:
            log.warning("no_gpu_driver", going_on="because this is not the real provider")
        elif fault := judge_host(driver, gpus, env.get(pod_env.MIN_CUDA)):
            raise RunStoppedError(fault)

    def _pull(self) -> Restored:
        self._heartbeat.enter(Phase.PULLING)

        def pull(progress: Progress) -> Restored:
            self._workspace.create()
            self._syncer.prepare(progress)
            store, start_installing = self._history.records.store, self._installation.start_early
            self._role.fill_project(store, self._spec, progress, start_installing)
            restored = self._syncer.restore_declared(progress)
            log.info("pulled", files=len(progress.moved), size_bytes=progress.total_bytes)
            return restored

        return self._download(pull)

    def _download(self, task: Callable[[Progress], Restored]) -> Restored:
        """Run a download under its deadlines. After an outage it goes on from where it was."""
        progress, stop, clock = Progress(), self._stop, self._pod.clock
        self._spending.downloads.append(progress)
        watch = TransferWatch(progress, self._limits.stall_s, clock)

        def attempt() -> Restored:
            progress.failed.clear()
            progress.met_outage = False
            progress.advance()
            return task(progress)

        def check_moving() -> Outcome | None:
            return PULL_STUCK if watch.is_stuck() else None

        try:
            with stop.guarded(self._pull_deadline()), stop.guarded(check_moving):
                return stop.unless_stopped(
                    lambda: retry_store(attempt, clock, attempts=PULL_ATTEMPTS, may_pass=is_outage)
                )
        finally:
            progress.cancel()

    def _pull_deadline(self) -> Guard:
        return time_limit("pull", self._limits.pull_timeout_s, Reason.PULL_TIMEOUT, self._pod.clock)

    def _set_up_and_train(self, restored: Restored) -> Outcome:
        spec, workspace = self._spec, self._workspace
        workspace.mark_unsaved()
        self._heartbeat.state.job_started = True
        env = job_environment(self._pod.env, spec, workspace, restored.has_checkpoints)
        with Job(self._pod, spec, env, lambda: self._ssh.active_at, self._warn) as job:
            step, exit_code = self._set_up(job)
            if exit_code == 0:
                if outcome := self._role.work_in_place_of_command(self._heartbeat):
                    return outcome
                step, exit_code = "command", self._train(job)
        evidence = job.evidence()
        outcome = diagnose(step, exit_code, evidence)
        if outcome.status == Status.FAILED and (hint := explain(spec, evidence.output, workspace)):
            self._warn("left_out", hint)
            return replace(outcome, detail=f"{outcome.detail} {hint}")
        return outcome

    def _set_up(self, job: Job) -> tuple[str, int]:
        """Return the last step, and the exit code that ends the run or 0 if the run goes on."""
        spec, limit_s, clock = self._spec, self._limits.setup_timeout_s, self._pod.clock
        step, exit_code = f"install of {spec.requirements}", 0
        installs = bool(spec.requirements) and self._role.installs
        setup = spec.setup if self._role.runs_setup else None
        if installs or setup:
            self._heartbeat.enter(Phase.SETUP)
            with self._stop.guarded(time_limit("setup", limit_s, Reason.SETUP_TIMEOUT, clock)):
                if installs:
                    exit_code = self._stop.unless_stopped(self._installation.finish)
                if setup and exit_code == 0:
                    step, exit_code = "setup", job.set_up(setup)
        with contextlib.suppress(OSError):  # a guest then only has more to do
            self._stop.unless_stopped(
                lambda: self._role.after_setup(exit_code == 0, self._assembly.own_paths)
            )
        if exit_code and self._spec.interactive:
            log.warning("setup_failed", exit_code=exit_code, going_on="so that it can be seen")
            return step, 0
        return step, exit_code

    def _train(self, job: Job) -> int:
        spec, workspace, stop, syncer = self._spec, self._workspace, self._stop, self._syncer
        binaries, line = workspace.project / BIN, as_line(spec.command)
        if fault := stop.unless_stopped(lambda: check_libraries(binaries, line, job.env)):
            raise RunStoppedError(fault)
        if last_save := self._download(syncer.restore_found).last_save:
            log.info("checkpoints_restored", last_save=last_save)
            job.env[LAST_SAVE] = last_save
        self._role.await_others_ready(spec, self._heartbeat)
        self._heartbeat.state.command = command_to_record(spec, job.env, self._pod.log.masker.mask)
        self._heartbeat.enter(Phase.READY if spec.interactive else Phase.TRAINING)
        if spec.interactive:
            stop.guard(lambda: MADE_ROOM if self._heartbeat.control.guests else None)
        syncer.start(self._pod.log.job_output)
        with stop.guarded(self._start_metrics(is_resumed=LAST_SAVE in job.env)):
            exit_code = job.train(
                when_frozen=syncer.note_stop, at_exit=syncer.halt, survey=self._survey
            )
        if exit_code == 0:  # noted at once, because from here on a restart must not train again
            workspace.remember_outcome(Outcome(Status.SUCCEEDED, exit_code=0))
        job.warn_of_leftovers()
        return exit_code

    def _start_metrics(self, is_resumed: bool) -> Guard:
        spec, pod, syncer, metrics = self._spec, self._pod, self._syncer, self._heartbeat.metrics
        has_neighbours = bool(pod.env.get(pod_env.HAS_NEIGHBOURS))
        finder = MetricFinder(spec.metric_patterns, syncer.scanned, pod.clock, has_neighbours)
        pod.log.on_output = finder.output.write
        pruner = None
        if spec.pruning and not pod.env.node:
            pruner = Pruner(self._history.records.store, spec.pruning)
        warn = None if pod.env.node or spec.is_keeper or spec.interactive else self._warn
        metrics.start(syncer.earlier if is_resumed else None, finder, pruner, warn)
        return metrics.check


def _first_state(pod: PodServices) -> State:
    now = pod.clock.now()
    return State(pod_id=pod.env.pod_id, phase=Phase.STARTING, started_at=now, heartbeat_at=now)
