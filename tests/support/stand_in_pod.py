"""A pod of the stand-in: the real entrypoint as a process, restarted whenever it exits."""

import contextlib
import os
import shutil
import subprocess
import threading
import time
import uuid
from datetime import UTC, datetime

import psutil

from tests.support.processes import BIN, REPOSITORY, kill_marked, with_variable

ENTRYPOINT = REPOSITORY / "entrypoint/entrypoint-self-terminate.sh"
RESTART_DELAY_S = 0.2


class StandInPod:
    def __init__(self, request, price_per_hour, directory, extra_env):
        self.id = uuid.uuid4().hex[:14]
        self.key = f"pod-key-{uuid.uuid4().hex}"
        self.request, self.price_per_hour = request, price_per_hour
        self.status = "PROVISIONING"
        self.created_at = datetime.now(UTC)
        self.starts = 0
        self.ended_by = None
        self.extra_env = extra_env
        self.container_disk = directory / self.id / "container"
        self.volume_disk = directory / self.id / "volume"
        self.console = directory / self.id / "console.log"
        self.container_disk.mkdir(parents=True)
        self.console.touch()
        self.process = None
        self._billed_s, self._billing_since = 0.0, time.monotonic()
        self._lock = threading.RLock()

    @property
    def is_billing(self):
        return self.status not in ("EXITED", "TERMINATED")

    @property
    def billed_s(self):
        return self._billed_s + (time.monotonic() - self._billing_since if self.is_billing else 0)

    @property
    def stop_at(self):
        return datetime.fromisoformat(self.request.get("stopAt", "9999-01-01T00:00:00Z"))

    def output(self):
        return self.console.read_text(errors="replace")

    def agent(self):
        for process in with_variable("RUNPOD_POD_ID", self.id):
            with contextlib.suppress(psutil.Error):
                if process.cmdline()[-2:] == ["-m", "agent"]:
                    return process
        return None

    def start(self):
        with self._lock:
            if not self.is_billing:
                self._billing_since = time.monotonic()
            self.status = "RUNNING"
            self.starts += 1
            with self.console.open("ab") as console:
                self.process = subprocess.Popen(
                    [ENTRYPOINT],
                    env=self._environment(),
                    cwd=self.container_disk,
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
                    start_new_session=True,
                )
        threading.Thread(target=self._restart_after, args=(self.process,), daemon=True).start()

    def restart(self, wipe_disk=False):
        with self._lock:
            if self.status == "RUNNING":
                self._halt(wipe_disk)
                self.start()

    def end(self, status, by):
        with self._lock:
            if self.status == "TERMINATED":
                return
            self._billed_s = self.billed_s
            self._halt(wipe_disk=True)
            if status == "TERMINATED":
                shutil.rmtree(self.volume_disk, ignore_errors=True)
            self.ended_by, self.status = by, status

    def _restart_after(self, process):
        process.wait()
        time.sleep(RESTART_DELAY_S)
        with self._lock:
            if self.process is process:
                self.restart()

    def _halt(self, wipe_disk):
        kill_marked("RUNPOD_POD_ID", self.id)
        if wipe_disk:
            shutil.rmtree(self.container_disk)
            self.container_disk.mkdir()

    def _environment(self):
        env = dict(self.request.get("env", {}))
        on_volume = "persistent" in self.request.get("mounts", {}) and "MAYFLY_WORK_DIR" in env
        return {
            "PATH": f"{BIN}{os.pathsep}{os.defpath}",
            "HOME": str(self.container_disk),
            "AWS_EC2_METADATA_DISABLED": "true",
            **env,
            "MAYFLY_WORK_DIR": str(self.volume_disk if on_volume else self.container_disk),
            "RUNPOD_POD_ID": self.id,
            "RUNPOD_API_KEY": self.key,
            **self.extra_env,
        }

    def document(self):
        request, running = self.request, self.status == "RUNNING"
        ssh = {"host": "127.0.0.1", "port": 40022, "username": "root", "command": "ssh"}
        actions = {"RUNNING": ["stop", "restart"], "EXITED": ["start"]}.get(self.status, ["stop"])
        return {
            "id": self.id,
            "name": request["name"],
            "status": self.status,
            "actions": [*actions, "terminate"],
            "image": request["image"],
            "args": request.get("args", ""),
            "disk": request.get("disk", 20),
            "mounts": request.get("mounts", {}),
            "ports": request.get("ports", []),
            "env": request.get("env", {}),
            "registry": request.get("registry"),
            "gpu": {"id": request["gpu"]["id"], "count": request["gpu"].get("count", 1)},
            "cloud": request.get("cloud", "SECURE"),
            "dataCenterId": request.get("dataCenterIds", ["US-TX-3"])[0],
            "cudaVersion": "12.8",
            "ssh": {
                "proxy": None,
                "direct": ssh if running and "22/tcp" in request.get("ports", []) else None,
            },
            "template": None,
            "cost": self.price_per_hour if self.is_billing else 0.0,
            "locked": False,
            "runtime": {"uptime": round(self.billed_s)} if running else None,
            "createdAt": self.created_at.isoformat(),
            "startedAt": self.created_at.isoformat() if self.starts else None,
            "globalNetworking": {"enabled": False},
            "stopAt": request.get("stopAt"),
        }
