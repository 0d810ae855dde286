"""Follows the files in which trainers log their metrics."""

from __future__ import annotations

import contextlib
import csv
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from agent.core.metrics.names import COUNTERS, UNITS
from agent.core.metrics.stored import Cursor
from agent.metrics.found import events
from agent.metrics.found.curves import Curves
from agent.metrics.found.wording import is_wanted
from agent.metrics.tailing import new_lines

MAX_STATE_BYTES = 32 * 1024 * 1024
_TABLE = re.compile(r"(?:metrics|results|history|progress|summary|.*log)\.csv")
# Placeholders, copies of another tag, and Trainer's mean of the whole run.
_NO_CURVE = re.compile(r"hp_metric|.*_vs_iterations|train/train_loss")


class LogFile:
    """Each `read` takes in what is new, and may raise OSError."""

    ORDER: ClassVar[int]  # of two kinds that log one metric, the lower names it

    def __init__(self, local: str) -> None:
        self.local, self.curves = local, Curves()
        self._seen: tuple[int, int] | None = None

    def read(self) -> bool:
        """Whether the file has changed."""
        info = os.stat(self.local)
        earlier, self._seen = self._seen, (info.st_size, info.st_mtime_ns)
        if earlier != self._seen:
            self._read(info.st_size)
        return earlier != self._seen

    def _read(self, size: int) -> None:
        raise NotImplementedError

    def _add(self, row: Mapping[str, float]) -> None:
        counters = {COUNTERS[n]: x for n, x in row.items() if n in COUNTERS and 0 <= x < 2**63}
        if counters:
            axis = min(counters, key=UNITS.index)
            for name in filter(_is_curve, row):
                self.curves.add(name, axis, counters[axis], row[name])


class TrainerState(LogFile):
    ORDER = 0

    def _read(self, size: int) -> None:
        if size > MAX_STATE_BYTES:
            return
        with contextlib.suppress(
            ValueError, LookupError, TypeError, AttributeError, RecursionError
        ):
            history = json.loads(Path(self.local).read_bytes(), parse_int=float)["log_history"]
            self.curves = Curves()
            for row in history:
                if "train_runtime" not in row:
                    self._add({name: x for name, x in row.items() if type(x) is float})


class Table(LogFile):
    ORDER = 1

    def __init__(self, local: str) -> None:
        super().__init__(local)
        self._cursor, self._columns = Cursor(), list[str]()

    def _read(self, size: int) -> None:
        for lines, self._cursor in new_lines(Path(self.local), self._cursor):  # noqa: B020
            if not self._cursor.offset:  # Lightning writes it again when it adds a column
                self._columns, self.curves = [], Curves()
            with contextlib.suppress(csv.Error):
                for cells in csv.reader(line.decode("utf-8-sig", "replace") for line in lines):
                    self._take(cells)

    def _take(self, cells: list[str]) -> None:
        if not self._columns:
            self._columns = [cell.strip() for cell in cells]
        elif len(cells) == len(self._columns):
            row = {}
            for name, cell in zip(self._columns, cells):
                with contextlib.suppress(ValueError):
                    row.update({name: float(cell)} if cell and name else {})
            self._add(row)


class EventFile(LogFile):
    ORDER = 2

    def __init__(self, local: str) -> None:
        super().__init__(local)
        self._offset = 0

    def _read(self, size: int) -> None:
        if size < self._offset:
            self._offset, self.curves = 0, Curves()
        with open(self.local, "rb") as file:
            file.seek(self._offset)
            for scalars, self._offset in events.records(file, size):
                for tag, step, value in scalars:
                    if tag in self.curves or _is_curve(tag):
                        axis = "epoch" if tag.startswith("epoch_") else "step"  # as Keras logs
                        self.curves.add(tag, axis, float(step), value)


def kind_of(path: str) -> type[LogFile] | None:
    name = path.rpartition("/")[2]
    if "tfevents" in name:
        return EventFile
    if name == "trainer_state.json":
        return TrainerState
    return Table if name.endswith(".csv") and _TABLE.fullmatch(name) else None


def _is_curve(name: str) -> bool:
    return name not in COUNTERS and is_wanted(name) and not _NO_CURVE.fullmatch(name)
