"""The agent's process: it sets itself up, runs the pod, and tells the entrypoint how that went."""

from __future__ import annotations

import contextlib
import os
import sys
import threading

import structlog

from agent import __version__
from agent.core import handover
from agent.core.clock import Clock
from agent.core.records import pod_env
from agent.core.records.pod_env import EXIT_DONE, PodEnv
from agent.core.store.address import StoreAddress
from agent.core.store.opening import open_store
from agent.lifecycle import run_pod
from agent.pod.services import PodServices
from agent.runtime.stop import Stop

log = structlog.get_logger()

PULSE_S = 2.0


def main() -> None:
    """Exit with EXIT_DONE. After any other code, the entrypoint starts the agent again."""
    env, stop = PodEnv({**handover.receive(), **os.environ}), Stop()
    stop.listen_for_signals()
    if descriptor := env.get(pod_env.PULSE_FD):
        threading.Thread(target=_pulse, args=(int(descriptor), stop.clock), daemon=True).start()
    if not env.run_id:
        sys.exit(f"{pod_env.RUN_ID} is not set. Start pods with `launcher spawn`.")
    pod = PodServices(env, stop)
    pod.log.capture_events()
    log.info("agent_started", version=__version__, run=env.run_id, pod=env.pod_id)
    run_pod(pod)
    pod.log.console.drain()
    os._exit(EXIT_DONE)  # a thread may be stuck in a call that never returns


def _pulse(descriptor: int, clock: Clock) -> None:
    """Show that the agent is not frozen. Whoever started it kills it when these writes stop."""
    with contextlib.suppress(OSError):
        while True:
            os.write(descriptor, b"%d\n" % os.getpid())
            clock.sleep(PULSE_S)


def check() -> None:
    """Load all that a run needs, to prove an image before it is pushed."""
    open_store(StoreAddress("s3://check", access_key="none", secret_key="none"))
    print(f"mayfly agent {__version__} on Python {sys.version.split()[0]}")
