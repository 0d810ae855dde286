"""Describes where each process of a stalled job is stuck, for the log."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from agent.core.own_programs import own_program

MAX_PROCESSES = 16
TIMEOUT_S = 10


def dump_stacks(processes: Iterable[psutil.Process]) -> str:
    oldest = sorted(processes, key=lambda process: process.pid)[:MAX_PROCESSES]
    with ThreadPoolExecutor(MAX_PROCESSES) as pool:
        return "".join(pool.map(_describe, oldest))


def _describe(process: psutil.Process) -> str:
    text = ""
    with contextlib.suppress(psutil.Error, OSError):
        text = f"--- process {process.pid} ({process.name()}) is {process.status()}"
        text += f" in {Path(f'/proc/{process.pid}/wchan').read_text()}"
    # py-spy reads a Python process's stack from outside, if the container allows that.
    if spy := own_program("py-spy") or shutil.which("py-spy"):
        with contextlib.suppress(subprocess.SubprocessError, OSError):
            argv = [spy, "dump", "--nonblocking", "--pid", str(process.pid)]
            dump = subprocess.run(argv, capture_output=True, timeout=TIMEOUT_S, check=True).stdout
            text += "\n" + dump.decode(errors="replace").partition("\n\n")[2].rstrip()
    return f"{text}\n"
