"""Records a run's metrics in the background, and keeps them in the store."""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import structlog
from msgspec.structs import replace

from agent.core import codec
from agent.core.errors import RecordError, StoreError
from agent.core.masking import Masker
from agent.core.metrics.judging import metric_and_goal
from agent.core.metrics.series import Series
from agent.core.metrics.stored import Cursor, Metrics, metrics_key, read_metrics
from agent.core.records.metrics_summary import Summary
from agent.core.records.model import Reason
from agent.core.records.run import Objective, Outcome, RunRecords
from agent.core.store.base import put_bytes, put_confirmed
from agent.metrics import missing
from agent.metrics.adopting import Adopter
from agent.metrics.collecting import Collector
from agent.metrics.found.finder import MetricFinder
from agent.metrics.parsing import Parser
from agent.metrics.pruning import Pruner
from agent.metrics.sensors import GpuSensor, ProcessSensor, Readings
from agent.metrics.summarising import Pace, summarise
from agent.metrics.tailing import new_lines
from agent.runtime.scheduler import Scheduler

log = structlog.get_logger()

READ_EVERY_S = 4.0
READ_FOR_RUNGS_EVERY_S = 1.0
FIRST_SAMPLES_S = (2.0, 4.0, 12.0)  # so that a short job has a curve too
SAMPLE_EVERY_S = 30.0
STALE_AFTER_S = 100.0
UPLOAD_EVERY_S = 45.0
UPLOAD_BYTES_PER_S = 500
BUSY_STORE_S = 30.0


class Recorder:
    """The file, each sensor and the store have a thread each, so one that hangs stops no other."""

    def __init__(
        self,
        records: RunRecords,
        metrics_file: Path,
        masker: Masker,
        stop_on_nan: bool,
        objective: Objective,
        gpu_indexes: Sequence[int] | None,
        scheduler: Scheduler,
    ) -> None:
        self._scheduler, self._clock = scheduler, scheduler.clock
        self._records, self._file, self._parser = records, metrics_file, Parser(masker)
        self._stop_on_nan, self._gpu_indexes = stop_on_nan, gpu_indexes
        self._objective = objective
        self._adopter: Adopter | None = None
        self._pruner: Pruner | None = None
        self._warn: Callable[[str, str], None] | None = None
        self._patient_until = 0.0
        self._inherited: RunRecords | None = None
        self._collector: Collector | None = None  # set once the stored metrics have been read
        self._earlier_bytes: int | None = None  # what earlier attempts left in the file
        self._summary: Summary | None = None
        self._pace = Pace()
        self._gpu: Readings = {}
        self._gpu_at = 0.0
        self._changes = self._confirmed_changes = self._sent_changes = self._sent_bytes = 0
        self._is_started = False
        self._finished = threading.Event()
        self._data, self._reading, self._talking = (threading.Lock() for _ in range(3))

    def start(
        self,
        inherited: RunRecords | None,
        finder: MetricFinder | None = None,
        pruner: Pruner | None = None,
        warn: Callable[[str, str], None] | None = None,
    ) -> None:
        """Call this before the job starts. `inherited` is the run that it resumes. Repeatable."""
        if self._is_started:
            return
        self._is_started, self._inherited, self._earlier_bytes = True, inherited, 0
        with contextlib.suppress(OSError):
            self._earlier_bytes = self._file.stat().st_size
        self._adopter = Adopter(finder, self._parser.name) if finder else None
        self._pruner, self._warn = pruner, warn
        self._patient_until = self._clock.monotonic() + missing.PATIENCE_S
        gpus = GpuSensor(self._gpu_indexes)
        processes = ProcessSensor(self._file.parent, self._clock)
        repeat = self._scheduler.repeat
        every_s = READ_FOR_RUNGS_EVERY_S if pruner else READ_EVERY_S
        repeat("metrics", self._follow, _pauses([0], every_s), self._finished)
        if pruner:
            repeat("pruning", pruner.decide, every_s / 2, self._finished)
        repeat("metrics_upload", self._upload, iter(self._upload_pause_s, None), self._finished)
        for name, sensor in (("gpu_metrics", gpus), ("process_metrics", processes)):
            pauses_s = _pauses(FIRST_SAMPLES_S, SAMPLE_EVERY_S)
            repeat(name, self._sampler(sensor), pauses_s, self._finished)

    @property
    def summary(self) -> Summary | None:
        """The summary for the heartbeat, or None while there is nothing to show."""
        gpu = self._gpu if self._clock.monotonic() - self._gpu_at < STALE_AFTER_S else {}
        summary = replace(
            self._summary or Summary(),
            gpu_percent=gpu.get("gpu_percent"),
            gpu_memory_bytes=gpu.get("gpu_memory_bytes"),
        )
        return None if summary == Summary() else summary

    def progress(self, shown: str) -> str:
        """What the job showed last, unless that is another bar than the training's."""
        bar = self._adopter and self._adopter.finder.printed.bar
        return bar.in_place_of(shown) if bar else shown

    def check(self) -> Outcome | None:
        """The guard of [limits] stop_on_nan, and of pruning."""
        if not (self._stop_on_nan and self._collector and self._collector.first_nan):
            return self._pruner.verdict if self._pruner else None
        advice = "Lower the learning rate or check the data, or turn off [limits] stop_on_nan."
        return Outcome.failed(Reason.NAN, f"{self._collector.first_nan}. {advice}")

    def finish(self) -> None:
        """Read and store the rest once the job has ended, or raise StoreError. Repeatable."""
        self._finished.set()
        collector = self._load()
        with self._reading:
            with contextlib.suppress(OSError):  # the job may have made its file unreadable
                self._read_earlier_attempts(collector)
                self._read(collector, ends_at=sys.maxsize)
            self._read_found(collector, is_over=True)
            with self._data:
                self._summary = summarise(collector.metrics, self._objective)
            self._look_for_rungs(collector.metrics)
            self._warn_if_unjudged(collector.metrics)
        self._upload(final=True)
        if self._pruner:  # the others compete with its last values too
            self._pruner.decide()

    def _load(self) -> Collector:
        if self._collector is None:
            metrics = _readable(self._records)
            is_inherited = False
            if metrics is None and self._inherited and (earlier := _readable(self._inherited)):
                metrics, is_inherited = replace(earlier, system={}, cursor=Cursor()), True
            with self._data:
                if self._collector is None:  # `finish` and the thread can both get here
                    self._collector = Collector(metrics or Metrics())
                    self._summary = summarise(self._collector.metrics, self._objective)
                    self._changes += is_inherited
        return self._collector

    def _follow(self) -> None:
        collector = self._load()
        with self._reading:
            if self._finished.is_set():
                return
            self._read_earlier_attempts(collector)
            if self._read(collector) | self._read_found(collector):
                self._summarise(collector)
                self._look_for_rungs(collector.metrics)
            if self._clock.monotonic() > self._patient_until:
                self._warn_if_unjudged(collector.metrics)

    def _warn_if_unjudged(self, metrics: Metrics) -> None:
        if self._warn:
            prunes = self._pruner is not None
            self._warn(missing.TOPIC, missing.warning(metrics.job, self._objective, prunes))

    def _read_found(self, collector: Collector, is_over: bool = False) -> bool:
        if not (adopter := self._adopter):
            return False
        has_news, metrics = adopter.finder.read_output(is_over), collector.metrics
        if metrics.is_from_file or not (adopter.finder.read_files() or has_news):
            return False
        with self._data:
            adopter.adopt(metrics, self._objective)
            collector.first_nan = collector.first_nan or adopter.new_nan(metrics, self._objective)
            self._changes += 1
        return True

    def _look_for_rungs(self, metrics: Metrics) -> None:
        name, goal = metric_and_goal(metrics.job, self._objective)
        if self._pruner and name:
            printed = metrics.is_found and self._adopter and self._adopter.promptest(name)
            series = printed or metrics.job[name]
            self._pruner.see(name, goal, series, metrics.totals.get(series.axis))

    def _read_earlier_attempts(self, collector: Collector) -> None:
        if self._earlier_bytes is not None:
            self._read(collector, ends_at=self._earlier_bytes)
            self._earlier_bytes = None
            collector.begin_attempt()
            self._summary = summarise(collector.metrics, self._objective)

    def _read(self, collector: Collector, ends_at: int | None = None) -> bool:
        """Read the file's new lines, and say whether there were any."""
        metrics, before = collector.metrics, collector.metrics.cursor
        for lines, cursor in new_lines(self._file, before, ends_at):
            with self._data:  # the cursor is only ever stored with the lines before it
                for rows in map(self._parser.rows, lines):
                    metrics.unreadable_lines += rows is None
                    for row in rows or ():
                        collector.add(row)
                metrics.cursor = cursor
                self._changes += 1
        return metrics.cursor != before

    def _summarise(self, collector: Collector) -> None:
        summary = summarise(collector.metrics, self._objective)
        summary.eta_s = self._pace.eta_s(summary, self._clock.monotonic())
        self._summary = summary

    def _sampler(self, sensor: Callable[[], Readings]) -> Callable[[], None]:
        def sample() -> None:
            readings = sensor()
            if "gpu_percent" in readings:
                self._gpu, self._gpu_at = readings, self._clock.monotonic()
            with self._data:
                if readings and self._collector and not self._finished.is_set():
                    system, moment = (
                        self._collector.metrics.system,
                        round(self._clock.now().timestamp(), 1),
                    )
                    for name, value in readings.items():
                        system.setdefault(name, Series("time")).add(moment, value)
                    self._changes += 1

        return sample

    def _upload_pause_s(self) -> float:
        return max(UPLOAD_EVERY_S, self._sent_bytes / UPLOAD_BYTES_PER_S)

    def _upload(self, final: bool = False) -> None:
        # One at a time, or an older record could land on top of the last one.
        if not self._talking.acquire(timeout=BUSY_STORE_S):
            raise StoreError(f"{self._records.store.name} is not answering.")
        try:
            with self._data:
                changes, key = self._changes, metrics_key(self._records)
                stored = self._confirmed_changes if final else self._sent_changes
                if changes == stored or not self._collector:
                    return
                data = codec.encode(self._collector.metrics, key)
            self._sent_bytes = len(data)
            (put_confirmed if final else put_bytes)(self._records.store, key, data)
            self._sent_changes = changes
            if final:
                self._confirmed_changes = changes
        finally:
            self._talking.release()


def _pauses(first: Iterable[float], then_s: float) -> Iterable[float]:
    return itertools.chain(first, itertools.repeat(then_s))


def _readable(records: RunRecords) -> Metrics | None:
    try:
        return read_metrics(records)
    except RecordError as error:
        log.warning("earlier_metrics_unreadable", error=str(error))
        return None
