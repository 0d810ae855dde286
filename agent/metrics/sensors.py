"""What the job uses of the machine. A reading that cannot be had is left out."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import psutil

from agent.core import process_tree
from agent.core.clock import Clock
from agent.guards.gpu import GpuMeter
from agent.runtime.cgroup import resident_bytes

Readings = dict[str, float]


class GpuSensor:
    """Reads the mean use of the run's GPUs, and their total memory and power."""

    def __init__(self, indexes: Sequence[int] | None) -> None:
        self._indexes = indexes
        self._meter: GpuMeter | None = None

    def __call__(self) -> Readings:
        self._meter = self._meter or GpuMeter(self._indexes)
        readings: Readings = {}
        if loads := self._meter.read():
            readings["gpu_percent"] = round(sum(x.busy_percent for x in loads) / len(loads), 1)
        if used := [x.memory_bytes for x in loads if x.memory_bytes is not None]:
            readings["gpu_memory_bytes"] = sum(used)
        if watts := [x.watts for x in loads if x.watts is not None]:
            readings["gpu_watts"] = round(sum(watts), 1)
        return readings


class ProcessSensor:
    def __init__(self, on_disk: Path, clock: Clock) -> None:
        self._on_disk, self._clock = on_disk, clock
        self._cpu_s, self._read_at = 0.0, self._clock.monotonic()

    def __call__(self) -> Readings:
        cpu_s = ram = 0.0
        for process in process_tree.descendants():
            with contextlib.suppress(psutil.Error):
                cpu_s += sum(process.cpu_times()[:4])
                ram += process.memory_info().rss
        moment = self._clock.monotonic()
        # Forked workers each count the pages that they share. The cgroup counts them once.
        readings = {"ram_bytes": min(ram, resident_bytes() or ram)}
        if cpu_s >= self._cpu_s:  # the sum falls when a process ends
            readings["cpu_cores"] = round((cpu_s - self._cpu_s) / (moment - self._read_at), 2)
        self._cpu_s, self._read_at = cpu_s, moment
        with contextlib.suppress(OSError):
            readings["disk_free_bytes"] = shutil.disk_usage(self._on_disk).free
        return readings
