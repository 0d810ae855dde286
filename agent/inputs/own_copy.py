"""Gives one run of a shared pod a working copy of its own, for --isolate."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from agent.core.transfer.progress import Progress

# A folder with one of these is linked whole. It is an environment, which works only where it was
# made, or a cache that all runs should fill together.
SHARED_FOLDER_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


def make_own_copy(shared: Path, own: Path, code: Collection[str], progress: Progress) -> None:
    """The code is copied. Inputs and what `setup` made are linked, in folders of the run's own.

    Repeatable: what is there already stays.
    """

    def mirror(folder: str) -> None:
        progress.advance()
        for item in os.scandir(shared / folder):
            path = f"{folder}{item.name}"
            target = own / path
            is_folder = item.is_dir(follow_symlinks=False)
            if is_folder and not any(Path(item, mark).exists() for mark in SHARED_FOLDER_MARKS):
                target.mkdir(exist_ok=True)
                mirror(f"{path}/")
            elif os.path.lexists(target):
                continue
            elif item.is_symlink():
                target.symlink_to(os.readlink(item))
            elif not item.is_file():
                target.symlink_to(item.path)
            elif path in code:
                shutil.copy2(item, target)
            else:
                os.link(item, target)

    mirror("")
