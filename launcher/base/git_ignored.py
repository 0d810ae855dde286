"""Keeps a folder out of git from the inside, so that no file of the user's has to change."""

import contextlib
from pathlib import Path

_RULES = "# Written by Mayfly. To commit results, empty this file.\n*\n"


def ignore_folder_around(written: Path, folder: str) -> None:
    """If `written` exists in that folder of the working directory, has git ignore the folder."""
    with contextlib.suppress(OSError):  # above all, rules that are there already stay
        if Path(folder).resolve() in written.resolve().parents:
            with Path(folder, ".gitignore").open("x") as rules:
                rules.write(_RULES)
