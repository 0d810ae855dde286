"""What each run refers to outside its own folders."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from agent.core import layout
from agent.core.errors import MissingObjectError
from agent.core.records.run import RunRecords
from agent.core.results.joining import node_records
from agent.core.results.manifests import CheckpointsManifest, read_inventory
from agent.core.results.places import CHECKPOINTS, scope_of
from agent.core.store.base import load
from agent.core.transfer.manifest import Entry, read_entries
from launcher.files.run_folders import run_of
from launcher.runs.fleet import Fleet
from launcher.runs.rm_cache import StampedCache, final_stamp
from launcher.runs.status import RunStatus

_ASKED_FOR_ONE_BY_ONE = 32
# Runs a read for the run with that id, and says what a damaged record leads to.
Guard = Callable[[str, Callable[[], Any]], Any]


class NamedKeys(NamedTuple):
    """The objects that a run's inventory names."""

    outputs: set[str]
    checkpoints: set[str]


class FromSpec(msgspec.Struct, array_like=True, gc=False):
    manifests: tuple[str, ...] = ()  # the first is of the code
    run_inputs: tuple[str, ...] = ()


class Borrowed(msgspec.Struct, array_like=True, gc=False):
    """The objects in earlier attempts' folders that a resumed run's inventory names."""

    outputs: tuple[str, ...] = ()
    checkpoints: tuple[str, ...] = ()
    has_files: bool = False


class FromManifest(msgspec.Struct, array_like=True, gc=False):
    shared_keys: tuple[str, ...]  # those under .mayfly/
    run_ids: tuple[str, ...]  # of the runs in whose folders it has files
    checkpoints_of: tuple[str, ...]  # those of them of which it has checkpoints


def named_keys(records: RunRecords, nodes: int) -> NamedKeys:
    named = NamedKeys(set(), set())
    for node in node_records(records, nodes):
        if not (inventory := read_inventory(node)):
            continue
        states = (state for kept in inventory.files for state in (kept.entry, kept.intact) if state)
        for entry in (*states, *inventory.whole_entries()):
            is_checkpoint = scope_of(entry.path) == CHECKPOINTS
            (named.checkpoints if is_checkpoint else named.outputs).update(entry.keys)
        # An older agent also restores the logs of earlier generations, which no inventory has.
        if older := load(node.store, node.key("checkpoints"), CheckpointsManifest):
            snapshots = filter(None, (*older.generations, older.unproven))
            named.checkpoints.update(key for s in snapshots for e in s.logs for key in e.keys)
    return named


class References:
    """Only what cannot change is cached: a manifest, and the records of a run that is final."""

    def __init__(self, fleet: Fleet, runs: Sequence[RunStatus], guard: Guard) -> None:
        self._fleet, self._guard = fleet, guard
        self._runs = {run.run_id: run for run in runs if not run.removed}

    @cached_property
    def specs(self) -> dict[str, FromSpec]:
        """By run id."""

        def read(run_id: str) -> FromSpec:
            if not (spec := self._fleet.records(run_id).spec()):
                return FromSpec()
            own = spec.own_inputs.manifests if spec.own_inputs else ()
            inputs = tuple(each.run_id for each in spec.run_inputs)
            return FromSpec((*spec.manifests, *own), inputs)

        cache = StampedCache(self._fleet.store.name, "specs", FromSpec)
        return cache.get(self._stamps(self._runs), lambda i: self._guard(i, lambda: read(i)))

    @cached_property
    def manifests(self) -> dict[str, FromManifest]:
        """By key, those of all runs. One that is gone is left out."""
        users = {key: run_id for run_id, spec in self.specs.items() for key in spec.manifests}

        def read(key: str) -> FromManifest | None:
            try:
                return _summarised(read_entries(self._fleet.store, key))
            except MissingObjectError:
                return None

        # Asking for each manifest that is gone would take long, and a spawn can bring one back.
        cache = StampedCache(self._fleet.store.name, "manifests", FromManifest)
        stamps = {key: key for key in users}
        if len(stamps) - len(known := cache.known(stamps)) > _ASKED_FOR_ONE_BY_ONE:
            listed = {item.key for item in self._fleet.store.children(layout.MANIFESTS)}
            stamps = {key: key for key in stamps if key in known or key in listed}
        return cache.get(stamps, lambda key: self._guard(users[key], lambda: read(key)))

    def borrowed(self, run_ids: Iterable[str]) -> dict[str, Borrowed]:
        def read(run_id: str) -> Borrowed:
            named = named_keys(self._fleet.records(run_id), self._runs[run_id].nodes)
            outputs, saves = (tuple(k for k in keys if run_of(k) != run_id) for keys in named)
            return Borrowed(outputs, saves, has_files=any(named))

        cache = StampedCache(self._fleet.store.name, "borrowed", Borrowed)
        return cache.get(self._stamps(run_ids), lambda i: self._guard(i, lambda: read(i)))

    def _stamps(self, run_ids: Iterable[str]) -> dict[str, str]:
        moment = self._fleet.clock.now()
        return {run_id: final_stamp(self._runs[run_id], moment) for run_id in run_ids}


def _summarised(entries: Sequence[Entry]) -> FromManifest:
    keys = {key for entry in entries for key in entry.keys}
    shared = {key for key in keys if key.startswith(f"{layout.INTERNAL}/")}
    shared.update(layout.content(e.hash) for e in entries if e.hash and not e.is_packed)
    saves = (key for key in keys if key.startswith(f"{layout.CHECKPOINTS}/"))
    return FromManifest(tuple(shared), _runs_of(keys), _runs_of(saves))


def _runs_of(keys: Iterable[str]) -> tuple[str, ...]:
    return tuple(set(map(run_of, keys)) - {""})
