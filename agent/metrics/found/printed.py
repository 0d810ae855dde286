"""Makes curves of the lines that a job prints."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Sequence

import structlog

from agent.core.condensing import printable
from agent.core.metrics.names import COUNTERS, UNITS, canonical, is_score
from agent.metrics.found import wording
from agent.metrics.found.bars import TrainingBar, after_bar
from agent.metrics.found.curves import Curves
from agent.metrics.found.wording import Line

log = structlog.get_logger()

MAX_LINE_CHARACTERS = 1000
MAX_PATTERN_CHARACTERS = 300
SLOW_PATTERN_S = 0.1
_WORTH_PARSING = re.compile(r"(?i)step|iter|epoch|batch|trial|train|val|dev|test")
# A list of settings, or word of a batch that the job leaves out.
_NO_POINT = re.compile(r"Namespace\(|[=:] ?(?:True|False|None)\b|\b[Ss]kipping\b")
_HEADING = re.compile(r"(?i)\W*(?:starting )?epoch\W*\d")
_KERAS = re.compile(r" *(\d+)/\1 .*/(?:step|epoch) - ")
_BATCH_OF_A_TEST = re.compile(r"(?i)\b(?:val\w*|eval|test)(?: \(\w+\))?:? ?\[ *(\d+)/ *(\d+)\]")
_TRAINER = re.compile(r"\{(?=').*'(?:learning_rate|\w+_runtime)': .*'epoch': ")


class Printed:
    def __init__(self, patterns: Sequence[str]) -> None:
        self.curves, self.bar = Curves(), TrainingBar()
        self.counters: dict[str, float] = {}
        self.totals: dict[str, float] = {}
        self._patterns = list(map(re.compile, patterns))
        self._axis = ""  # of the last line that had one
        self._awaits_step: Line | None = None
        self._steps_before = 0.0  # of earlier epochs, if the steps start again in each
        self._last_step, self._epoch_of_step, self._steps_an_epoch = 0.0, 0.0, 0.0

    def read(self, lines: Sequence[bytes], open_line: bytes) -> None:
        for line in lines:
            self._see_bars(line)
            text = printable(line.rstrip(b"\r").rpartition(b"\r")[2])
            self._read(after_bar(text)[:MAX_LINE_CHARACTERS])
        self._see_bars(open_line)

    def finish(self) -> None:
        self._give_step()

    def _see_bars(self, line: bytes) -> None:
        drawings = line.split(b"\r") if b"%|" in line else []
        for drawing in drawings[:2] + drawings[2:][-3:]:  # those between tell nothing
            if self.bar.see(drawing):
                self._give_step()

    def _give_step(self) -> None:
        """Trainer prints no step, but draws its bar again at once."""
        line, self._awaits_step = self._awaits_step, None
        if line and self.bar.latest:
            self.counters.update(line.counters)
            self._add(Line({"step": float(self.bar.latest.done)}, {}, line.values, False))
            if self.bar.latest.total.isdecimal():  # no run is pruned at its last step
                self.totals["step"] = float(self.bar.latest.total)

    def _read(self, text: str) -> None:
        if line := self._match(text):
            self._add(line)
        elif _TRAINER.search(text):
            self._give_step()
            if "'train_runtime'" in text:
                return  # its train_loss is the mean of the whole run
            if self.bar.latest and self.bar.latest.done.isdecimal():
                self._awaits_step = wording.parse(text)
            else:
                self._add(wording.parse(text))
        elif _WORTH_PARSING.search(text) and not _NO_POINT.search(text):
            line = wording.parse(text)
            follows_counter = self._axis and (line.names_phase or _KERAS.match(text))
            if self._is_one_batch(line, text):
                return
            if line.has_score and (line.counters or follows_counter):
                self._add(line)
            elif _HEADING.match(text):
                self._add(line._replace(values={}))

    def _is_one_batch(self, line: Line, text: str) -> bool:
        """Of a validation. The luckiest batch would else be the run's score."""
        if found := _BATCH_OF_A_TEST.search(text):
            return float(found[2]) not in self.totals.values()
        scores = [canonical(name) for name in line.values if is_score(name)]
        return (
            line.counters.get("step", math.inf) < self._last_step
            and int(line.counters.get("epoch", 0)) <= self._epoch_of_step
            and bool(scores)
            and all(name.startswith(("val_", "test_")) for name in scores)
        )

    def _match(self, text: str) -> Line | None:
        """By the user's own patterns."""
        groups: dict[str, str | None] = {}
        for pattern in list(self._patterns):
            began_s = time.thread_time()
            if found := pattern.search(text[:MAX_PATTERN_CHARACTERS]):
                groups.update(found.groupdict())
            if time.thread_time() - began_s > SLOW_PATTERN_S:  # it holds up the whole agent
                log.warning("metric_pattern_dropped", pattern=pattern.pattern, why="too slow")
                self._patterns.remove(pattern)
        line = Line({}, {}, {}, True)
        for name, written in groups.items():
            with contextlib.suppress(ValueError):
                value = wording.number((written or "").strip().rstrip("%,;"))
                if name not in COUNTERS:
                    line.values[name] = value
                elif 0 <= value < 2**63:
                    line.counters[COUNTERS[name]] = value
        return line if line.values or line.counters else None

    def _add(self, line: Line) -> None:
        self.counters.update(line.counters)
        self.totals.update(line.totals)
        if "step" in line.counters:
            self.counters["step"] = self._step_of_run(line)
        self._axis = min(line.counters, key=UNITS.index, default=self._axis)
        for name, value in line.values.items():
            series = self.curves.get(name)
            axis = series.axis if series else self._axis
            x = self.counters[axis] if axis else 1 + (series.count if series else 0)
            self.curves.add(name, axis, x, value)

    def _step_of_run(self, line: Line) -> float:
        step, epoch = line.counters["step"], self.counters.get("epoch", 0)
        if int(epoch) > self._epoch_of_step and step <= self._last_step:
            self._steps_before += max(self._steps_an_epoch, self._last_step)
        self._last_step, self._epoch_of_step = step, int(epoch)
        self._steps_an_epoch = line.totals.get("step", 0)
        if "epoch" in self.counters:  # the total may be that of one epoch
            self.totals.pop("step", None)
        return self._steps_before + step
