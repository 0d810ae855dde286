"""The container's memory and its limit. `free` and psutil show the whole host's."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

_FILES = (("memory.events", "memory.max"), ("memory.oom_control", "memory.limit_in_bytes"))
_NO_LIMIT_FROM = 2**60
_ROOT = Path("/sys/fs/cgroup")
_RESIDENT = re.compile(r"(?m)^(?:anon|file_mapped|total_rss|total_mapped_file) (\d+)")


class Memory(NamedTuple):
    oom_kills: int = 0
    limit_bytes: int | None = None


def read_memory(root: Path = _ROOT) -> Memory:
    for folder in _folders(root):
        for events, limit in _FILES:
            with contextlib.suppress(OSError):
                kills = re.search(r"(?m)^oom_kill (\d+)", (folder / events).read_text())
                text = (folder / limit).read_text().strip()
                is_limited = text.isdigit() and int(text) < _NO_LIMIT_FROM
                return Memory(int(kills[1]) if kills else 0, int(text) if is_limited else None)
    return Memory()


def resident_bytes(root: Path = _ROOT) -> int | None:
    """The memory that the container's processes hold, without the file cache."""
    for folder in _folders(root):
        with contextlib.suppress(OSError):
            return sum(map(int, _RESIDENT.findall((folder / "memory.stat").read_text()))) or None
    return None


def _folders(root: Path) -> list[Path]:
    own: list[str] = []
    with contextlib.suppress(OSError):
        own = re.findall(r"(?m)^\d+:(?:memory)?:/(.*)$", Path("/proc/self/cgroup").read_text())
    return [top / path for top in (root, root / "memory") for path in (*own, "")]
