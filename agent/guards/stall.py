"""Tells a job that is stuck from one that is merely silent."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import psutil

from agent.core.records.model import Reason
from agent.core.records.run import Outcome
from agent.guards.gpu import GpuLoad, GpuMeter
from agent.runtime.background import keep_doing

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
    """A collective that waits for a dead peer: always in a kernel, and computing nothing."""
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
    # Such a hang also spins up to two cores a GPU, and a metrics thread goes on scribbling.
    if spinning := sum(map(is_spinning, gpus)):
        return per_second.cpu_s > 2 * spinning + 1
    return per_second.cpu_s >= BUSY_CORES or per_second.file_bytes > 0


class StallWatch:
    """Each sensor has its own thread and the verdict needs none, so a broken one stops nothing."""

    def __init__(
        self,
        limit_s: float,
        processes: Callable[[], Iterable[psutil.Process]],
        other_activity: Callable[[], float],
    ) -> None:
        self._limit_s, self._processes, self._other_activity = limit_s, processes, other_activity
        self._every_s = min(limit_s / 5, MAX_SAMPLE_EVERY_S)
        self._active_at = self._sampled_at = self._gpus_at = time.monotonic()
        self._usage = Usage()
        self._gpus: list[GpuLoad] = []

    def start(self, until: threading.Event, gpus: Sequence[int] | None) -> None:
        meter = cache(lambda: GpuMeter(gpus))

        def sample_gpus() -> None:
            self._gpus, self._gpus_at = meter().read(), time.monotonic()
            if is_working(Usage(), self._gpus):
                self._active_at = time.monotonic()

        keep_doing("gpu_sensor", sample_gpus, self._every_s, until)
        keep_doing("process_sensor", self._sample_processes, self._every_s, until)

    def check(self) -> Outcome | None:
        if time.monotonic() - max(self._active_at, self._other_activity()) < self._limit_s:
            return None
        spinning = any(map(is_spinning, self._gpus))
        what = "a GPU spun at low power" if spinning else "it used neither CPU nor GPU"
        return Outcome.failed(
            Reason.STALL,
            f"For {self._limit_s:g} s the job wrote nothing and {what}. See the stacks in the "
            "log, or raise [limits] stall.",
        )

    def _sample_processes(self) -> None:
        usage, moment = _total_usage(self._processes()), time.monotonic()
        # A total falls when a process ends, which is activity too.
        seconds = moment - self._sampled_at
        rates = Usage(*(abs(new - old) / seconds for new, old in zip(usage, self._usage)))
        gpus = self._gpus if moment - self._gpus_at < 3 * self._every_s else []
        if is_working(rates, gpus):
            self._active_at = moment
        self._usage, self._sampled_at = usage, moment


def _total_usage(processes: Iterable[psutil.Process]) -> Usage:
    cpu_s = moved = written = 0.0
    for process in processes:
        with contextlib.suppress(psutil.Error, AttributeError):  # macOS has no I/O counters
            cpu_s += sum(process.cpu_times()[:4])
            io = process.io_counters()
            moved += io.read_chars + io.write_chars
            written += io.write_bytes
    return Usage(cpu_s, moved, written)
