"""Follows a file that a job appends to, and may also truncate, replace or delete."""

from __future__ import annotations

import contextlib
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from agent.core.metrics.stored import Cursor

BLOCK_BYTES = 1024 * 1024  # also the longest line
CHECKED_BYTES = 256
FLOOD_BYTES = 64 * 1024 * 1024
_NOT_FINITE = re.compile(rb"NaN|Infinity|:\s*-?(?:nan|inf)\b")


def new_lines(
    path: Path, cursor: Cursor, ends_at: int | None = None
) -> Iterator[tuple[list[bytes], Cursor]]:
    """Yield blocks of whole lines, each with the cursor that points past it.

    With `ends_at`, the writer has stopped there, and a last line needs no newline.
    """
    with contextlib.ExitStack() as stack:
        try:
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # it could be a FIFO
        except FileNotFoundError:
            if cursor.offset:
                yield [], Cursor()
            return
        stack.callback(os.close, file)
        size, offset = os.fstat(file).st_size, cursor.offset
        if offset and (size < offset or _checksum(file, offset) != cursor.checksum):
            offset = 0
            yield [], Cursor()
        end = size if ends_at is None else min(size, ends_at)
        while offset < end:
            block = os.pread(file, min(BLOCK_BYTES, end - offset), offset)
            if ends_at is None or offset + len(block) < end:
                whole = block.rfind(b"\n") + 1
                block = block[:whole] if whole or len(block) < BLOCK_BYTES else block
            if not block:
                return
            offset += len(block)
            moved = Cursor(offset, _checksum(file, offset))
            yield _skimmed(block) if end - offset > FLOOD_BYTES else block.splitlines(), moved


def _skimmed(block: bytes) -> list[bytes]:
    """Keep only the first line and one NaN, since the job writes faster than we can parse."""
    found = _NOT_FINITE.search(block)
    starts = {0, block.rfind(b"\n", 0, found.start()) + 1 if found else 0}
    return [block[start:].partition(b"\n")[0] for start in sorted(starts)]


def _checksum(file: int, offset: int) -> int:
    length = min(CHECKED_BYTES, offset)
    return zlib.crc32(os.pread(file, length, 0) + os.pread(file, length, offset - length))
