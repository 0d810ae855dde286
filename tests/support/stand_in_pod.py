"""A pod of a stand-in: the real entrypoint as a process, restarted whenever it exits."""

import contextlib
import os
import shutil
import subprocess
import threading
import time
import uuid
from datetime import UTC, datetime

import psutil

from tests.support.processes import BIN, REPOSITORY, free_port, kill_marked, with_variable

ENTRYPOINT = REPOSITORY / "entrypoint/entrypoint-self-terminate.sh"
RESTART_DELAY_S = 0.2


class StandInPod:
    """A subclass gives `start_command`, `document`, `_variables` and `_exposes_ssh`."""

    ID_VARIABLE: str  # also marks the pod's processes
    STOP_WIPES_DISK: bool

    def __init__(self, stand_in, pod_id, request, price_per_hour):
        directory = stand_in.directory
        self.id = pod_id
        self.key = f"pod-key-{uuid.uuid4().hex}"
        self.request, self.price_per_hour = request, price_per_hour
        self.status = "PROVISIONING"
        self.created_at = datetime.now(UTC)
        self.starts = 0
        self.ended_by = None
        self.extra_env = stand_in.pod_env
        self.ssh_port = free_port()
        self.container_disk = directory / self.id / "container"
        self.volume_disk = directory / self.id / "volume"
        self.console = directory / self.id / "console.log"
        self.container_disk.mkdir(parents=True)
        self.console.touch()
        self.process = None
        self._stand_in = stand_in
        self._billed_s, self._billing_since = 0.0, time.monotonic()
        self._lock = threading.RLock()

    @property
    def is_billing(self):
        return self.status not in ("EXITED", "TERMINATED")

    @property
    def billed_s(self):
        return self._billed_s + (time.monotonic() - self._billing_since if self.is_billing else 0)

    @property
    def charged(self):
        """In dollars, so far."""
        return self.price_per_hour * self.billed_s / 3600

    @property
    def public_ssh_port(self):
        mapped = self.status == "RUNNING" and self._stand_in.public_ports and self._exposes_ssh()
        return self.ssh_port if mapped else None

    def environment(self):
        return {
            "PATH": f"{BIN}{os.pathsep}{os.defpath}",
            "HOME": str(self.container_disk),
            "AWS_EC2_METADATA_DISABLED": "true",
            **self._variables(),
            "MAYFLY_WORK_DIR": str(self._work_disk()),
            "MAYFLY_SSH_LISTEN": f"127.0.0.1:{self.ssh_port}",
            self.ID_VARIABLE: self.id,
            **self.extra_env,
        }

    def output(self):
        return self.console.read_text(errors="replace")

    def agent(self):
        for process in with_variable(self.ID_VARIABLE, self.id):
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
            # With nothing to run, a container still idles and bills.
            self.process = self._run(argv) if (argv := self._argv()) else None
            if self.process:
                threading.Thread(
                    target=self._restart_after, args=(self.process,), daemon=True
                ).start()

    def restart(self, wipe_disk=False):
        with self._lock:
            if self.status == "RUNNING":
                self._halt(wipe_disk)
                self.start()

    def end(self, status, by):
        with self._lock:
            if self.status == "TERMINATED":
                return
            billed_s = self.billed_s
            self._halt(wipe_disk=self.STOP_WIPES_DISK or status == "TERMINATED")
            if status == "TERMINATED":
                shutil.rmtree(self.volume_disk, ignore_errors=True)
            self._billed_s, self._billing_since = billed_s, time.monotonic()
            self.ended_by, self.status = by, status

    def _argv(self):
        return self.start_command() if self._stand_in.stock_image else [self._stand_in.entrypoint]

    def _work_disk(self):
        return self.container_disk

    def _run(self, argv):
        with self.console.open("ab") as console:
            try:
                return subprocess.Popen(
                    argv,
                    env=self.environment(),
                    cwd=self.container_disk,
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
                    start_new_session=True,
                )
            except OSError as error:
                console.write(f"the container cannot start: {error}\n".encode())
                return None

    def _restart_after(self, process):
        process.wait()
        time.sleep(RESTART_DELAY_S)
        with self._lock:
            if self.process is process:
                self.restart()

    def _halt(self, wipe_disk):
        kill_marked(self.ID_VARIABLE, self.id)
        if wipe_disk:
            shutil.rmtree(self.container_disk)
            self.container_disk.mkdir()
