"""Stores what the job runs on, in the background. Nothing that goes wrong here fails a run."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path

import psutil
from msgspec.structs import replace

from agent.core.masking import Masker
from agent.core.records.provenance import Environment
from agent.core.records.run import RunRecords
from agent.guards.gpu import visible_gpus
from agent.provenance.hardware import read_hardware
from agent.provenance.interpreters import BusiestPython, named_in
from agent.provenance.packages import environment_of
from agent.runtime.background import Tolerant
from agent.runtime.scheduler import Scheduler

# The first look lets the job start alone. Later ones notice that another program has taken over.
FIRST_PAUSES_S = (0.2, 0.3, 0.5, 1, 2, 4, 8, 15, 30)
LATER_PAUSE_S = 60
HARDWARE_S = 2.0


class Survey:
    def __init__(
        self, records: RunRecords, scheduler: Scheduler, masker: Masker, project: Path
    ) -> None:
        self._records, self._scheduler, self._project = records, scheduler, project
        self._mask, self._busiest = masker.mask, BusiestPython()
        self._line = ""
        self._env: Mapping[str, str] = {}
        self._stored: Environment | None = None
        self._surveyed: object = None  # the process that was last asked about, and whether it ran
        self._last_look: Future[None] | None = None
        self._working = threading.Lock()

    @contextlib.contextmanager
    def watching(
        self, line: str, env: Mapping[str, str], processes: Callable[[], Iterable[psutil.Process]]
    ) -> Iterator[None]:
        """Encloses the command."""
        self._line, self._env, over = line, env, threading.Event()
        pauses_s = itertools.chain(FIRST_PAUSES_S, itertools.repeat(LATER_PAUSE_S))
        self._scheduler.repeat("survey", lambda: self._look(processes()), pauses_s, over)
        try:
            yield
        finally:
            over.set()

    def begin_last_look(self) -> None:
        """For when the job's processes are gone. It serves one that ended before it was seen."""
        if self._env:
            self._last_look = self._scheduler.submit(Tolerant("survey", lambda: self._look(())))

    def finish(self, patience_s: float) -> None:
        """Wait for the last look, if the command has run."""
        if self._last_look:
            self._scheduler.wait(self._last_look, patience_s)

    def _look(self, processes: Iterable[psutil.Process]) -> None:
        with self._working:
            self._busiest.look_at(processes)
            # It is asked about again once it has ended, since it may have been an installer.
            pid = self._busiest.pid
            if self._surveyed == (subject := (pid, pid and psutil.pid_exists(pid))):
                return
            found = self._environment()
            has_answer = found.python_version or not found.python  # a temporary one may be gone
            if found != self._stored and (has_answer or not self._stored):
                self._records.write(found)
                self._stored = found
            if has_answer:
                self._surveyed = subject

    def _environment(self) -> Environment:
        hardware, mask = self._hardware, self._mask
        python = self._busiest.interpreter or named_in(self._line, self._env, self._project)
        found = environment_of(python) if python else Environment()
        if self._scheduler.wait(hardware, HARDWARE_S) and not hardware.exception():
            gpu = hardware.result()
            found = replace(found, gpus=gpu.gpus, driver=gpu.driver, cuda=gpu.cuda)
        sources = {name: mask(source) for name, source in found.package_sources.items()}
        return replace(found, python=found.python and mask(found.python), package_sources=sources)

    @cached_property
    def _hardware(self) -> Future[Environment]:
        return self._scheduler.submit(lambda: read_hardware(visible_gpus(self._env)))
