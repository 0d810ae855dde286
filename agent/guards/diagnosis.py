"""Works out why a job failed, and what the user can do about it."""

from __future__ import annotations

import errno
import re
import signal
from typing import NamedTuple

from agent.core.errors import StoreError
from agent.core.records.model import Reason, Status
from agent.core.records.run import Outcome

FULL_BELOW_BYTES = 1024 * 1024
LIBRARY_ADVICE = "Use a base image that has it, or build against the image's libraries and CUDA."

_SIGNAL_NAMES = {128 + number: number.name for number in signal.Signals}
DISK_FULL = "The pod's disk is full. Raise --disk, or keep fewer checkpoints."
# The first that matches decides: a full /dev/shm also says "No space left on device".
_SYMPTOMS = (
    (
        Reason.SHARED_MEMORY,
        r"insufficient shared memory|out of shared memory|unable to (?:write to file|allocate "
        r"shared memory).*torch_|No space left.*/dev/shm|/dev/shm.*No space left",
        "Shared memory (/dev/shm) ran out. Use fewer data loader workers or smaller batches.",
    ),
    (
        Reason.CUDA_OOM,
        r"CUDA out of memory|CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|"
        r"cudaErrorMemoryAllocation|CUBLAS_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED.*(?:memory|OOM|alloc)",
        "CUDA ran out of memory. Lower the batch size, or choose a --gpu with more.",
    ),
    (
        Reason.DRIVER_TOO_OLD,
        r"driver version is insufficient|driver on your system is too old|"
        r"CUDA_ERROR_UNSUPPORTED_PTX_VERSION|PTX was compiled with an unsupported toolchain",
        "The host's driver is too old for the job's CUDA. Set [pod] min_cuda to that version.",
    ),
    (
        Reason.UNSUPPORTED_GPU,
        r"no kernel image is available|CUDA_ERROR_NO_BINARY_FOR_GPU|"
        r"cudaErrorNoKernelImageForDevice",
        "The job's CUDA build has no code for this GPU. Blackwell cards need CUDA 12.8 and torch "
        "2.7 or later, and cards before Turing need an older build. Change the image or --gpu.",
    ),
    (Reason.DISK_FULL, r"No space left on device|Disk quota exceeded", DISK_FULL),
    (
        Reason.MISSING_LIBRARY,
        r"([\w.+-]+): cannot open shared object file|version `(\S+)' not found",
        f"The shared library {{}} is missing. {LIBRARY_ADVICE}",
    ),
    (
        Reason.MISSING_MODULE,
        r"No module named '?([\w.]+)",
        "The Python module {} is missing. Add it to `requirements`, `setup` or the base image.",
    ),
    (
        Reason.SETUP_FAILED,
        r"error: externally-managed-environment",
        "pip may not install into this machine's own Python. Activate a virtual environment "
        'before you spawn, or set PIP_BREAK_SYSTEM_PACKAGES = "1" under [env].',
    ),
)


class Evidence(NamedTuple):
    output: str = ""  # the end of what the job printed
    oom_kills: int = 0  # since the job started
    memory_limit_bytes: int | None = None
    disk_free_bytes: int = FULL_BELOW_BYTES


def diagnose(step: str, exit_code: int, evidence: Evidence) -> Outcome:
    """`step` is "command", or names a step before it."""
    if exit_code == 0:
        return Outcome(Status.SUCCEEDED, exit_code=0)
    reason, detail = _known_cause(exit_code, evidence) or _plain_cause(step, exit_code)
    return Outcome.failed(reason, detail, exit_code)


def is_disk_full(error: BaseException | None) -> bool:
    """Whether an error was caused by the pod's own disk being full. A full store does not count."""
    while error and not isinstance(error, StoreError):
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            return True
        error = error.__cause__
    return False


def _known_cause(exit_code: int, evidence: Evidence) -> tuple[Reason, str] | None:
    # The kernel often kills a worker, and the parent then reports that and exits by itself.
    was_killed = exit_code == 128 + signal.SIGKILL or re.search("Killed|SIGKILL", evidence.output)
    if evidence.oom_kills and was_killed:
        limit = evidence.memory_limit_bytes
        of = f" at the pod's limit of {limit / 2**30:.1f} GiB" if limit else ""
        return (
            Reason.HOST_OOM,
            f"Killed for host memory{of}. Use fewer workers, or load less at once.",
        )
    if exit_code not in _SIGNAL_NAMES or exit_code - 128 in (signal.SIGABRT, signal.SIGBUS):
        for reason, pattern, advice in _SYMPTOMS:
            if found := list(re.finditer(pattern, evidence.output)):
                return reason, advice.format(*filter(None, found[-1].groups()))
    if evidence.disk_free_bytes < FULL_BELOW_BYTES:
        return Reason.DISK_FULL, DISK_FULL
    return None


def _plain_cause(step: str, exit_code: int) -> tuple[Reason, str]:
    if exit_code in _SIGNAL_NAMES:
        reason, what = (
            Reason.SIGNAL,
            f"was killed by {_SIGNAL_NAMES[exit_code]}. See the log's end.",
        )
    elif exit_code == 127:
        reason = Reason.COMMAND_NOT_FOUND
        what = "names a program that is not in the image, the project or [inputs] binaries."
    elif exit_code == 126:
        reason, what = Reason.CANNOT_EXECUTE, "names a file that cannot be run. Check its mode."
    else:
        reason, what = Reason.EXIT_CODE, f"exited with code {exit_code}. The log says why."
    return reason if step == "command" else Reason.SETUP_FAILED, f"The {step} {what}"
