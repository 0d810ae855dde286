"""Copies what a process prints to the run's log."""

from __future__ import annotations

import contextlib
import fcntl
import os
import threading
import time

from agent.logs.run_log import RunLog
from agent.runtime.background import Tolerant

BLOCK_BYTES = 64 * 1024
GATHER_S = 0.5  # longer would delay the log, and the pruning of a run that prints its metric
FLOOD_FROM_BYTES, FLOOD_LASTS_S = 16 * 1024, 60.0
PIPE_BYTES = 1024 * 1024
_F_SETPIPE_SZ = 1031  # Python 3.9 has no name for it


def copy_to_log(pipe: int, run_log: RunLog, hurry: threading.Event | None = None) -> None:
    """Returns when the pipe is closed.

    Waking up costs more than a line does, so while `hurry` is clear, lines are left to gather for a
    moment. A flood is read without a pause, since a full pipe would hold the job up.
    """
    data, flood_ends_at = b"", 0.0
    with contextlib.suppress(OSError):  # room for a flood that begins in a pause
        fcntl.fcntl(pipe, _F_SETPIPE_SZ, PIPE_BYTES)
    # Whatever becomes of the log, the pipe is drained, or its writer would block.
    write = Tolerant("log", lambda: run_log.write(data))
    while data := os.read(pipe, BLOCK_BYTES):
        write()
        if len(data) >= FLOOD_FROM_BYTES:
            flood_ends_at = time.monotonic() + FLOOD_LASTS_S
        elif hurry and time.monotonic() > flood_ends_at:
            hurry.wait(GATHER_S)
