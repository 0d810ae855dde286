"""Has the run's `requirements` installed while its inputs arrive."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Mapping
from concurrent.futures import Future

import structlog

from agent.core.own_programs import agent_command
from agent.logs.pump import copy_to_log
from agent.pod.services import PodServices

log = structlog.get_logger()


class Installation:
    """Closing it ends the installer, wherever that has got to."""

    def __init__(self, pod: PodServices, file: str, env: Mapping[str, str]) -> None:
        self._pod, self._file, self._env = pod, file, env
        self._early: Future[int] | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def start_early(self) -> None:
        """Call it once the code is there. Repeatable."""
        if not self._early:
            self._early = self._pod.scheduler.submit(self._install)

    def finish(self) -> int:
        """Call it once the inputs are there too. Blocks, and returns the exit code."""
        if self._early and self._early.result() == 0:
            return 0
        if self._early:
            log.info("installing_again", why="it may have needed an input that had not arrived")
        return self._install()

    def close(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._is_closed = True
            if self._process and self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGKILL)

    def _install(self) -> int:
        log.info("installing", requirements=self._file)
        with self._lock:
            if self._is_closed:
                return 1
            process = self._process = subprocess.Popen(
                agent_command("--install", str(self._pod.workspace.project), self._file),
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        with process:
            assert process.stdout
            copy_to_log(process.stdout.fileno(), self._pod.log)
        return process.returncode
