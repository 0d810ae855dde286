"""Pods as detached processes on this machine: the real entrypoint and agent, for free."""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from agent.core import process_tree
from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.records import pod_env
from agent.core.records.model import PodState
from launcher.base import local_state
from launcher.base.assets import asset
from launcher.base.errors import ProviderError
from launcher.project.project import Project
from launcher.providers.base import POD_PREFIX, Order, Pod, Request
from launcher.providers.registry import key_variables
from launcher.providers.this_machine import ThisMachine


class LocalProvider(ThisMachine):
    """A pod is the processes that carry its name in their environment."""

    kind = "local"
    creates_at_once = 16

    def __init__(self, project: Project, clock: Clock = SYSTEM_CLOCK) -> None:
        self._project = project
        given = project.variables.get(pod_env.WORK_DIR)
        self._work_dir = Path(given).absolute() if given else local_state.work_directory()

    def plan(self, order: Order) -> list[Request]:
        env = {
            **order.env,
            pod_env.WORK_DIR: str(self._work_dir),
            pod_env.KEEPS_DISK: "1",
            "MAYFLY_PYTHON": sys.executable,
        }
        command = ["bash", str(asset("entrypoint/entrypoint-self-terminate.sh"))]
        return [
            Request(
                "local", {"command": command, "env": env}, keeps_disk=True, place="this machine"
            )
        ]

    def prepare(self, order: Order) -> None:
        self._work_dir.mkdir(parents=True, exist_ok=True)

    def create(self, request: Request) -> Pod:
        keys = key_variables()
        env = {
            name: value
            for name, value in os.environ.items()
            if not (name in keys or pod_env.is_private(name))
        }
        # Last, so that `python` exists even where the system only has `python3`.
        env["PATH"] = env.get("PATH", os.defpath) + os.pathsep + os.path.dirname(sys.executable)
        try:
            process = subprocess.Popen(
                request.body["command"],
                env=env | request.body["env"],
                cwd=self._work_dir,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise ProviderError(f"The local provider needs bash: {error}") from error
        threading.Thread(target=process.wait, daemon=True).start()
        return _pod(request.body["env"][pod_env.POD_NAME])

    def pods(self) -> list[Pod]:
        names = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                env = process.environ()
                if env.get(pod_env.PROVIDER) == "local" and pod_env.POD_NAME in env:
                    names.add(env[pod_env.POD_NAME])
        return [_pod(name) for name in sorted(names)]

    def get(self, pod_id: str) -> Pod | None:
        # Look twice, since a process shows no environment for an instant while it starts a program.
        alive = any(process_tree.marked(pod_env.POD_NAME, pod_id) for _ in range(2))
        return _pod(pod_id) if alive else None

    def terminate(self, pod_id: str) -> None:
        # The job can outlive a killed agent, and carries the run's id but not the pod's name.
        run_id = pod_id.removeprefix(POD_PREFIX)
        process_tree.end(
            lambda: process_tree.with_descendants(process_tree.marked(pod_env.RUN_ID, run_id)),
            grace_s=lambda: 0,
        )


def _pod(name: str) -> Pod:
    return Pod(name, name, PodState.RUNNING)
