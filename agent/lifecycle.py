"""What a pod does between its start and its end."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from concurrent.futures import wait
from datetime import datetime

import structlog

from agent.core.errors import MayflyError, RecordError
from agent.core.masking import Masker
from agent.core.records import pod_env
from agent.core.records.model import Reason, Status
from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Result, RunRecords, Spec, now
from agent.logs.run_log import RunLog
from agent.pod import webhook as notice
from agent.pod.cluster import Cluster
from agent.pod.history import load_history
from agent.pod.shared_pod import Members
from agent.pod.sshd import SshDoor
from agent.run.heartbeat import TICK_S
from agent.run.job import end_job_processes, job_environment
from agent.run.run import Company, Run
from agent.runtime.stop import Stop
from agent.runtime.workspace import Workspace

log = structlog.get_logger()

NOTICE_S = 10.0


def live(pod: PodEnv, workspace: Workspace, run_log: RunLog, stop: Stop) -> None:
    """Returns, or raises, when the pod has no reason left to exist."""
    if workspace.output.exists():  # a job can outlive its agent
        end_job_processes(workspace, stop, grace_s=0)
    cluster = Cluster(pod, stop) if pod.nodes > 1 else None
    try:
        _live(pod, workspace, run_log, stop, cluster)
    finally:
        if cluster:  # deleting the cluster takes every node's disk
            cluster.await_saved()


def _live(
    pod: PodEnv, workspace: Workspace, run_log: RunLog, stop: Stop, cluster: Cluster | None
) -> None:
    try:
        history = load_history(pod, workspace.is_unsaved, stop)
    except MayflyError as error:
        log.error("run_abandoned", error=str(error))
        _tell(pod, "", _failure(Reason.STORE_UNREACHABLE, str(error)), stop)
        return
    records, result, spec = history.records, history.result, history.spec

    if history.state and history.state.pod_id != pod.pod_id:
        log.warning("duplicate_pod", run_belongs_to=history.state.pod_id)
        if cluster:
            cluster.disown()
        return
    if cluster:
        cluster.watch(records.store, spec if isinstance(spec, Spec) else None)
    if isinstance(spec, RecordError):
        log.error("bad_spec", error=str(spec))
        if not result:
            _tell(pod, "", result := _failure(Reason.BAD_SPEC, str(spec)), stop)
            records.write(result)
        return

    run_log.masker = Masker([*pod.keys, *map(pod.get, spec.secrets)])
    with _company(records, spec, pod, workspace, stop, cluster) as company:
        if result and (result.outputs_complete or not workspace.is_unsaved):
            log.info("already_finished", status=result.status)
            workspace.mark_saved()
        else:
            result = Run(pod, history, spec, workspace, run_log, stop, company).to_the_end()
            if not (pod.node or (spec.members and result.reason in (None, Reason.RUN_FAILED))):
                _tell(pod, spec.model, result, stop)
        if cluster:
            cluster.await_saved()
            result = cluster.main_result or result
        if result.held_until:
            _hold(records, result.held_until, company.door, stop)


@contextlib.contextmanager
def _company(
    records: RunRecords,
    spec: Spec,
    pod: PodEnv,
    workspace: Workspace,
    stop: Stop,
    cluster: Cluster | None,
) -> Iterator[Company]:
    members = Members(records.store, spec, pod, workspace, stop)

    def environment_of(run_id: str) -> dict[str, str]:
        member = next((member for member in spec.members if member.run_id == run_id), None)
        if member and (its_spec := RunRecords(records.store, run_id).spec()):
            return job_environment(pod, its_spec, members.workspace_of(member))
        return job_environment(pod, spec, workspace)

    door = SshDoor(records, pod, workspace, environment_of, outlives_job=not spec.interactive)
    try:
        yield Company(door, members, cluster)
    finally:
        door.close()
    if not pod.is_rented:
        members.tidy()


def _failure(reason: Reason, detail: str) -> Result:
    return Result(
        status=Status.FAILED,
        reason=reason,
        detail=detail,
        outputs_complete=False,
        finished_at=now(),
        warnings=[],
    )


def _tell(pod: PodEnv, model: str, result: Result, stop: Stop) -> None:
    if url := pod.get(pod_env.WEBHOOK):
        facts = {name: getattr(result, name) for name in notice.Notice._fields[2:]}
        facts["warnings"] = result.warnings or []
        message, kind = notice.Notice(pod.run_id, model, **facts), pod.get(pod_env.WEBHOOK_FORMAT)
        wait([stop.in_background(lambda: notice.send(url, kind, message))], NOTICE_S)


def _hold(records: RunRecords, until: datetime, door: SshDoor, stop: Stop) -> None:
    log.warning("holding_failed_pod", until=until.isoformat(timespec="seconds"))
    asking = stop.in_background(records.control)
    wait([asking], TICK_S)  # after a restart, `extend` may have moved the end
    while not stop.signalled:
        if asking.done():
            control = None if asking.exception() else asking.result()
            if control and control.cancel:
                return
            door.hear(control.ssh if control else None)
            until = (control and control.hold_until) or until
            asking = stop.in_background(records.control)
        if (left_s := (until - now()).total_seconds()) <= 0:
            return
        stop.sleep(min(left_s, TICK_S))
