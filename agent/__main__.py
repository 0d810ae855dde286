"""The agent: live one run, then end the pod whatever happened."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time

import structlog

from agent import __version__, lifecycle, pod_env, runpod_calls, termination
from agent.errors import MayflyError
from agent.logs.masking import Masker
from agent.logs.run_log import RunLog
from agent.pod_env import PodEnv
from agent.stopping import Stop
from agent.workspace import Workspace

log = structlog.get_logger()

# Tells the entrypoint that nothing is left to do. Not 0, which any stray program returns.
EXIT_DONE = 86
PULSE_S = 2.0


def main() -> None:
    pod, stop = PodEnv(dict(os.environ)), Stop()
    stop.listen_for_signals()
    if descriptor := pod.get(pod_env.PULSE_FD):
        threading.Thread(target=show_signs_of_life, args=(int(descriptor),), daemon=True).start()
    if not pod.run_id:
        sys.exit(f"{pod_env.RUN_ID} is not set. Start pods with `launcher spawn`.")
    workspace = Workspace(pod.work_dir, pod.run_id, pod.get(pod_env.LINEAGE))
    run_log = RunLog(workspace.logs, Masker(pod.keys))
    run_log.capture_events()
    log.info("agent_started", version=__version__, run=pod.run_id, pod=pod.pod_id)
    try:
        lifecycle.live(pod, workspace, run_log, stop)
    except MayflyError as error:
        log.error("run_abandoned", error=str(error))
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
    if pod.provider == "runpod":
        run_log.console.drain()  # the container can be gone before the call returns
        termination.climb(runpod_calls.ladder(pod, keep_disk), stop)
    elif not keep_disk:
        workspace.remove()  # on the user's own machine, where exiting ends the pod


def check() -> None:
    """Load all that a run needs, to prove an image before it is pushed."""
    from agent.store.address import StoreAddress

    StoreAddress("s3://check", access_key="none", secret_key="none").open()
    print(f"mayfly agent {__version__} on Python {sys.version.split()[0]}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--check"]:
        check()
    else:
        main()
