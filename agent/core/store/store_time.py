"""Sets a clock by the store, which is the one thing that the launcher and its pods all see.

An S3 store needs nothing of this, as each of its replies has a date.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path

from agent.core.clock import Clock


def ask_folder(folder: Path, clock: Clock) -> None:
    """A network volume's server stamps a file that is written through the mount."""
    asked_at = clock.time()
    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"\n")
        os.fsync(file.fileno())
        clock.hear(os.fstat(file.fileno()).st_mtime, asked_at)
