"""Records what was on the disk before the command began, so that only its own work is saved."""

from __future__ import annotations

import os
import stat
import zlib
from array import array
from dataclasses import dataclass, field
from pathlib import Path

CTIME_COUNTS_BELOW_BYTES = 1024 * 1024


@dataclass
class Baseline:
    """It keeps only one number, a mark, for each file, since there may be millions of inputs."""

    taken_at_ns: int
    marks: set[int] = field(default_factory=set)

    def add(self, path: str, info: os.stat_result) -> None:
        # The ctime shows an edit that keeps size and mtime. But a new link or mode changes it too,
        # and that is no reason to upload a large input, so only small files use it.
        is_cheap = info.st_size < CTIME_COUNTS_BELOW_BYTES and info.st_nlink == 1
        self.marks.add(_mark(path, info, with_ctime=is_cheap))

    def has(self, path: str, info: os.stat_result) -> bool:
        """Whether the file is unchanged.

        Its number of links may have changed since the baseline, so a mark with or without the ctime
        counts.
        """
        is_small = info.st_size < CTIME_COUNTS_BELOW_BYTES
        return _mark(path, info, is_small) in self.marks or _mark(path, info, False) in self.marks

    def write(self, file: Path) -> None:
        partial = file.with_suffix(".partial")
        partial.write_bytes(array("q", [self.taken_at_ns, *self.marks]).tobytes())
        partial.replace(file)

    @classmethod
    def read(cls, file: Path) -> Baseline | None:
        if not file.exists():
            return None
        numbers = array("q", file.read_bytes())
        return cls(numbers[0], set(numbers[1:]))


def _mark(path: str, info: os.stat_result, with_ctime: bool) -> int:
    """It hashes only numbers, because Python hashes those the same way in every process."""
    name = zlib.crc32(path.encode())
    if stat.S_ISDIR(info.st_mode):
        return hash((name, len(path)))
    ctime_ns = info.st_ctime_ns if with_ctime else 0
    return hash((name, info.st_size, info.st_mtime_ns, info.st_ino, ctime_ns))
