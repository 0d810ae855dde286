"""Tells the progress bar of the training from those of validation, saving and loading."""

from __future__ import annotations

import re
from typing import NamedTuple

from agent.core.condensing import MAX_PROGRESS_CHARACTERS, printable

_TQDM = re.compile(
    r"(?P<label>[^|]*?) {0,3}\d{1,3}%\|[^|]*\| *(?P<done>[^\s/]+)/(?P<total>\S+) \[[^\]]*\]?"
)
_ASIDE = re.compile(
    r"(?i)\W*(?:val|eval|sanity|test|predict|writ|sav|load|download|fetch|generat|sampl|map\b)"
)
_NESTED = b"\x1b[A"  # a bar below another moves the cursor up again


class Bar(NamedTuple):
    text: str
    done: str  # as drawn: tqdm may write 1.2k
    total: str

    @property
    def is_finished(self) -> bool:
        return self.done == self.total


class TrainingBar:
    def __init__(self) -> None:
        self.latest: Bar | None = None
        self._is_above_another = False

    def see(self, drawing: bytes) -> bool:
        """Whether that is a drawing of the training bar."""
        if b"%|" not in drawing:
            return False
        self._is_above_another = drawing.endswith(_NESTED)
        found = _TQDM.match(printable(drawing).strip())
        if not found or self._is_above_another or _ASIDE.match(found["label"]):
            return False
        bar, old = Bar(found[0], found["done"], found["total"]), self.latest
        # A nested bar's last drawing does not move the cursor.
        if old and not old.is_finished and bar.is_finished and bar.total != old.total:
            return False
        self.latest = bar
        return True

    def in_place_of(self, shown: str) -> str:
        """`shown` is what the job showed last. Another bar gives way while the training goes on."""
        bar, other = self.latest, _TQDM.match(shown)
        if not bar or (bar.is_finished and not self._is_above_another) or (shown and not other):
            return shown
        is_newer = other and other["total"] == bar.total and not _ASIDE.match(other["label"])
        return shown if is_newer else bar.text[:MAX_PROGRESS_CHARACTERS]


def after_bar(line: str) -> str:
    """What a plain `print` has added to the line of a bar, or else the whole line."""
    return line[found.end() :] if "%|" in line and (found := _TQDM.match(line)) else line
