"""What a pod does between its start and its end."""

from __future__ import annotations

from concurrent.futures import wait
from datetime import datetime

import structlog

from agent import notice, pod_env
from agent.errors import MayflyError, RecordError
from agent.history import load_history
from agent.job import end_job_processes
from agent.logs.masking import Masker
from agent.logs.run_log import RunLog
from agent.pod_env import PodEnv
from agent.records import Result, RunRecords, now
from agent.reporter import TICK_S
from agent.run import Run
from agent.stopping import Stop
from agent.workspace import Workspace

log = structlog.get_logger()

NOTICE_S = 10.0


def live(pod: PodEnv, workspace: Workspace, run_log: RunLog, stop: Stop) -> None:
    """Returns, or raises, when the pod has no reason left to exist."""
    if workspace.job_root.joinpath("project").exists():  # a job can outlive its agent
        end_job_processes(workspace, stop, grace_s=0)
    try:
        history = load_history(pod, workspace.is_unsaved, stop)
    except MayflyError as error:
        log.error("run_abandoned", error=str(error))
        _tell(pod, "", _failure("store_unreachable", str(error)), stop)
        return
    result, spec = history.result, history.spec

    if history.state and history.state.pod_id != pod.pod_id:
        log.warning("duplicate_pod", run_belongs_to=history.state.pod_id)
        return
    if result and (result.outputs_complete or not workspace.is_unsaved):
        log.info("already_finished", status=result.status)
        workspace.mark_saved()
    elif isinstance(spec, RecordError):
        log.error("bad_spec", error=str(spec))
        result = _failure("bad_spec", str(spec))
        _tell(pod, "", result, stop)
        history.records.write(result)
    else:
        run_log.masker = Masker([*pod.keys, *map(pod.get, spec.secrets)])
        result = Run(pod, history, spec, workspace, run_log, stop).to_the_end()
        _tell(pod, spec.model, result, stop)
    if result.held_until:
        _hold(history.records, result.held_until, stop)


def _failure(reason: str, detail: str) -> Result:
    return Result(
        status="failed", reason=reason, detail=detail, outputs_complete=False, finished_at=now()
    )


def _tell(pod: PodEnv, model: str, result: Result, stop: Stop) -> None:
    if url := pod.get(pod_env.WEBHOOK):
        facts = {name: getattr(result, name) for name in notice.Notice._fields[2:]}
        message, kind = notice.Notice(pod.run_id, model, **facts), pod.get(pod_env.WEBHOOK_FORMAT)
        wait([stop.in_background(lambda: notice.send(url, kind, message))], NOTICE_S)


def _hold(records: RunRecords, until: datetime, stop: Stop) -> None:
    log.warning("holding_failed_pod", until=until.isoformat(timespec="seconds"))
    asking = stop.in_background(records.control)
    wait([asking], TICK_S)  # after a restart, `extend` may have moved the end
    while not stop.signalled:
        if asking.done():
            control = None if asking.exception() else asking.result()
            if control and control.cancel:
                return
            until = (control and control.hold_until) or until
            asking = stop.in_background(records.control)
        if (left_s := (until - now()).total_seconds()) <= 0:
            return
        stop.sleep(min(left_s, TICK_S))
