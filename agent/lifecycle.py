"""What a pod does between its start and its end. Start reading the agent here."""

from __future__ import annotations

import contextlib

import structlog

from agent.core.errors import MayflyError, RecordError
from agent.core.records.model import Reason, Status
from agent.core.records.run import Result
from agent.pod.history import History, load_history
from agent.pod.hold import Hold
from agent.pod.services import PodServices
from agent.pod.sshd import SshServer
from agent.pod.webhook import notify
from agent.roles.choice import choose_role
from agent.run.job import end_job_processes
from agent.run.run import Run

log = structlog.get_logger()


def run_pod(pod: PodServices) -> None:
    """Do the pod's run unless it is done already, hold the pod if asked to, and end it.

    An unexpected exception leaves the pod up. The entrypoint then starts the agent again to save
    what there is, and ends the pod itself if the agent keeps crashing.
    """
    if pod.workspace.output.exists():  # a job can outlive the agent that started it
        end_job_processes(pod, grace_s=0)
    history = _read_history(pod)
    role = choose_role(pod, history)
    has_crashed = False
    try:
        role.start()
        if history is None or history.is_of_another_pod:
            return
        if isinstance(spec := history.spec, RecordError):
            _report_bad_spec(pod, history, spec)
            return
        pod.mask_secrets(spec.secrets)
        with SshServer(pod, history.records, spec, role.session_environment) as ssh:
            result = _saved_result(pod, history)
            if result is None:
                result = Run(pod, role, history, spec, ssh).execute()
                if role.notifies(result):
                    notify(pod, spec, result)
            if held_until := role.result_of_whole_run(result).held_until:
                with contextlib.closing(Hold(pod, history.records, spec, result, ssh)) as hold:
                    hold.keep(held_until)
    except MayflyError as error:
        log.error("run_abandoned", error=str(error))
    except BaseException:
        has_crashed = True
        raise
    finally:
        role.await_others_saved()
        if not has_crashed:
            role.end_pod()


def _read_history(pod: PodServices) -> History | None:
    """Return None if the store cannot be read. Only the webhook can then be told."""
    try:
        history = load_history(pod)
    except MayflyError as error:
        log.error("run_abandoned", error=str(error))
        notify(pod, None, _failure(pod, Reason.STORE_UNREACHABLE, error))
        return None
    if history.is_of_another_pod:
        owner = history.state.pod_id if history.state else "a pod that started with this one"
        log.warning("duplicate_pod", run_belongs_to=owner)
    return history


def _report_bad_spec(pod: PodServices, history: History, error: RecordError) -> None:
    log.error("bad_spec", error=str(error))
    if history.result is None:
        result = _failure(pod, Reason.BAD_SPEC, error)
        notify(pod, None, result)
        history.records.write(result)


def _saved_result(pod: PodServices, history: History) -> Result | None:
    """Return an earlier agent's result, unless this disk holds files that it could not save."""
    result = history.result
    if result is None or (pod.workspace.is_unsaved and not result.outputs_complete):
        return None
    log.info("already_finished", status=result.status)
    if not result.unsaved_guest:
        pod.workspace.mark_saved()
    return result


def _failure(pod: PodServices, reason: Reason, error: MayflyError) -> Result:
    return Result(
        status=Status.FAILED,
        reason=reason,
        detail=str(error),
        outputs_complete=False,
        finished_at=pod.clock.now(),
        warnings=[],
    )
