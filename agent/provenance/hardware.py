"""Asks NVML for the names of the GPUs and the version of their driver."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from agent.core.records.provenance import Environment


def read_hardware(only: Sequence[int] | None) -> Environment:
    """Of every GPU, or of those in `only`. It can hang, and without NVML it finds nothing."""
    import pynvml as nvml

    found = Environment()
    with contextlib.suppress(nvml.NVMLError):
        nvml.nvmlInit()
        found.driver = str(nvml.nvmlSystemGetDriverVersion())
        indexes = (n for n in range(nvml.nvmlDeviceGetCount()) if only is None or n in only)
        devices = map(nvml.nvmlDeviceGetHandleByIndex, indexes)
        found.gpus = [str(nvml.nvmlDeviceGetName(device)) for device in devices]
        major, rest = divmod(nvml.nvmlSystemGetCudaDriverVersion(), 1000)
        found.cuda = f"{major}.{rest // 10}"
    return found
