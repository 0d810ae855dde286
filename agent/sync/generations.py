"""The checkpoints that a run has committed, and how they are brought back."""

from __future__ import annotations

import shutil
from datetime import datetime
from pathlib import Path

import msgspec
import structlog

from agent.codec import Record
from agent.errors import TransferError
from agent.records import RunRecords
from agent.store.base import Store, load
from agent.store.manifest import Entry
from agent.store.progress import Progress
from agent.store.pull import Pull
from agent.sync.formats import is_setting

log = structlog.get_logger()

KEPT_GENERATIONS = 2


class Generation(msgspec.Struct, kw_only=True):
    """The whole checkpoint directory. Its objects are named by content and never overwritten."""

    committed_at: datetime
    units: dict[str, list[Entry]]
    logs: list[Entry] = []

    @property
    def entries(self) -> list[Entry]:
        in_units = [entry for entries in self.units.values() for entry in entries]
        return list({entry.path: entry for entry in self.logs + in_units}.values())

    @property
    def can_resume(self) -> bool:
        """Logs and settings alone are brought back too, but are nothing to resume from."""
        files = (e for entries in self.units.values() for e in entries if e.kind == "file")
        return not all(is_setting(entry.path) for entry in files)


class Checkpoints(Record, kw_only=True):
    """Written after the objects that it names: without it, a generation does not exist."""

    generations: list[Generation] = []  # newest first
    # What a job that was killed left, which may be torn. Used only when the user asks for it.
    unproven: Generation | None = None

    def usable(self, with_unproven: bool = False) -> list[Generation]:
        extra = [self.unproven] if with_unproven and self.unproven else []
        return [generation for generation in extra + self.generations if generation.entries]

    @property
    def keys(self) -> set[str]:
        everything = [*self.generations, *filter(None, [self.unproven])]
        return {entry.key for generation in everything for entry in generation.entries}


def read_checkpoints(records: RunRecords) -> Checkpoints:
    return load(records.store, records.key("checkpoints"), Checkpoints) or Checkpoints()


def restore(
    store: Store, generations: list[Generation], target: Path, progress: Progress
) -> list[Generation]:
    """Make `target` the newest intact generation, nothing else. Returns it and the older ones."""
    beside = target.with_name(f"{target.name}-restoring")
    # Leftovers go first, and for good: they may hold a torn save with a higher number.
    shutil.rmtree(target, ignore_errors=True)
    for number, generation in enumerate(generations):
        shutil.rmtree(beside, ignore_errors=True)
        beside.mkdir(parents=True)
        progress.failed.clear()
        Pull(store, beside, progress).run(generation.entries)
        if not progress.failed:
            beside.rename(target)
            return generations[number:]
        if not progress.damaged >= progress.failed.keys():  # an outage is no reason to go back
            progress.raise_if_failed()
        log.warning("checkpoint_damaged_in_store", files=len(progress.failed))
    if generations:
        raise TransferError("Every stored checkpoint is damaged or gone. Spawn the run afresh.")
    target.mkdir(parents=True, exist_ok=True)
    return []
