"""Copies what a process prints to the run's log."""

from __future__ import annotations

import fcntl
import os
import threading

from agent.logs.run_log import RunLog
from agent.runtime.background import Tolerant

BLOCK_BYTES = 64 * 1024
GATHER_S = 0.5  # longer would delay the log, and the pruning of a run that prints its metric
PIPE_BYTES = 1024 * 1024
_F_SETPIPE_SZ = 1031  # Python 3.9 has no name for it


def copy_to_log(pipe: int, run_log: RunLog, hurry: threading.Event | None = None) -> None:
    """Returns when the pipe is closed.

    Waking up costs more than a line does, so while `hurry` is clear, lines are left to gather for a
    moment. Once a flood has come there is no more pause, since a full pipe holds the job up.
    """
    data = b""
    try:
        fcntl.fcntl(pipe, _F_SETPIPE_SZ, PIPE_BYTES)
    except OSError:  # as on macOS, whose pipes are too small for a pause
        hurry = None
    # Whatever becomes of the log, the pipe is drained, or its writer would block.
    write = Tolerant("log", lambda: run_log.write(data))
    while data := os.read(pipe, BLOCK_BYTES):
        write()
        if len(data) == BLOCK_BYTES:
            hurry = None
        if hurry:
            hurry.wait(GATHER_S)
