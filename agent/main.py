"""The agent: live one run, then end the pod whatever happened."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path

import structlog

from agent import __version__, lifecycle
from agent.clouds import own_pod
from agent.core.errors import MayflyError
from agent.core.masking import Masker
from agent.core.records import pod_env
from agent.core.records.pod_env import EXIT_DONE, PodEnv
from agent.core.records.run import Ending, RunRecords
from agent.core.store.opening import open_store
from agent.logs.run_log import RunLog
from agent.pod.history import store_of
from agent.pod.shared_pod import hear_from_pod
from agent.runtime.stop import Stop
from agent.runtime.workspace import Workspace

log = structlog.get_logger()

PULSE_S = 2.0
TRACE_S = 5.0


def main() -> None:
    pod, stop = PodEnv(dict(os.environ)), Stop()
    stop.listen_for_signals()
    if descriptor := pod.get(pod_env.PULSE_FD):
        threading.Thread(target=show_signs_of_life, args=(int(descriptor),), daemon=True).start()
    if not pod.run_id:
        sys.exit(f"{pod_env.RUN_ID} is not set. Start pods with `launcher spawn`.")
    project = Path(pod.get(pod_env.SHARED_PROJECT)) if pod.is_member else None
    lineage, isolate = pod.get(pod_env.LINEAGE), bool(pod.get(pod_env.OWN_COPY))
    workspace = Workspace(pod.work_dir, pod.run_id, lineage, project, isolate)
    if pod.is_member:
        stop.in_background(lambda: hear_from_pod(stop))
    run_log = RunLog(workspace.logs, Masker(pod.keys))
    run_log.capture_events()
    log.info("agent_started", version=__version__, run=pod.run_id, pod=pod.pod_id)
    try:
        lifecycle.live(pod, workspace, run_log, stop)
    except MayflyError as error:
        log.error("run_abandoned", error=str(error))
    if not pod.is_member:
        end_pod(pod, workspace, run_log, stop)
    run_log.console.drain()
    os._exit(EXIT_DONE)  # a thread may be stuck in a call that never returns


def show_signs_of_life(descriptor: int) -> None:
    with contextlib.suppress(OSError):
        while True:
            os.write(descriptor, b"%d\n" % os.getpid())
            time.sleep(PULSE_S)


def end_pod(pod: PodEnv, workspace: Workspace, run_log: RunLog, stop: Stop) -> None:
    keep_disk = workspace.is_unsaved and bool(pod.get(pod_env.KEEPS_DISK))
    if keep_disk:
        log.error("stopping_pod_with_unsaved_results", kept_in=str(workspace.job_root))
    elif workspace.is_unsaved:
        log.error("terminating_pod_with_unsaved_results", why="its disk would not survive a stop")
    if pod.is_rented:
        run_log.console.drain()  # the container can be gone before the call returns
        own_pod.terminate(pod, keep_disk, stop, _tracer(pod, stop))
    elif not keep_disk:
        workspace.remove()  # on the user's own machine, where exiting ends the pod


def _tracer(pod: PodEnv, stop: Stop) -> Callable[[str], None]:
    """For `launcher doctor --live`: afterwards there is no pod left to ask what ended it."""
    tried = Ending()

    def trace(rung: str) -> None:
        if pod.get(pod_env.TRACE_ENDING):
            tried.rungs = [*tried.rungs[-20:], rung]
            note = stop.in_background(lambda: RunRecords(store_of(pod), pod.run_id).write(tried))
            wait([note], TRACE_S)

    return trace


def check() -> None:
    """Load all that a run needs, to prove an image before it is pushed."""
    from agent.core.store.address import StoreAddress

    open_store(StoreAddress("s3://check", access_key="none", secret_key="none"))
    print(f"mayfly agent {__version__} on Python {sys.version.split()[0]}")
