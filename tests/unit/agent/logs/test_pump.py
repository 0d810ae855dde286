"""Output is gathered to save CPU, but never at the cost of the job."""

import os
import sys
from types import SimpleNamespace

import pytest

from agent.logs.pump import BLOCK_BYTES, copy_to_log


def pump(*pieces):
    """Each piece is printed when the last has been read. Returns the reads, and None per pause."""
    (read, write), left, seen = os.pipe(), iter(pieces), []

    def print_next():
        os.write(write, piece) if (piece := next(left, None)) else os.close(write)

    print_next()
    log = SimpleNamespace(write=lambda data: (seen.append(data), print_next()))
    copy_to_log(read, log, SimpleNamespace(wait=lambda _: seen.append(None)))
    os.close(read)
    return seen


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can widen a pipe")
def test_there_is_a_pause_after_each_line_until_a_flood_begins():
    flood = b"x" * BLOCK_BYTES
    assert pump(b"1", b"2", flood, b"3", b"4") == [b"1", None, b"2", None, flood, b"3", b"4"]


def test_a_pipe_that_cannot_be_widened_is_read_without_a_pause(monkeypatch):
    monkeypatch.setattr("agent.logs.pump._F_SETPIPE_SZ", -1)
    assert pump(b"1", b"2") == [b"1", b"2"]
