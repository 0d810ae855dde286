"""Converts between the inventory and the older outputs.json and checkpoints.json.

Older agents write only those two records, and older launchers read only them. So the agent keeps
writing them beside the inventory.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from datetime import datetime

import msgspec
from msgspec.structs import replace

from agent.core import layout
from agent.core.clock import SYSTEM_CLOCK
from agent.core.codec import Record
from agent.core.records.run import Outcome, RunRecords
from agent.core.results.formats import TRAINER_STATE
from agent.core.results.inventory import NOTES, TORN, Generation, Inventory, Kept
from agent.core.results.names import is_setting
from agent.core.results.places import CHECKPOINTS, OUTPUT, inner
from agent.core.results.saves import Clues, Save, Tree, series_of, split
from agent.core.store.base import load
from agent.core.transfer.manifest import Entry, Manifest
from agent.core.transfer.scan import Source

_WRITER = re.compile(rf"{layout.CHECKPOINTS}/([^/]+(?:/node-\d+)?)/")


class OutputsManifest(Manifest, kw_only=True):
    outcome: Outcome | None = None  # set once the job has ended and these are all its outputs


class Snapshot(msgspec.Struct, kw_only=True):
    """One whole state of {checkpoints}, as older versions recorded a generation."""

    committed_at: datetime
    units: dict[str, list[Entry]]
    logs: list[Entry] = []


class CheckpointsManifest(Record, kw_only=True):
    generations: list[Snapshot] = []  # newest first
    unproven: Snapshot | None = None


def read_inventory(records: RunRecords) -> Inventory | None:
    """Returns a run's inventory, converted if an older agent wrote it, or None if it has none."""
    store = records.store
    if inventory := load(store, layout.inventory(records.run_id), Inventory):
        return inventory
    outputs = load(store, records.key("outputs"), OutputsManifest)
    checkpoints = load(store, records.key("checkpoints"), CheckpointsManifest)
    if not (outputs or checkpoints):
        return None
    inventory = Inventory(outcome=outputs.outcome if outputs else None)
    _add_outputs(inventory, outputs.entries if outputs else [])
    _add_checkpoints(inventory, checkpoints or CheckpointsManifest())
    return inventory


def as_outputs(inventory: Inventory) -> OutputsManifest:
    entries = [_for_old_reader(entry, path) for path, entry in inventory.outputs().items()]
    return OutputsManifest(entries=entries, outcome=inventory.outcome)


def as_checkpoints(inventory: Inventory) -> CheckpointsManifest:
    def snapshot(generation: Generation) -> Snapshot:
        in_units = {entry.path for entry in generation.entries}
        rest = [e for e in inventory.restorable(CHECKPOINTS, generation) if e.path not in in_units]
        return Snapshot(
            committed_at=generation.committed_at,
            units={inner(name): _relative(each) for name, each in generation.units.items()},
            logs=_relative(rest),
        )

    unproven = inventory.unproven.get(CHECKPOINTS)
    return CheckpointsManifest(
        generations=list(map(snapshot, inventory.generations.get(CHECKPOINTS, ()))),
        unproven=snapshot(unproven) if unproven else None,
    )


def _relative(entries: Iterable[Entry]) -> list[Entry]:
    return [_for_old_reader(entry, inner(entry.path)) for entry in entries]


def _for_old_reader(entry: Entry, path: str) -> Entry:
    """An older reader does not know pieces, so it gets only the first piece of a file."""
    first = entry.pieces[0] if entry.pieces else entry
    return replace(first, path=path, mode=entry.mode, mtime_ns=entry.mtime_ns)


def _add_outputs(inventory: Inventory, entries: list[Entry]) -> None:
    """An older agent sent only whole files, so a save is whole unless it lacks some file."""
    sources = [Source("", replace(e, path=f"{OUTPUT}/{e.path}"), (0, 0, 0, 0)) for e in entries]
    tree = split(OUTPUT, sources, Clues())
    data = {source.entry.path for save in tree.saves for source in save.data}
    for entry in (source.entry for source in sources):
        inventory.files.append(Kept(entry, tree.save_of.get(entry.path, ""), entry.path in data))
    if whole := [save for save in tree.saves if save.data and _has_all_files(tree, save)]:
        inventory.generations[OUTPUT] = [
            Generation(
                committed_at=SYSTEM_CLOCK.now(),
                units={save.name: [source.entry for source in save.members] for save in whole},
                sides={source.entry.path for save in whole for source in save.sides},
            )
        ]


def _has_all_files(tree: Tree, save: Save) -> bool:
    def file_names(one: Save) -> set[str]:
        return {posixpath.basename(source.entry.path) for source in one.members}

    series, own = series_of(save.name), file_names(save)
    others = [s for s in tree.numbered.values() if s is not save and series_of(s.name) == series]
    if series and "training_args.bin" in own and TRAINER_STATE not in own:
        return False
    fewest = min((len(other.members) for other in others if other.data), default=0)
    return not series or (len(own) >= fewest and not any(name.endswith(TORN) for name in own))


def _add_checkpoints(inventory: Inventory, checkpoints: CheckpointsManifest) -> None:
    generations = [_generation(each) for each in checkpoints.generations]
    if generations:
        inventory.generations[CHECKPOINTS] = generations
    if checkpoints.unproven:
        inventory.unproven[CHECKPOINTS] = _generation(checkpoints.unproven)
    files = {e.path: Kept(e) for s in checkpoints.generations[:1] for e in _inside(s.logs)}
    for generation in (*generations[:1], *inventory.unproven.values()):
        for name, entries in generation.units.items():
            files.update((e.path, Kept(e, name, e.path not in generation.sides)) for e in entries)
    inventory.files += files.values()


def _generation(snapshot: Snapshot) -> Generation:
    generation = Generation(committed_at=snapshot.committed_at, units={})
    for name, entries in snapshot.units.items():
        is_pointer = [entry.path for entry in entries] == [name]
        unit = posixpath.join(CHECKPOINTS, NOTES if is_pointer else name).rstrip("/")
        generation.units.setdefault(unit, []).extend(inside := _inside(entries))
        generation.sides.update(
            e.path for e in inside if is_pointer or e.kind != "file" or is_setting(e.path)
        )
    return generation


def _inside(entries: Iterable[Entry]) -> list[Entry]:
    return [
        replace(
            entry,
            path=f"{CHECKPOINTS}/{entry.path}",
            writer=found[1] if (found := _WRITER.match(entry.key)) else "",
        )
        for entry in entries
    ]
