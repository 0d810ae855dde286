"""Asks the NVIDIA driver whether the GPUs work, and what they are doing."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agent.core.records.model import Reason
from agent.core.records.run import Outcome

PROBE_TIMEOUT_S = 120
# The probe calls cuInit, because NVML also counts a GPU that CUDA cannot use. It runs in its own
# process, because it can hang, and would hold memory in the agent for the whole run.
_PROBE = """
import ctypes, json
count, version = ctypes.c_int(), ctypes.c_int()
try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError:
    error = None
else:
    error = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    if hasattr(cuda, "cuDriverGetVersion"):
        cuda.cuDriverGetVersion(ctypes.byref(version))
print(json.dumps([error, count.value, version.value // 1000]))
"""
_HOST_ADVICE = "The host is at fault, not the job: spawn it again."


class Driver(NamedTuple):
    error: int | None  # cuInit's result; None when there is no driver at all
    gpus: int = 0
    cuda_major: int = 0


class GpuLoad(NamedTuple):
    busy_percent: float
    memory_busy_percent: float
    power_share: float | None  # of the card's limit
    watts: float | None = None
    memory_bytes: int | None = None


def probe_driver() -> Driver:
    argv = [sys.executable, "-I", "-S", "-c", _PROBE]
    try:
        output = subprocess.run(argv, capture_output=True, timeout=PROBE_TIMEOUT_S).stdout
        return Driver(*json.loads(output))
    except (subprocess.TimeoutExpired, ValueError):
        return Driver(error=-1)


def judge_host(driver: Driver, gpus: int, min_cuda: str | None) -> Outcome | None:
    if driver.error is None:
        problem = "The pod has no NVIDIA driver (libcuda.so.1)."
    elif driver.error:
        how = "hung or crashed" if driver.error < 0 else f"returned {driver.error}"
        problem = f"CUDA cannot use the GPU: cuInit {how}."
    elif driver.gpus < gpus:
        problem = f"CUDA sees {driver.gpus} of the {gpus} GPUs that were rented."
    elif min_cuda and 0 < driver.cuda_major < int(min_cuda.partition(".")[0]):
        problem = f"The driver runs CUDA {driver.cuda_major} at most, and the job needs {min_cuda}."
    else:
        return None
    return Outcome.failed(Reason.BAD_HOST, f"{problem} {_HOST_ADVICE}")


def visible_gpus(env: Mapping[str, str]) -> list[int] | None:
    """The indexes of the GPUs that a run may use, or None for all of them."""
    words = env.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return [int(word) for word in words] if all(map(str.isdigit, words)) else None


class GpuMeter:
    """Reads the load of every GPU, or of those in `only`. Without NVML it reads none."""

    def __init__(self, only: Sequence[int] | None = None) -> None:
        import pynvml

        self._nvml = pynvml
        self._devices = []
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            indexes = (n for n in range(pynvml.nvmlDeviceGetCount()) if only is None or n in only)
            self._devices = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in indexes]

    def read(self) -> list[GpuLoad]:
        nvml, loads = self._nvml, []
        for device in self._devices:
            share = watts = memory_bytes = None
            with contextlib.suppress(nvml.NVMLError, ZeroDivisionError):
                watts = nvml.nvmlDeviceGetPowerUsage(device) / 1000
                share = 1000 * watts / nvml.nvmlDeviceGetEnforcedPowerLimit(device)
            with contextlib.suppress(nvml.NVMLError):
                memory_bytes = nvml.nvmlDeviceGetMemoryInfo(device).used
            with contextlib.suppress(nvml.NVMLError):
                rates = nvml.nvmlDeviceGetUtilizationRates(device)
                loads.append(GpuLoad(rates.gpu, rates.memory, share, watts, memory_bytes))
        return loads

    def allocated_bytes(self) -> int | None:
        """The most memory that programs hold on one GPU, or None unless every GPU tells."""
        try:
            return max(map(self._allocated_on, self._devices), default=None)
        except self._nvml.NVMLError:
            return None

    def _allocated_on(self, device: object) -> int:
        nvml = self._nvml
        try:
            memory = nvml.nvmlDeviceGetMemoryInfo(device, nvml.nvmlMemory_v2)
        except nvml.NVMLError_FunctionNotFound:  # such a driver counts no reserve of its own
            return int(nvml.nvmlDeviceGetMemoryInfo(device).used)
        # NVIDIA's manuals disagree on whether `used` includes the driver's reserve.
        return int(memory.total - memory.free - memory.reserved)
