"""One run, from its spec to its result."""

from __future__ import annotations

from concurrent.futures import wait
from datetime import datetime

import structlog

from agent import outcomes, pod_env
from agent.errors import MayflyError, RecordError
from agent.history import History, read_history
from agent.inputs.gather import gather
from agent.job import LEFTOVER_GRACE_S, Job, end_job_processes
from agent.masking import Masker
from agent.pod_env import PodEnv
from agent.records import Outcome, Result, RunRecords, Spec, now
from agent.reporter import TICK_S, Reporter
from agent.run_log import RunLog
from agent.saving import Saver
from agent.stopping import RunStoppedError, Stop
from agent.store.progress import Progress
from agent.workspace import Workspace

log = structlog.get_logger()

# With nothing on the disk to lose, waiting longer for the store only costs money.
START_PATIENCE_S = 120.0


def live(pod: PodEnv, workspace: Workspace, run_log: RunLog, stop: Stop) -> None:
    """Returns, or raises, when the pod has no reason left to exist."""
    if workspace.is_unsaved:
        end_job_processes(workspace, stop, LEFTOVER_GRACE_S)
    history = _load(pod, workspace, stop)
    result = history.result
    if history.state and history.state.pod_id != pod.pod_id:
        log.warning("duplicate_pod", run_belongs_to=history.state.pod_id)
        return
    if result and (result.outputs_complete or not workspace.is_unsaved):
        log.info("already_finished", status=result.status)
        workspace.mark_saved()
    elif isinstance(history.spec, RecordError):
        _refuse(history, str(history.spec))
    else:
        result = Run(pod, history, history.spec, workspace, run_log, stop).to_the_end()
    if result and result.held_until:
        _hold(history.records, result.held_until, stop)


class Run:
    def __init__(
        self,
        pod: PodEnv,
        history: History,
        spec: Spec,
        workspace: Workspace,
        run_log: RunLog,
        stop: Stop,
    ) -> None:
        self._pod, self._history, self._spec = pod, history, spec
        self._workspace, self._log, self._stop = workspace, run_log, stop
        self._reporter = Reporter(history.records, pod.pod_id, history.state, run_log, stop)
        run_log.masker = Masker([*pod.keys, *map(pod.get, spec.secrets)])

    def to_the_end(self) -> Result | None:
        workspace, earlier = self._workspace, self._history.state
        agent_exit = self._pod.get(pod_env.AGENT_EXIT)
        had_started = earlier is not None and earlier.phase not in ("starting", "pulling")
        disk_was_lost = had_started and not workspace.is_unsaved
        if earlier or agent_exit or workspace.is_unsaved:
            known = workspace.recall() or (earlier.outcome if earlier else None)
            outcome = outcomes.of_earlier_attempt(known, agent_exit, disk_was_lost)
        else:
            outcome = self._attempt()
        workspace.remember(outcome)
        self._reporter.enter("saving", outcome)
        self._reporter.start()
        saver = Saver(
            self._history.records, self._spec, workspace, self._log, self._reporter, self._stop
        )
        result = saver.save(outcome, self._pod.upload_timeout_s, disk_was_lost)
        if result:
            workspace.mark_saved()
        return result

    def _attempt(self) -> Outcome:
        """However the work ends, that is an outcome to be saved."""
        try:
            return self._work()
        except RunStoppedError as stopped:
            return stopped.outcome
        except (MayflyError, OSError) as error:
            return Outcome("failed", "pull_failed", self._log.masker.mask(str(error)))
        except Exception as error:
            log.exception("agent_error")
            return Outcome("failed", "agent_crashed", f"A bug in Mayfly: {type(error).__name__}.")

    def _work(self) -> Outcome:
        spec, stop, reporter = self._spec, self._stop, self._reporter
        limit_s = spec.limits.max_runtime_s
        used_s = max(0, (now() - spec.created_at).total_seconds())
        stop.request_after(limit_s - used_s, outcomes.out_of_time(limit_s))

        # The first heartbeat is what keeps a restarted container from training again.
        stop.unless_stopped(reporter.beat)
        stop.unless_stopped(reporter.listen)
        reporter.start()

        reporter.enter("pulling")
        self._pull()

        self._workspace.mark_unsaved()
        with Job(self._pod, spec, self._workspace, self._log, stop) as job:
            if spec.setup:
                reporter.enter("setup")
                if exit_code := job.run(spec.setup, stop_on_error=True):
                    return outcomes.of_exit("setup", exit_code)
            reporter.enter("training")
            return outcomes.of_exit("command", job.run(spec.command))

    def _pull(self) -> None:
        store, progress = self._history.records.store, Progress()
        self._workspace.create()
        try:
            self._stop.unless_stopped(
                lambda: gather(store, self._spec, self._pod, self._workspace.project, progress)
            )
        finally:
            progress.cancel()
        log.info("pulled", files=len(progress.moved), size_bytes=progress.total_bytes)


def _load(pod: PodEnv, workspace: Workspace, stop: Stop) -> History:
    patience_s = pod.upload_timeout_s
    if not workspace.is_unsaved:
        patience_s = min(patience_s, START_PATIENCE_S)
    reading = stop.in_background(lambda: read_history(pod, patience_s))
    if not wait([reading], patience_s + START_PATIENCE_S).done:
        raise MayflyError("The store has stopped answering.")
    return reading.result()


def _hold(records: RunRecords, until: datetime, stop: Stop) -> None:
    log.warning("holding_failed_pod", until=until.isoformat(timespec="seconds"))
    asking = stop.in_background(records.control)
    while not stop.signalled and (left_s := (until - now()).total_seconds()) > 0:
        stop.sleep(min(left_s, TICK_S))
        if asking.done():
            if not asking.exception() and (control := asking.result()) and control.cancel:
                return
            asking = stop.in_background(records.control)


def _refuse(history: History, why: str) -> None:
    log.error("bad_spec", error=why)
    history.records.write(
        Result(
            status="failed",
            reason="bad_spec",
            detail=why,
            outputs_complete=False,
            finished_at=now(),
        )
    )
