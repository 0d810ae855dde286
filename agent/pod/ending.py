"""Ends the pod, and keeps its disk if that holds the only copy of some results."""

from __future__ import annotations

from collections.abc import Callable

import structlog

from agent.clouds import own_pod
from agent.core.records import pod_env
from agent.core.records.run import Ending, RunRecords
from agent.pod.history import store_of
from agent.pod.services import PodServices

log = structlog.get_logger()

TRACE_S = 5.0
MAX_TRACED = 20


def end_pod(pod: PodServices) -> None:
    """On a rented pod, return only once the cloud is shutting the container down."""
    workspace = pod.workspace
    keep_disk = workspace.is_unsaved and bool(pod.env.get(pod_env.KEEPS_DISK))
    if keep_disk:
        log.error("stopping_pod_with_unsaved_results", kept_in=str(workspace.job_root))
    elif workspace.is_unsaved:
        log.error("terminating_pod_with_unsaved_results", why="its disk would not survive a stop")
    if pod.env.is_rented:
        pod.log.console.drain()  # the container can be gone before the call returns
        own_pod.terminate(pod.env, keep_disk, pod.stop, _tracer(pod), pod.clock)
    elif not keep_disk:
        workspace.remove()  # on the user's own machine, the agent's exit is the pod's end


def _tracer(pod: PodServices) -> Callable[[str], None]:
    """Store each request's name before it is sent, for `launcher doctor --live`.

    Afterwards there is no pod left to ask which request ended it.
    """
    tried = Ending()

    def write() -> None:
        RunRecords(store_of(pod.env), pod.env.run_id).write(tried)

    def trace(request: str) -> None:
        if pod.env.get(pod_env.TRACE_ENDING):
            tried.rungs = [*tried.rungs[-MAX_TRACED:], request]
            pod.scheduler.wait(pod.scheduler.submit(write), TRACE_S)

    return trace
