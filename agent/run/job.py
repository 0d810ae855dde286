"""Runs the user's setup and command, with their output going to the log."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, wait
from pathlib import Path

import psutil
import structlog
from msgspec.structs import replace

from agent.core import process_tree
from agent.core.masking import Masker
from agent.core.placeholders import LAST_SAVE, Command, variable_of, with_resume_args
from agent.core.records import pod_env
from agent.core.records.model import Reason
from agent.core.records.pod_env import PodEnv
from agent.core.records.pod_layout import BIN
from agent.core.records.run import Outcome, Spec
from agent.guards.diagnosis import FULL_BELOW_BYTES, Evidence
from agent.guards.gpu import visible_gpus
from agent.guards.stacks import dump_stacks
from agent.guards.stall import StallWatch
from agent.logs.run_log import RunLog
from agent.run import torchrun
from agent.run.shell_watch import ShellWatch, watch, without_watch
from agent.runtime.background import Tolerant, keep_doing
from agent.runtime.cgroup import read_memory
from agent.runtime.stop import RunStoppedError, Stop
from agent.runtime.workspace import Workspace
from agent.sync.notices import Warn

log = structlog.get_logger()

SHUTDOWN_GRACE_S = 1.5  # a provider may allow as little as 5 s, and the results need the rest
LINGER_S = 0.5  # helpers such as Python's resource tracker end just after their parent
LEFTOVER_GRACE_S = 2.0
MAX_NAMED_PROCESSES = 5
MAX_SHOWN_CHARACTERS = 120
DRAIN_S = 2.0
REAP_EVERY_S = 10.0
STACKS_S = 15.0
LOOK_S = 1.0


def job_environment(
    pod: PodEnv, spec: Spec, workspace: Workspace, resumed: bool = False
) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in pod.variables.items()
        if name in spec.secrets or not pod_env.is_private(name)
    }
    for name in ("MAYFLY_RESUMED", LAST_SAVE):
        inherited.pop(name, None)
    distributed = torchrun.variables(pod, spec.processes) if spec.processes else {}
    env = {"PYTHONUNBUFFERED": "1", **distributed, **inherited, **spec.env}
    return {
        **env,
        "PATH": f"{workspace.project / BIN}{os.pathsep}{env.get('PATH', os.defpath)}",
        "PWD": str(workspace.project),
        **({"MAYFLY_RESUMED": "1"} if resumed else {}),
        "MAYFLY_RUN_ID": spec.run_id,
        "MAYFLY_MODEL": spec.model,
        "MAYFLY_OUTPUT_DIR": str(workspace.output),
        "MAYFLY_CHECKPOINT_DIR": str(workspace.checkpoints),
        "MAYFLY_METRICS_FILE": str(workspace.metrics),
        **{variable_of(name): value for name, value in spec.params.items()},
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
        self,
        env: dict[str, str],
        spec: Spec,
        workspace: Workspace,
        run_log: RunLog,
        stop: Stop,
        visited_at: Callable[[], float],
        warn: Warn,
    ) -> None:
        self._warn = warn
        self._shell: ShellWatch | None = None
        self._services: set[psutil.Process] = set()
        self.env, self._spec, self._limits, self._visited_at = env, spec, spec.limits, visited_at
        self._workspace, self._log, self._stop = workspace, run_log, stop
        process_tree.adopt_orphans()
        self._output_read, self._output_write = os.pipe()
        self._pump = threading.Thread(target=self._copy_output, daemon=True)
        self._pump.start()
        self._was_stopped = False
        self._oom_kills_before = read_memory().oom_kills
        self._disk_free_bytes = FULL_BELOW_BYTES

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._was_stopped:
            grace_s = min(self._limits.stop_grace_s, LEFTOVER_GRACE_S)
            end_job_processes(self._workspace, self._stop, grace_s)
        os.close(self._output_write)
        self._pump.join(DRAIN_S)  # a process that would not die still holds the pipe
        with contextlib.suppress(OSError):
            self._disk_free_bytes = shutil.disk_usage(self._workspace.job_root).free
        self._workspace.free_ballast()
        self._log.end_output()

    def evidence(self) -> Evidence:
        """Once the job is closed."""
        kills, limit = read_memory()
        output = self._log.job_output()
        return Evidence(output, kills - self._oom_kills_before, limit, self._disk_free_bytes)

    def set_up(self, command: Command) -> int:
        """The exit code that counts, or RunStoppedError once the command is stopped."""
        return self._judged(self._run(self._watched("setup", command), self.env, None))

    def train(
        self, when_frozen: Callable[[Collection[str]], None], at_exit: Callable[[], None]
    ) -> int:
        """Like set_up. Before a stop, `when_frozen` is told which files the job is writing."""
        spec, self._services = self._spec, process_tree.descendants()
        resume_args = spec.resume_args if LAST_SAVE in self.env and not spec.interactive else ""
        command = with_resume_args(spec.command, resume_args, self.env, spec.params)
        argv = self._watched("command", command)
        env: Mapping[str, str] = self.env
        if spec.processes and not spec.interactive:
            argv, env = torchrun.wrap(spec.command, argv, env)
        exit_code = self._run(argv, env, when_frozen)
        at_exit()
        return self._judged(exit_code)

    def name_leftovers(self) -> None:
        """Of the command's own processes, those that do not end with it."""
        started, services = time.monotonic(), process_tree.with_descendants(self._services)
        while left := job_processes(self._workspace) - services:
            if time.monotonic() - started > LINGER_S or self._stop.signalled:
                self._warn("processes_killed", _killed(left, self._log.masker))
                return
            time.sleep(process_tree.POLL_S)

    def _watched(self, step: str, command: Command) -> list[str]:
        spec, report = self._spec, self._workspace.shell_report
        argv, self._shell = watch(step, command, self.env, spec.params, spec.strict, report)
        return argv

    def _judged(self, exit_code: int) -> int:
        if not self._shell:
            return exit_code
        if exit_code:  # only the output tells a broken pipe from a failure, and it may lag
            time.sleep(process_tree.POLL_S)
        return self._shell.conclude(exit_code, self._log.job_output(), self._warn)

    def _run(
        self,
        argv: list[str],
        env: Mapping[str, str],
        when_frozen: Callable[[Collection[str]], None] | None,
    ) -> int:
        if outcome := self._stop.outcome:
            raise RunStoppedError(outcome)
        try:
            process = subprocess.Popen(
                argv,
                cwd=self._workspace.project,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=self._output_write,
                stderr=self._output_write,
                start_new_session=True,
            )
        except OSError as error:
            log.error("cannot_start", program=argv[0], error=error.strerror)
            return 127 if error.errno == errno.ENOENT else 126
        with contextlib.suppress(OSError):  # short of memory, the kernel takes the job, not us
            Path(f"/proc/{process.pid}/oom_score_adj").write_text("500")

        exited = self._stop.in_background(process.wait)
        if outcome := self._watch(exited, process.pid):
            self._end_early(outcome, when_frozen)
            code = _as_in_shell(exited.result()) if wait([exited], timeout=1).done else None
            self._judged(0)  # for its warnings
            raise RunStoppedError(replace(outcome, exit_code=code))
        return _as_in_shell(exited.result())

    def _watch(self, exited: Future[int], pid: int) -> Outcome | None:
        over = threading.Event()
        keep_doing("reaper", lambda: process_tree.reap_adopted(pid), REAP_EVERY_S, over)
        stall = StallWatch(
            self._limits.stall_s,
            process_tree.descendants,
            lambda: max(self._log.output_at, self._visited_at()),
        )
        if self._limits.stall_s:
            stall.start(over, visible_gpus(self.env))
        try:
            with self._stop.guarded(stall.check if self._limits.stall_s else lambda: None):
                while not exited.done():
                    if outcome := self._stop.outcome:
                        return outcome
                    self._stop.pause()
        finally:
            over.set()
        return None

    def _end_early(
        self, outcome: Outcome, when_frozen: Callable[[Collection[str]], None] | None
    ) -> None:
        log.warning("stopping", reason=outcome.reason)
        self._was_stopped = True
        if self._shell:
            self._shell.note_stop()
        processes = process_tree.descendants()
        if outcome.reason == Reason.STALL and not self._spec.interactive:
            self._log.end_output()  # the stacks start on a line of their own
            dump = self._stop.in_background(
                lambda: self._log.write(dump_stacks(processes).encode())
            )
            wait([dump], STACKS_S)
        if when_frozen:
            process_tree.freeze(processes)  # ending them thaws them
            look = self._stop.in_background(lambda: when_frozen(process_tree.files_being_written()))
            wait([look], LOOK_S)
        end_job_processes(self._workspace, self._stop, self._limits.stop_grace_s)

    def _copy_output(self) -> None:
        data = b""
        # Whatever becomes of the log, the pipe is drained, or the job would block on it.
        write = Tolerant("log", lambda: self._log.write(data))
        while data := os.read(self._output_read, 64 * 1024):
            write()


def _killed(processes: Collection[psutil.Process], masker: Masker) -> str:
    lines = []
    for process in sorted(processes, key=lambda process: process.pid):
        with contextlib.suppress(psutil.Error):
            line = masker.mask(without_watch(" ".join(process.cmdline())) or process.name())
            lines.append(f"`{line[:MAX_SHOWN_CHARACTERS]}`")
    lines = list(dict.fromkeys(lines))
    more = len(lines) - MAX_NAMED_PROCESSES
    named = ", ".join(lines[:MAX_NAMED_PROCESSES]) + (f" and {more} more" if more > 0 else "")
    advice = "If they had work left, end the command with `wait`."
    return (
        f"Still running when the command ended, and so killed: {named}. {advice}" if lines else ""
    )


def _as_in_shell(return_code: int) -> int:
    return 128 - return_code if return_code < 0 else return_code
