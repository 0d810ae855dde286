"""Finds and ends every process that a job started."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import time
from collections.abc import Callable, Iterable

import psutil

_PR_SET_CHILD_SUBREAPER = 36
KILL_WAIT_S = 5.0
POLL_S = 0.05

spared: set[psutil.Process] = set()  # these and their descendants are not part of any job


def adopt_orphans() -> None:
    """Keep a daemonised grandchild in this process's tree, whatever its group or session."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap_adopted(except_pid: int) -> None:
    with contextlib.suppress(ChildProcessError, AttributeError):  # macOS has no waitid
        if not os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return  # none has ended, and listing them reads every process on the machine
    for child in psutil.Process().children():
        if child.pid != except_pid:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)


def marked(variable: str, value: str) -> list[psutil.Process]:
    """Returns the processes with this in their environment, even if their agent has died."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.environ().get(variable) == value:
                found.append(process)
    return found


def with_descendants(roots: Iterable[psutil.Process]) -> set[psutil.Process]:
    """Returns the living ones among these processes and their descendants, but never this one."""
    family = _family(roots) - _family(list(spared))
    return {process for process in family if process.pid != os.getpid() and _is_alive(process)}


def _family(roots: Iterable[psutil.Process]) -> set[psutil.Process]:
    family = set()
    for root in roots:
        if root not in family:
            with contextlib.suppress(psutil.Error):
                family.update([root, *root.children(recursive=True)])
    return family


def descendants() -> set[psutil.Process]:
    return with_descendants([psutil.Process()])


def freeze(processes: Iterable[psutil.Process]) -> None:
    _signal_all(processes, psutil.Process.suspend)


def files_being_written() -> set[str]:
    """Returns the files that this process's descendants have open or mapped for writing."""
    paths: set[str] = set()
    for process in descendants():
        with contextlib.suppress(psutil.Error, OSError):
            # macOS does not tell the mode.
            paths.update(f.path for f in process.open_files() if getattr(f, "mode", "w") != "r")
            with open(f"/proc/{process.pid}/maps", errors="surrogateescape") as maps:
                shared = (line.rstrip("\n").split(maxsplit=5) for line in maps if " rw-s " in line)
                paths.update(fields[-1] for fields in shared)
    return paths


def end(find: Callable[[], set[psutil.Process]], grace_s: Callable[[], float]) -> list[int]:
    """Sends SIGTERM, waits out the grace period, and sends SIGKILL. Returns the pids that survive.

    `grace_s` is asked again and again, so the period can be shortened meanwhile.
    """
    started, alive = time.monotonic(), find()
    if grace_s() > 0:
        _signal_all(alive, psutil.Process.terminate)
        _signal_all(alive, psutil.Process.resume)
    while alive and time.monotonic() - started < grace_s():
        time.sleep(POLL_S)
        alive = {process for process in alive if _is_alive(process)} or find()
    started = time.monotonic()
    while alive and time.monotonic() - started < KILL_WAIT_S:
        _signal_all(alive | find(), psutil.Process.kill)
        time.sleep(POLL_S)
        alive = {process for process in alive if _is_alive(process)} | find()
    return sorted(process.pid for process in alive)


def as_in_shell(return_code: int) -> int:
    """Python gives a death by a signal as its negative number, and a shell adds that to 128."""
    return 128 - return_code if return_code < 0 else return_code


def _signal_all(
    processes: Iterable[psutil.Process], send: Callable[[psutil.Process], None]
) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            send(process)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
