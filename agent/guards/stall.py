"""Tells a job that is stuck from one that is merely silent."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import psutil

from agent.core.records.model import Reason
from agent.core.records.run import Outcome
from agent.guards.gpu import GpuLoad
from agent.runtime.scheduler import Scheduler

BUSY_CORES = 0.05
BUSY_BYTES_PER_S = 100_000
BUSY_GPU_PERCENT = 5
SPIN_GPU_PERCENT = 90
SPIN_MEMORY_PERCENT = 10
SPIN_POWER_SHARE = 0.4
MAX_SAMPLE_EVERY_S = 10.0


class Usage(NamedTuple):
    cpu_s: float = 0
    moved_bytes: float = 0  # read or written, anywhere
    file_bytes: float = 0  # written to a disk


def is_spinning(gpu: GpuLoad) -> bool:
    """Whether a GPU is busy but computes nothing, as when a collective waits for a dead peer."""
    return (
        gpu.busy_percent >= SPIN_GPU_PERCENT
        and gpu.memory_busy_percent <= SPIN_MEMORY_PERCENT
        and gpu.power_share is not None
        and gpu.power_share < SPIN_POWER_SHARE
    )


def is_working(per_second: Usage, gpus: Sequence[GpuLoad]) -> bool:
    if per_second.moved_bytes >= BUSY_BYTES_PER_S:
        return True
    if any(gpu.busy_percent >= BUSY_GPU_PERCENT and not is_spinning(gpu) for gpu in gpus):
        return True
    # Such a hang also keeps up to two cores a GPU busy, and a metrics thread may go on writing.
    if spinning := sum(map(is_spinning, gpus)):
        return per_second.cpu_s > 2 * spinning + 1
    return per_second.cpu_s >= BUSY_CORES or per_second.file_bytes > 0


class StallWatch:
    """Each sensor has its own thread and `check` waits for none, so a hung sensor is harmless."""

    def __init__(
        self, limit_s: float, other_activity: Callable[[], float], scheduler: Scheduler
    ) -> None:
        """`other_activity` says when the job last printed, or an SSH session was last open."""
        self._limit_s, self._other_activity = limit_s, other_activity
        self._scheduler, self._clock = scheduler, scheduler.clock
        self._every_s = min(limit_s / 5, MAX_SAMPLE_EVERY_S)
        self._active_at = self._sampled_at = self._gpus_at = self._clock.monotonic()
        self._usage = Usage()
        self._gpus: list[GpuLoad] = []

    def start(
        self,
        read_usage: Callable[[], Usage],
        read_gpus: Callable[[], list[GpuLoad]],
        until: threading.Event,
    ) -> None:
        repeat, every_s = self._scheduler.repeat, self._every_s
        repeat("gpu_sensor", lambda: self._note_gpus(read_gpus()), every_s, until)
        repeat("process_sensor", lambda: self._note_usage(read_usage()), every_s, until)

    def check(self) -> Outcome | None:
        active_at = max(self._active_at, self._other_activity())
        if self._clock.monotonic() - active_at < self._limit_s:
            return None
        spinning = any(map(is_spinning, self._gpus))
        what = "a GPU spun at low power" if spinning else "it used neither CPU nor GPU"
        return Outcome.failed(
            Reason.STALL,
            f"For {self._limit_s:g} s the job wrote nothing and {what}. See the stacks in the "
            "log, or raise [limits] stall.",
        )

    def _note_gpus(self, gpus: list[GpuLoad]) -> None:
        self._gpus, self._gpus_at = gpus, self._clock.monotonic()
        if is_working(Usage(), gpus):
            self._active_at = self._gpus_at

    def _note_usage(self, usage: Usage) -> None:
        moment = self._clock.monotonic()
        # A total falls when a process ends, which is activity too.
        seconds = moment - self._sampled_at
        rates = Usage(*(abs(new - old) / seconds for new, old in zip(usage, self._usage)))
        gpus = self._gpus if moment - self._gpus_at < 3 * self._every_s else []
        if is_working(rates, gpus):
            self._active_at = moment
        self._usage, self._sampled_at = usage, moment


def total_usage(processes: Iterable[psutil.Process]) -> Usage:
    cpu_s = moved = written = 0.0
    for process in processes:
        with contextlib.suppress(psutil.Error, AttributeError):  # macOS has no I/O counters
            cpu_s += sum(process.cpu_times()[:4])
            io = process.io_counters()
            moved += io.read_chars + io.write_chars
            written += io.write_bytes
    return Usage(cpu_s, moved, written)
