"""Decides what the next generation of checkpoints holds."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import structlog

from agent.store.manifest import Entry
from agent.store.scan import is_within
from agent.sync.generations import Generation
from agent.sync.units import Fingerprint, Tree, holds, outdated, series_of, wanted_by_trainer

log = structlog.get_logger()

Units = dict[str, list[Entry]]


def next_units(
    latest: Generation, tree: Tree, sent: Units, stored: Mapping[str, Fingerprint], keep: int
) -> Units:
    """What is unfinished keeps its last good state; what is gone goes only for a newer save."""
    saves = {name: entries for name, entries in sent.items() if not tree.units[name].target}
    newer = {(series_of(name) or [name])[0] for name in saves}
    units = {
        name: entries
        for name, entries in latest.units.items()
        if name in tree.units or not _is_replaced(name, newer, saves)
    } | saves
    _keep_deleted_weights(latest, saves, units)
    for name in too_old(tree, units, keep):
        log.info("checkpoint_pruned", where=name, setting="keep_checkpoints")
        del units[name]

    paths = [entry.path for entries in units.values() for entry in entries]
    for name, unit in tree.units.items():
        if unit.target and name in sent and holds(paths, unit.target):
            units[name] = sent[name]
        elif unit.target and name in units and unit.fingerprint != stored.get(name):
            # The old pointer stays for now, and so must what it points to.
            units = {n: e for n, e in latest.units.items() if series_of(n)} | units
    return units


def too_old(tree: Tree, names: Collection[str], keep: int) -> set[str]:
    old = outdated(names, keep, folders=True)
    wanted = wanted_by_trainer(tree) if old else ()
    return {name for name in old if not any(is_within(path, name) for path in wanted)}


def _is_replaced(name: str, newer_series: Collection[str], saves: Units) -> bool:
    """A numbered save is replaced by a later one of its series; any other by any new save."""
    series = series_of(name)
    return series[0] in newer_series if series else bool(saves)


def _keep_deleted_weights(latest: Generation, saves: Units, units: Units) -> None:
    """A note of the step, beside weights that the job has deleted, is no save to replace them."""
    before = {(entry.path, entry.hash) for entry in latest.entries}
    new_bytes = sum(e.size for es in saves.values() for e in es if (e.path, e.hash) not in before)
    for name, entries in latest.units.items():
        kept = {entry.path for entry in units.get(name, ())}
        gone = [entry for entry in entries if entry.path not in kept]
        if not series_of(name) and max((entry.size for entry in gone), default=0) > 4 * new_bytes:
            units[name] = units.get(name, []) + gone
