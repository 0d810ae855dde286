"""Runs the user's setup and command, with their output going to the log."""

from __future__ import annotations

import errno
import os
import subprocess
import threading
import time
from concurrent.futures import wait

import psutil
import structlog
from msgspec.structs import replace

from agent import pod_env, process_tree
from agent.command import to_argv
from agent.pod_env import PodEnv
from agent.records import Command, Spec
from agent.run_log import RunLog
from agent.stopping import RunStoppedError, Stop
from agent.workspace import BIN, Workspace

log = structlog.get_logger()

SHUTDOWN_GRACE_S = 1.5  # a provider may allow as little as 5 s, and the results need the rest
LEFTOVER_GRACE_S = 2.0
DRAIN_S = 2.0
REAP_EVERY_S = 5.0


def job_environment(pod: PodEnv, spec: Spec, workspace: Workspace) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in pod.variables.items()
        if name in spec.secrets or not pod_env.is_private(name)
    }
    inherited.pop("MAYFLY_RESUMED", None)
    env = {"PYTHONUNBUFFERED": "1", **inherited, **spec.env}
    return {
        **env,
        "PATH": f"{workspace.project / BIN}{os.pathsep}{env.get('PATH', os.defpath)}",
        "PWD": str(workspace.project),
        "MAYFLY_RUN_ID": spec.run_id,
        "MAYFLY_MODEL": spec.model,
        "MAYFLY_OUTPUT_DIR": str(workspace.output),
        "MAYFLY_CHECKPOINT_DIR": str(workspace.checkpoints),
    }


def job_processes(workspace: Workspace) -> set[psutil.Process]:
    strays = process_tree.marked("MAYFLY_OUTPUT_DIR", str(workspace.output))
    return process_tree.with_descendants([psutil.Process(), *strays])


def end_job_processes(workspace: Workspace, stop: Stop, grace_s: float) -> None:
    survivors = process_tree.end(
        lambda: job_processes(workspace),
        lambda: min(grace_s, SHUTDOWN_GRACE_S) if stop.signalled else grace_s,
    )
    if survivors:
        log.warning("processes_would_not_die", pids=survivors)


class Job:
    """A service that setup starts lives until the job is closed; nothing lives longer."""

    def __init__(
        self, pod: PodEnv, spec: Spec, workspace: Workspace, run_log: RunLog, stop: Stop
    ) -> None:
        self._env = job_environment(pod, spec, workspace)
        self._grace_s = spec.limits.stop_grace_s
        self._workspace, self._log, self._stop = workspace, run_log, stop
        process_tree.adopt_orphans()
        self._output_read, self._output_write = os.pipe()
        self._pump = threading.Thread(target=self._copy_output, daemon=True)
        self._pump.start()
        self._was_stopped = False

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._was_stopped:
            end_job_processes(self._workspace, self._stop, min(self._grace_s, LEFTOVER_GRACE_S))
        os.close(self._output_write)
        self._pump.join(DRAIN_S)  # a process that would not die still holds the pipe

    def run(self, command: Command, stop_on_error: bool = False) -> int:
        """The exit code as a shell gives it, or RunStoppedError once the command is stopped."""
        if outcome := self._stop.outcome:
            raise RunStoppedError(outcome)
        argv = to_argv(command, self._env, stop_on_error)
        try:
            process = subprocess.Popen(
                argv,
                cwd=self._workspace.project,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=self._output_write,
                stderr=self._output_write,
                start_new_session=True,
            )
        except OSError as error:
            log.error("cannot_start", program=argv[0], error=error.strerror)
            return 127 if error.errno == errno.ENOENT else 126

        exited = self._stop.in_background(process.wait)
        reaped_at = time.monotonic()
        while not exited.done() and not self._stop.outcome:
            self._stop.pause()
            if time.monotonic() - reaped_at > REAP_EVERY_S:
                process_tree.reap_adopted(except_pid=process.pid)
                reaped_at = time.monotonic()
        if not exited.done() and (outcome := self._stop.outcome):
            log.warning("stopping", reason=outcome.reason)
            self._was_stopped = True
            end_job_processes(self._workspace, self._stop, self._grace_s)
            code = _as_in_shell(exited.result()) if wait([exited], timeout=1).done else None
            raise RunStoppedError(replace(outcome, exit_code=code))
        return _as_in_shell(exited.result())

    def _copy_output(self) -> None:
        while data := os.read(self._output_read, 64 * 1024):
            self._log.write(self._log.masker.feed(data))
        self._log.write(self._log.masker.flush())


def _as_in_shell(return_code: int) -> int:
    return 128 - return_code if return_code < 0 else return_code
