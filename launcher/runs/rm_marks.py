"""Marks of what `rm` has taken from a run, which its records and their caches do not know of.

A mark is an empty file named RUN.WHAT, in one flat folder. It is written before the deletion.
"""

import contextlib
import enum
import posixpath
from collections.abc import Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from agent.core import layout
from agent.core.store.base import Store, put_bytes
from launcher.base import local_state
from launcher.base.errors import ConfigError
from launcher.runs.status import RunStatus

REMOVED = f"{layout.INTERNAL}/removed"
ALL_REMOVED = "Its outputs were removed with `launcher rm`."
SOME_REMOVED = "Some of its outputs were removed with `launcher rm`."
CHECKPOINTS_REMOVED = "Its checkpoints were removed with `launcher rm`."
RUN_REMOVED = "It was removed with `launcher rm`."


class Mark(enum.StrEnum):
    ALL_OUTPUTS = "all"
    SOME_OUTPUTS = "some"
    CHECKPOINTS = "checkpoints"
    RUN_BEGUN = "begun"  # the run is removed, and files of it may be left
    RUN = "run"  # only its small records are left
    RESIZED = "resized"  # written anew after a deletion, so that no machine trusts a cached size

    def key(self, run_id: str) -> str:
        return f"{REMOVED}/{run_id}.{self}"


class Marks:
    """One look at the marks in a store, and at those that this machine still owes it."""

    def __init__(self, store: Store) -> None:
        self._by_run: dict[str, dict[str, float]] = {}  # each mark's mtime
        self.stored = {item.key: item.mtime for item in store.children(REMOVED)}
        owed = dict.fromkeys(owed_marks(store), 0.0)
        for key, mtime in (owed | self.stored).items():
            run_id, _, mark = key.rpartition("/")[2].rpartition(".")
            self._by_run.setdefault(run_id, {})[mark] = mtime

    def of(self, run_id: str) -> dict[str, float]:
        return self._by_run.get(run_id, {})

    def is_removed(self, run_id: str) -> bool:
        marks = self.of(run_id)
        return Mark.RUN in marks or Mark.RUN_BEGUN in marks

    def remaining(self, run_ids: Iterable[str]) -> list[str]:
        return [run_id for run_id in run_ids if not self.is_removed(run_id)]

    def applied_to(self, run: RunStatus) -> RunStatus:
        if not (marks := self.of(run.run_id)):
            return run
        if self.is_removed(run.run_id):
            return replace(
                _without_outputs(run, RUN_REMOVED),
                removed=True,
                checkpoints_removed=True,
                score=None,
                retry_is_due=False,
            )
        if Mark.ALL_OUTPUTS in marks or Mark.SOME_OUTPUTS in marks:
            run = _without_outputs(run, ALL_REMOVED if Mark.ALL_OUTPUTS in marks else SOME_REMOVED)
        if Mark.CHECKPOINTS in marks:
            warnings = [*run.warnings, CHECKPOINTS_REMOVED]
            run = replace(run, checkpoints_removed=True, warnings=warnings)
        return run


def write_mark(store: Store, key: str) -> None:
    put_bytes(store, key, b"")
    with contextlib.suppress(OSError):
        (_debts(store) / posixpath.basename(key)).unlink(missing_ok=True)


def owe_mark(store: Store, key: str) -> None:
    """Keeps a mark on this machine, while the store is too full even for an empty file."""
    with contextlib.suppress(OSError):  # the user's disk may be the one that is full
        _debts(store).mkdir(parents=True, exist_ok=True)
        (_debts(store) / posixpath.basename(key)).touch()


def owed_marks(store: Store) -> list[str]:
    with contextlib.suppress(OSError):
        return [f"{REMOVED}/{file.name}" for file in _debts(store).iterdir()]
    return []


def refuse_if_removed(
    store: Store, run_ids: Collection[str], resumed: Collection[str] = ()
) -> None:
    """ConfigError if one of the runs is removed, or one to be `resumed` lacks its checkpoints."""
    if not (run_ids or resumed):
        return
    marks = Marks(store)
    for run_id in filter(marks.is_removed, (*run_ids, *resumed)):
        raise ConfigError(
            f"The run {run_id} was removed with `launcher rm`. Only its cost is still on record."
        )
    for run_id in (run_id for run_id in resumed if Mark.CHECKPOINTS in marks.of(run_id)):
        raise ConfigError(
            f"The checkpoints of {run_id} were removed with `launcher rm`, so nothing can get "
            "them or go on from them. Its results can still be fetched, and it can be run afresh."
        )


def _without_outputs(run: RunStatus, warning: str) -> RunStatus:
    warnings = [*run.warnings, warning]
    return replace(run, outputs_removed=True, outputs_complete=False, warnings=warnings)


def _debts(store: Store) -> Path:
    return local_state.cache_file("owed-marks", (store.name,))
