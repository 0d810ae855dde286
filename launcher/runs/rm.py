"""Frees space in the store without taking anything that a run still needs."""

import contextlib
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from agent.core import layout
from agent.core.errors import MayflyError, MissingObjectError
from agent.core.records.model import Status
from agent.core.results.joining import node_records
from agent.core.results.manifests import read_inventory
from agent.core.results.places import parents
from agent.core.transfer.manifest import Entry, read_entries
from agent.core.transfer.scan import is_within
from agent.core.transfer.sender import abort_abandoned
from launcher.base.errors import ConfigError
from launcher.files.stored_tree import indexes_of, stored_tree
from launcher.runs.fleet import Fleet
from launcher.runs.status import RunStatus
from launcher.runs.status_reader import READERS

# An upload that is under way has objects that no index names yet.
UNUSED_AFTER_S = 3600
_OF_RUNS = (layout.RUNS, layout.MODELS, layout.CHECKPOINTS)


@dataclass
class Removal:
    """What `rm` would delete. Show it to the user, and call `carry_out` if they agree."""

    fleet: Fleet
    prefixes: Sequence[str]
    files: list[Entry] = field(default_factory=list)
    objects: dict[str, int] = field(default_factory=dict)  # key and size
    folders: set[str] = field(default_factory=set)
    unused: bool = False
    spared: dict[str, str] = field(default_factory=dict)  # a key, and the run that needs it

    def covers(self, key: str) -> bool:
        return any(is_within(key, prefix) for prefix in self.prefixes)

    def carry_out(self) -> None:
        store = self.fleet.store
        # The indexes go first, so that an interruption leaves spare bytes and no broken entry.
        for folder_index in (i for prefix in self.prefixes for i in indexes_of(store, prefix)):
            index = folder_index.read()
            kept = [entry for entry in index.entries if not self.covers(entry.path)]
            if len(kept) < len(index.entries):
                index.entries = kept
                folder_index.write(index)
        with ThreadPoolExecutor(READERS) as pool:  # RunPod has no DeleteObjects
            list(pool.map(store.delete, self.objects))
        for folder in sorted(self.folders, reverse=True):
            store.delete(f"{folder}/")
        for upload in store.unfinished():
            if self.covers(upload.key):
                store.abort_parts(upload.key, upload.upload_id)
        if self.unused:
            abort_abandoned(store, UNUSED_AFTER_S)


def plan_removal(fleet: Fleet, prefixes: Sequence[str], unused: bool) -> Removal:
    """Changes nothing. MayflyError if a run that has not ended, or still has a pod, is affected."""
    store, removal = fleet.store, Removal(fleet, prefixes, unused=unused)
    entries = []
    for prefix in prefixes:
        if not prefix or is_within(prefix, layout.INTERNAL):
            raise ConfigError("Name a file or a folder from `launcher ls`, or give --unused.")
        if not (found := stored_tree(store, prefix, fleet.reporter)):
            raise MayflyError(f"Nothing is under {prefix!r} in {store.name}.")
        entries += found
    removal.files = list({e.path: e for e in entries if e.kind != "dir"}.values())
    removal.objects = {entry.key: entry.size for entry in entries if entry.key == entry.path}
    removal.folders = {*prefixes, *(entry.path for entry in entries if entry.kind == "dir")}
    removal.folders -= removal.objects.keys()

    # A run that did not succeed may be run again, so it keeps its code and packs.
    runs = fleet.statuses(fleet.run_ids())
    needs = {
        run.run_id: _keys_needed(fleet, run.run_id)
        for run in runs
        if run.status != Status.SUCCEEDED
    }
    for run in runs:
        _refuse_if_in_use(removal, run, needs.get(run.run_id, ()))
    _spare_what_later_attempts_need(removal, runs)
    needed = {key for keys in needs.values() for key in keys}
    for folder_index in indexes_of(store, ""):
        kept = folder_index.read().entries
        needed.update(e.key for e in kept if folder_index.is_code or not removal.covers(e.path))

    freed = {entry.key for entry in entries}
    for folder in (layout.PACKS, layout.OBJECTS, layout.MANIFESTS):
        for item in store.walk(folder):
            is_stale = unused and fleet.clock.now().timestamp() - item.mtime >= UNUSED_AFTER_S
            if item.key not in needed and (item.key in freed or is_stale):
                removal.objects[item.key] = item.size
    return removal


def _keys_needed(fleet: Fleet, run_id: str) -> set[str]:
    spec, keys = fleet.records(run_id).spec(), set()
    for manifest in spec.manifests if spec else ():
        keys.add(manifest)
        with contextlib.suppress(MissingObjectError):
            for entry in read_entries(fleet.store, manifest):
                keys.update((entry.key, layout.content(entry.hash)))
    # A resumed run goes on using the saves of the run before it.
    for source in (run_id, spec.resumes.run_id) if spec and spec.resumes else (run_id,):
        keys |= _stored_keys(fleet, source, spec.nodes if spec else 1)
    return keys


def _stored_keys(fleet: Fleet, run_id: str, nodes: int) -> set[str]:
    """A run's inventory, and the objects that it names."""
    keys = set()
    for records in node_records(fleet.records(run_id), nodes):
        if inventory := read_inventory(records):
            keys |= {layout.inventory(records.run_id), *inventory.keys}
            keys |= {records.key("outputs"), records.key("checkpoints"), records.key("spec")}
    return keys


def _spare_what_later_attempts_need(removal: Removal, runs: Sequence[RunStatus]) -> None:
    """A resumed run points at files in the folders of earlier attempts, so those files are kept.

    They go only if the resumed run's own folder of that kind, or its records, go too.
    """
    fleet = removal.fleet
    if not any(key.partition("/")[0] in _OF_RUNS for key in removal.objects):
        return
    launches = fleet.launches([run.run_id for run in runs])
    for run in (run for run in runs if run.run_id in launches and launches[run.run_id].lineage):
        keys, spec = _stored_keys(fleet, run.run_id, run.nodes), fleet.records(run.run_id).spec()
        if not keys and spec and spec.resumes:  # it ended before it had an inventory
            keys = _stored_keys(fleet, spec.resumes.run_id, run.nodes)
        own = {folder.partition("/")[0]: folder for folder in _folders_of(run)}
        for key in keys & removal.objects.keys():
            folder = own[key.partition("/")[0]]
            is_removed_too = removal.covers(folder) or removal.covers(own[layout.RUNS])
            if not (is_within(key, folder) or is_removed_too):
                removal.spared[key] = run.run_id
    for key in removal.spared:
        del removal.objects[key]
    removal.files = [entry for entry in removal.files if entry.key not in removal.spared]
    removal.folders -= {folder for key in removal.spared for folder in parents(key)}
    if removal.spared and not (removal.objects or removal.unused):
        later = next(iter(removal.spared.values()))
        raise MayflyError(
            f"{later}, which resumed that run, still needs all of this. Remove it too."
        )


def _folders_of(run: RunStatus) -> list[str]:
    return [
        f"{layout.RUNS}/{run.run_id}",
        f"{layout.LOGS}/{run.run_id}",
        layout.checkpoints(run.run_id),
        layout.outputs(run.model, run.run_id),
    ]


def _refuse_if_in_use(removal: Removal, run: RunStatus, inputs: Collection[str]) -> None:
    if run.liveness(removal.fleet.clock.now()).is_at_rest:
        return
    own = _folders_of(run)
    overlaps = any(is_within(a, b) or is_within(b, a) for a in own for b in removal.prefixes)
    if overlaps or (not run.is_over and not removal.objects.keys().isdisjoint(inputs)):
        raise MayflyError(
            f"The run {run.run_id} still uses this. Wait for it, or end it with `launcher down`."
        )
