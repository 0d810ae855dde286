"""The container's memory limit. `free` and psutil show the whole host's."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

_FILES = (("memory.events", "memory.max"), ("memory.oom_control", "memory.limit_in_bytes"))
_NO_LIMIT_FROM = 2**60


class Memory(NamedTuple):
    oom_kills: int = 0
    limit_bytes: int | None = None


def read_memory(root: Path = Path("/sys/fs/cgroup")) -> Memory:
    own: list[str] = []
    with contextlib.suppress(OSError):
        own = re.findall(r"(?m)^\d+:(?:memory)?:/(.*)$", Path("/proc/self/cgroup").read_text())
    for folder in (top / path for top in (root, root / "memory") for path in (*own, "")):
        for events, limit in _FILES:
            with contextlib.suppress(OSError):
                kills = re.search(r"(?m)^oom_kill (\d+)", (folder / events).read_text())
                text = (folder / limit).read_text().strip()
                is_limited = text.isdigit() and int(text) < _NO_LIMIT_FROM
                return Memory(int(kills[1]) if kills else 0, int(text) if is_limited else None)
    return Memory()
