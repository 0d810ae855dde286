"""A run's metrics as the store holds them."""

from __future__ import annotations

import msgspec

from agent.core.codec import Record
from agent.core.metrics.series import Series
from agent.core.records.run import RunRecords
from agent.core.store.base import load


class Cursor(msgspec.Struct, frozen=True):
    """How far the job's file has been read, and a checksum that tells it from another file."""

    offset: int = 0
    checksum: int = 0


class Metrics(Record, kw_only=True):
    job: dict[str, Series] = {}
    texts: dict[str, str] = {}
    counters: dict[str, float] = {}  # by unit: the latest step, epoch or trial
    totals: dict[str, float] = {}
    system: dict[str, Series] = {}  # x is Unix time
    unreadable_lines: int = 0
    cursor: Cursor = Cursor()
    is_found: bool = False  # the job wrote no metrics file, and `job` is what the agent has found

    @property
    def is_from_file(self) -> bool:
        return bool(self.job or self.texts or self.counters) and not self.is_found


def metrics_key(records: RunRecords) -> str:
    return records.key("metrics") + ".gz"


def read_metrics(records: RunRecords) -> Metrics | None:
    return load(records.store, metrics_key(records), Metrics)
