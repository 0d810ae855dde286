"""Runs the user's setup and command, with their output going to the log."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import subprocess
import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from functools import cache, partial
from pathlib import Path

import psutil
import structlog
from msgspec.structs import replace

from agent.core import process_tree
from agent.core.masking import Masker
from agent.core.placeholders import Command, as_line
from agent.core.records.model import Reason
from agent.core.records.run import Outcome, Spec
from agent.guards.diagnosis import FULL_BELOW_BYTES, Evidence
from agent.guards.gpu import GpuMeter, visible_gpus
from agent.guards.stacks import dump_stacks
from agent.guards.stall import StallWatch, total_usage
from agent.logs.pump import copy_to_log
from agent.pod.services import PodServices
from agent.provenance.survey import Survey
from agent.run import torchrun
from agent.run.command import command_to_run
from agent.run.gpu_use import watching_gpu_use
from agent.run.shell_watch import ShellWatch, watch, without_watch
from agent.runtime.cgroup import read_memory
from agent.runtime.stop import Guard, RunStoppedError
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


def job_processes(workspace: Workspace) -> set[psutil.Process]:
    strays = process_tree.marked("MAYFLY_OUTPUT_DIR", str(workspace.output))
    return process_tree.with_descendants([psutil.Process(), *strays])


def end_job_processes(pod: PodServices, grace_s: float) -> None:
    survivors = process_tree.end(
        lambda: job_processes(pod.workspace),
        lambda: min(grace_s, SHUTDOWN_GRACE_S) if pod.stop.signalled else grace_s,
    )
    if survivors:
        log.warning("processes_would_not_die", pids=survivors)


class Job:
    """Closing the job ends all its processes. A service that `setup` starts lives until then."""

    def __init__(
        self,
        pod: PodServices,
        spec: Spec,
        env: dict[str, str],
        ssh_active_at: Callable[[], float],
        warn: Warn,
    ) -> None:
        self.env, self._spec, self._limits = env, spec, spec.limits
        self._ssh_active_at, self._warn = ssh_active_at, warn
        self._pod, self._workspace, self._log, self._stop = pod, pod.workspace, pod.log, pod.stop
        self._scheduler, self._clock = pod.scheduler, pod.clock
        self._shell: ShellWatch | None = None
        self._services: set[psutil.Process] = set()
        process_tree.adopt_orphans()
        output_read, self._output_write = os.pipe()
        self._hurry_output = threading.Event()
        pump = partial(copy_to_log, output_read, pod.log, self._hurry_output)
        self._pump = threading.Thread(target=pump, daemon=True)
        self._pump.start()
        self._was_stopped = False
        self._oom_kills_before = read_memory().oom_kills
        self._disk_free_bytes = FULL_BELOW_BYTES

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._was_stopped:
            grace_s = min(self._limits.stop_grace_s, LEFTOVER_GRACE_S)
            end_job_processes(self._pod, grace_s)
        self._hurry_output.set()
        os.close(self._output_write)
        self._pump.join(DRAIN_S)  # a process that would not die still holds the pipe
        with contextlib.suppress(OSError):
            self._disk_free_bytes = shutil.disk_usage(self._workspace.job_root).free
        self._workspace.free_ballast()
        self._log.end_output()

    def evidence(self) -> Evidence:
        """What may explain a failure. Call this once the job is closed."""
        kills, limit = read_memory()
        output = self._log.job_output()
        return Evidence(output, kills - self._oom_kills_before, limit, self._disk_free_bytes)

    def set_up(self, command: Command) -> int:
        """Run `setup` and return its exit code. If the run must stop, raise RunStoppedError."""
        argv = self._with_shell_watch("setup", command)
        return self._final_exit_code(self._run(argv, self.env, None))

    def train(
        self,
        when_frozen: Callable[[Collection[str]], None],
        at_exit: Callable[[], None],
        survey: Survey,
    ) -> int:
        """Run the command likewise. Before a stop, `when_frozen` gets the files being written."""
        spec, self._services = self._spec, process_tree.descendants()
        command = command_to_run(spec, self.env)
        argv = self._with_shell_watch("command", command)
        env: Mapping[str, str] = self.env
        if spec.processes and not spec.interactive:
            argv, env = torchrun.wrap(spec.command, argv, env)
        surveying = survey.watching(as_line(command), env, self._processes_of_command)
        with watching_gpu_use(self._pod, spec, self._warn), surveying:
            exit_code = self._run(argv, env, when_frozen)
        at_exit()
        return self._final_exit_code(exit_code)

    def warn_of_leftovers(self) -> None:
        """Name the command's processes that outlive it, and will be killed."""
        started, services = self._clock.monotonic(), process_tree.with_descendants(self._services)
        while left := job_processes(self._workspace) - services:
            if self._clock.monotonic() - started > LINGER_S or self._stop.signalled:
                self._warn("processes_killed", _leftovers_warning(left, self._log.masker))
                return
            self._clock.sleep(process_tree.POLL_S)

    def _processes_of_command(self) -> set[psutil.Process]:
        return process_tree.descendants() - process_tree.with_descendants(self._services)

    def _with_shell_watch(self, step: str, command: Command) -> list[str]:
        spec, report = self._spec, self._workspace.shell_report
        argv, self._shell = watch(step, command, self.env, spec.params, spec.strict, report)
        return argv

    def _final_exit_code(self, exit_code: int) -> int:
        if not self._shell:
            return exit_code
        if exit_code:  # only the output tells a broken pipe from a failure, and it may lag
            self._clock.sleep(process_tree.POLL_S)
        output, mask = self._log.job_output(), self._log.masker.mask
        return self._shell.conclude(exit_code, output, self._warn, mask)

    def _run(
        self,
        argv: list[str],
        env: Mapping[str, str],
        when_frozen: Callable[[Collection[str]], None] | None,
    ) -> int:
        self._stop.raise_if_stopped()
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
        with contextlib.suppress(OSError):  # out of memory, the kernel should kill the job first
            Path(f"/proc/{process.pid}/oom_score_adj").write_text("500")

        exited = self._scheduler.submit(process.wait)
        if outcome := self._await_exit(exited, process.pid):
            self._end_early(outcome, when_frozen)
            has_exited = self._scheduler.wait(exited, 1)
            code = process_tree.as_in_shell(exited.result()) if has_exited else None
            self._final_exit_code(0)  # only for the warnings that it gives
            raise RunStoppedError(replace(outcome, exit_code=code))
        return process_tree.as_in_shell(exited.result())

    def _await_exit(self, exited: Future[int], pid: int) -> Outcome | None:
        """Return None when the process exits, or the outcome as soon as the run must stop."""
        over = threading.Event()
        self._hurry_output.clear()
        self._scheduler.repeat("reaper", lambda: process_tree.reap_adopted(pid), REAP_EVERY_S, over)
        try:
            with self._stop.guarded(self._stall_guard(over)):
                while not exited.done():
                    if outcome := self._stop.outcome:
                        return outcome
                    self._scheduler.pause()
        finally:
            over.set()
            self._hurry_output.set()
        return None

    def _stall_guard(self, until: threading.Event) -> Guard:
        if not self._limits.stall_s:
            return lambda: None
        stall = StallWatch(
            self._limits.stall_s,
            lambda: max(self._log.output_at, self._ssh_active_at()),
            self._scheduler,
        )
        # The meter is made in the sensor's thread, because loading NVML can hang.
        meter = cache(lambda: GpuMeter(visible_gpus(self.env)))
        stall.start(lambda: total_usage(process_tree.descendants()), lambda: meter().read(), until)
        return stall.check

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
            dump = self._scheduler.submit(lambda: self._log.write(dump_stacks(processes).encode()))
            self._scheduler.wait(dump, STACKS_S)
        if when_frozen:
            process_tree.freeze(processes)  # ending them lets them run again
            look = self._scheduler.submit(lambda: when_frozen(process_tree.files_being_written()))
            self._scheduler.wait(look, LOOK_S)
        end_job_processes(self._pod, self._limits.stop_grace_s)


def _leftovers_warning(processes: Collection[psutil.Process], masker: Masker) -> str:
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
