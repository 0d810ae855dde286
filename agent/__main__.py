"""The agent: live one run, then end the pod whatever happened."""

from __future__ import annotations

import os
import sys

import structlog

from agent import __version__, lifecycle, pod_env, runpod_ladder, termination
from agent.errors import MayflyError
from agent.masking import Masker
from agent.pod_env import PodEnv
from agent.run_log import RunLog
from agent.stopping import Stop
from agent.workspace import Workspace

log = structlog.get_logger()

# Tells the entrypoint that nothing is left to do. Not 0, which any stray program returns.
EXIT_DONE = 86


def main() -> None:
    pod, stop = PodEnv(dict(os.environ)), Stop()
    stop.listen_for_signals()
    if not pod.run_id:
        sys.exit(f"{pod_env.RUN_ID} is not set. Start pods with `launcher spawn`.")
    workspace = Workspace(pod.work_dir / pod.run_id)
    run_log = RunLog(workspace.logs, Masker(pod.keys))
    run_log.capture_events()
    log.info("agent_started", version=__version__, run=pod.run_id, pod=pod.pod_id)
    try:
        lifecycle.live(pod, workspace, run_log, stop)
    except MayflyError as error:
        log.error("run_abandoned", error=str(error))
    end_pod(pod, workspace, stop)
    os._exit(EXIT_DONE)  # a thread may be stuck in a call that never returns


def end_pod(pod: PodEnv, workspace: Workspace, stop: Stop) -> None:
    keep_disk = workspace.is_unsaved and bool(pod.get(pod_env.KEEPS_DISK))
    if keep_disk:
        log.error("stopping_pod_with_unsaved_results", kept_in=str(workspace.root))
    elif workspace.is_unsaved:
        log.error("terminating_pod_with_unsaved_results", why="its disk would not survive a stop")
    if pod.provider == "runpod":
        termination.climb(runpod_ladder.ladder(pod, keep_disk), stop)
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
