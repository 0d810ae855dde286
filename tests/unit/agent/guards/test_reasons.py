"""The reason that a host's driver, or a job's exit code and output, lead to."""

import pytest

from agent.guards.diagnosis import Evidence, diagnose
from agent.guards.gpu import Driver, judge_host


@pytest.mark.parametrize(
    ("driver", "said"),
    [
        (Driver(None), "no NVIDIA driver"),
        (Driver(100), "cuInit returned 100"),
        (Driver(0, 1, 13), "sees 1 of the 2"),
        (Driver(0, 2, 12), "CUDA 12 at most"),
    ],
)
def test_what_makes_a_host_bad(driver, said):
    assert said in judge_host(driver, 2, "13.0").detail
    assert judge_host(Driver(0, 2, 13), 2, "13.1") is None


@pytest.mark.parametrize(
    ("exit_code", "output", "reason"),
    [
        (1, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB", "cuda_oom"),
        (1, "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying", "cuda_oom"),
        (1, "RuntimeError: The NVIDIA driver on your system is too old", "driver_too_old"),
        (127, "x: libcublas.so.13: cannot open shared object file: No such", "missing_library"),
        (1, "OSError: [Errno 28] No space left on device", "disk_full"),
        (1, "unable to write to file </torch_18_3>: No space left on device (28)", "shared_memory"),
        (
            1,
            "Bus error. This might be caused by insufficient shared memory (shm).",
            "shared_memory",
        ),
        (139, "warning: No module named 'apex'", "signal"),
        (137, "", "signal"),
        (0, "CUDA out of memory; retrying with a smaller batch", None),
    ],
)
def test_reasons(exit_code, output, reason):
    assert diagnose("command", exit_code, Evidence(output)).reason == reason
