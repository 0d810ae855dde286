"""One run, from its spec to its result."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import structlog
import tenacity
from msgspec.structs import replace

from agent.core.errors import MayflyError, StoreError, is_outage
from agent.core.placeholders import LAST_SAVE, as_line
from agent.core.records import pod_env
from agent.core.records.budget import over_budget
from agent.core.records.model import Phase, Reason, Status
from agent.core.records.pod_env import PodEnv
from agent.core.records.pod_layout import BIN
from agent.core.records.run import Outcome, Result, Spec
from agent.core.transfer.manifest import read_entries
from agent.core.transfer.progress import Progress
from agent.guards.diagnosis import DISK_FULL, diagnose
from agent.guards.gpu import judge_host, probe_driver
from agent.guards.left_out import explain
from agent.guards.libraries import check_libraries
from agent.inputs.gather import gather
from agent.inputs.own_copy import make_own_copy
from agent.logs.run_log import RunLog
from agent.pod.cluster import RESTARTED, Cluster
from agent.pod.history import START_PATIENCE_S, History, ending_of_earlier_attempt, patiently
from agent.pod.shared_pod import Members
from agent.pod.sshd import SshDoor
from agent.run.heartbeat import Reporter
from agent.run.job import Job, job_environment
from agent.run.save import MIN_SILENCE_S, Saver
from agent.runtime.background import Tolerant
from agent.runtime.stop import RunStoppedError, Stop, time_limit
from agent.runtime.workspace import Workspace
from agent.sync.assembly import Assembly
from agent.sync.restoring import Restored
from agent.sync.syncer import Syncer

log = structlog.get_logger()

PULL_ATTEMPTS = 6


class Company(NamedTuple):
    """Whom a run has beside it. They outlast the run, for a hold and for the pod's end."""

    door: SshDoor
    members: Members
    cluster: Cluster | None


class Run:
    def __init__(
        self,
        pod: PodEnv,
        history: History,
        spec: Spec,
        workspace: Workspace,
        run_log: RunLog,
        stop: Stop,
        company: Company,
    ) -> None:
        self._pod, self._history, self._spec, self._limits = pod, history, spec, spec.limits
        self._workspace, self._log, self._stop = workspace, run_log, stop
        self._door, self._members, self._cluster = company
        self._reporter = Reporter(
            history.records,
            pod,
            spec,
            history.state,
            run_log,
            workspace.metrics,
            stop,
            lambda c: company.door.hear(c.ssh),
        )
        self._warn = self._reporter.warnings.set
        if workspace.is_unsaved:
            self._reporter.warnings.forget_outage()
        if self._cluster and pod.node == 0:
            self._reporter.warnings.of_others = self._cluster.warnings
        elif pod.is_member:
            self._reporter.warnings.of_others = workspace.setup_warnings
        env = job_environment(pod, spec, workspace)
        self._syncer = Syncer(Assembly(history.records, spec, pod, workspace, env, self._warn))

    def to_the_end(self) -> Result:
        workspace, reporter = self._workspace, self._reporter
        agent_exit, max_restarts = self._pod.get(pod_env.AGENT_EXIT), self._limits.max_restarts
        ended = ending_of_earlier_attempt(
            self._history, workspace.recall(), agent_exit, max_restarts
        )
        if self._cluster and self._history.state:  # the other nodes cannot take this one back
            ended = ended if ended and ended.reason != Reason.CRASH_LOOP else RESTARTED
        outcome = ended or self._attempt()
        if self._spec.interactive and outcome.reason == Reason.STALL:
            outcome = Outcome(Status.SUCCEEDED, detail=f"Idle for {self._limits.stall_s:g} s.")
        workspace.remember(outcome)
        reporter.enter(Phase.SAVING, outcome)
        reporter.start()
        parts = (workspace, self._syncer, self._log, reporter, self._stop)
        saver = Saver(
            self._history.records, self._limits, *parts, self._pod, self._members, self._cluster
        )
        return saver.save(outcome)

    def _attempt(self) -> Outcome:
        """However the work ends, that is an outcome to be saved."""
        try:
            self._report_for_duty()
            self._check_host()
            return self._set_up_and_train(self._pull())
        except RunStoppedError as stopped:
            return stopped.outcome
        except (MayflyError, OSError) as error:
            detail = self._log.masker.mask(str(error))
            if os.strerror(errno.ENOSPC) in detail and not isinstance(error, StoreError):
                return Outcome.failed(Reason.DISK_FULL, DISK_FULL)
            at_start = self._reporter.state.phase == Phase.STARTING
            return Outcome.failed(
                Reason.STORE_UNWRITABLE if at_start else Reason.PULL_FAILED, detail
            )
        except Exception as error:
            log.exception("agent_error")
            return Outcome.failed(Reason.AGENT_CRASHED, f"A bug in Mayfly: {type(error).__name__}.")
        finally:
            self._syncer.halt()

    def _report_for_duty(self) -> None:
        reporter, stop = self._reporter, self._stop
        reporter.state.attempt += self._history.state is not None
        reporter.enter(Phase.STARTING)
        self._workspace.forget()
        patience_s = min(self._pod.upload_timeout_s, START_PATIENCE_S)
        with stop.guarded(time_limit("pull", self._limits.pull_timeout_s, Reason.PULL_TIMEOUT)):
            # The heartbeat proves the store writable, and counts this attempt before it can die.
            stop.unless_stopped(lambda: patiently(reporter.beat, patience_s))
            stop.unless_stopped(lambda: patiently(reporter.listen, patience_s))
        stop.guard(self._check_budget)  # only now, since `extend` may have raised it
        if self._cluster:
            stop.guard(self._cluster.check)
        reporter.start()

    def _check_budget(self) -> Outcome | None:
        reporter = self._reporter
        limits = reporter.control.applied_to(self._limits)
        unsaved_bytes = self._syncer.unsaved_bytes
        return over_budget(limits, reporter.price_per_hour, reporter.age_s(), unsaved_bytes)

    def _check_host(self) -> None:
        if not (gpus := int(self._pod.get(pod_env.GPUS) or 0)):
            return
        driver = self._stop.unless_stopped(probe_driver)
        is_stand_in = self._pod.get(pod_env.RUNPOD_API) or self._pod.get(pod_env.VAST_API)
        if driver.error is None and is_stand_in:
            log.warning("no_gpu_driver", going_on="because this is not the real provider")
        elif fault := judge_host(driver, gpus, self._pod.get(pod_env.MIN_CUDA)):
            raise RunStoppedError(fault)

    def _pull(self) -> Restored:
        self._reporter.enter(Phase.PULLING)
        store, spec, workspace = self._history.records.store, self._spec, self._workspace

        def pull(progress: Progress) -> Restored:
            workspace.create()
            self._syncer.prepare(progress)
            if not workspace.shared_project:
                gather(store, spec, self._pod, workspace.project, progress)
            elif workspace.project != workspace.shared_project:
                code = {entry.path for entry in read_entries(store, spec.manifests[0])}
                make_own_copy(workspace.shared_project, workspace.project, code, progress)
                workspace.link_neighbours()
            restored = self._syncer.restore_declared(progress)
            log.info("pulled", files=len(progress.moved), size_bytes=progress.total_bytes)
            return restored

        return self._download(pull)

    def _download(self, task: Callable[[Progress], Restored]) -> Restored:
        progress = Progress()

        @tenacity.retry(  # what has arrived stays, so an outage costs only its own time
            retry=tenacity.retry_if_exception(is_outage),
            stop=tenacity.stop_after_attempt(PULL_ATTEMPTS),
            wait=tenacity.wait_exponential(max=15),
            reraise=True,
        )
        def attempt() -> Restored:
            progress.failed.clear()
            progress.met_outage = False
            progress.advance()
            return task(progress)

        def is_stuck() -> Outcome | None:
            if time.monotonic() - progress.last_activity < max(self._limits.stall_s, MIN_SILENCE_S):
                return None
            return Outcome.failed(
                Reason.PULL_TIMEOUT, "The download stopped moving. Spawn it again."
            )

        stop, deadline = (
            self._stop,
            time_limit("pull", self._limits.pull_timeout_s, Reason.PULL_TIMEOUT),
        )
        try:
            with stop.guarded(deadline), stop.guarded(is_stuck):
                return stop.unless_stopped(attempt)
        finally:
            progress.cancel()

    def _set_up_and_train(self, restored: Restored) -> Outcome:
        spec, workspace, reporter, stop = self._spec, self._workspace, self._reporter, self._stop
        workspace.mark_unsaved()
        reporter.state.job_started = True
        env = job_environment(self._pod, spec, workspace, restored.has_checkpoints)
        step, exit_code = "setup", 0
        job = Job(env, spec, workspace, self._log, stop, lambda: self._door.active_at, self._warn)
        with job:
            if spec.setup and not self._pod.is_member:
                reporter.enter(Phase.SETUP)
                with stop.guarded(
                    time_limit("setup", self._limits.setup_timeout_s, Reason.SETUP_TIMEOUT)
                ):
                    exit_code = job.set_up(spec.setup)
            if exit_code and spec.interactive:
                log.warning("setup_failed", exit_code=exit_code, going_on="so that it can be seen")
            if exit_code == 0 or spec.interactive:
                if spec.members:
                    workspace.pass_on(reporter.warnings.sentences)
                    reporter.enter(Phase.TRAINING)
                    Tolerant("price", reporter.learn_price)()
                    return self._members.run_all(reporter.price_per_hour)
                step, exit_code = "command", self._train(job)
        evidence = job.evidence()
        outcome = diagnose(step, exit_code, evidence)
        if outcome.status == Status.FAILED and (hint := explain(spec, evidence.output, workspace)):
            self._warn("left_out", hint)
            return replace(outcome, detail=f"{outcome.detail} {hint}")
        return outcome

    def _train(self, job: Job) -> int:
        spec, workspace, stop = self._spec, self._workspace, self._stop
        line = as_line(spec.command)
        fault = stop.unless_stopped(lambda: check_libraries(workspace.project / BIN, line, job.env))
        if not fault and (last_save := self._download(self._syncer.restore_found).last_save):
            log.info("checkpoints_restored", last_save=last_save)
            job.env[LAST_SAVE] = last_save
        if self._cluster and not fault:
            self._reporter.enter(Phase.WAITING)
            fault = self._cluster.all_ready(self._limits.start_timeout_s)
        if fault:
            raise RunStoppedError(fault)
        self._reporter.enter(Phase.READY if spec.interactive else Phase.TRAINING)
        self._syncer.start(self._log.job_output)
        metrics = self._reporter.metrics
        metrics.start(self._syncer.earlier if LAST_SAVE in job.env else None)
        with stop.guarded(metrics.check):
            exit_code = job.train(when_frozen=self._syncer.note_stop, at_exit=self._syncer.halt)
        if exit_code == 0:  # at once: from here on, a restart must not train again
            workspace.remember(Outcome(Status.SUCCEEDED, exit_code=0))
        job.name_leftovers()
        return exit_code
