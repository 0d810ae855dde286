"""Chooses what is restored, leaving out what a resumed job could mistake for something complete.

What is left out stays in the store.
"""

from __future__ import annotations

import posixpath
from pathlib import Path

from agent.core.results import names
from agent.core.results.inventory import Generation, Inventory
from agent.core.results.places import FOUND, inner, parents
from agent.core.results.saves import series_of, target_of
from agent.core.transfer.manifest import Entry
from agent.core.transfer.scan import Source, is_within


def worth_restoring(inventory: Inventory, scope: str, generation: Generation | None) -> list[Entry]:
    entries = inventory.restorable(scope, generation)
    whole = {entry.path for entry in generation.entries} if generation else set()
    entries = _without_begun_saves(entries)
    return _without_partial_folders(entries, inventory, whole) if scope in FOUND else entries


def is_dangling_pointer(entry: Entry, local: Path) -> bool:
    """Whether a restored file points to a save that is not there.

    A pointer such as `latest` can reach the store before the save that it names.
    """
    folder, name = posixpath.split(entry.path)
    if not (target := target_of(Source(str(local), entry, (0, 0, 0, 0)))):
        return entry.kind == "file" and not entry.size and name in ("latest", "checkpoint")
    is_beside = posixpath.dirname(target) == folder
    return is_beside and not local.with_name(posixpath.basename(target)).exists()


def _without_begun_saves(entries: list[Entry]) -> list[Entry]:
    """Leaves out numbered folders that hold nothing but settings: saves that had only begun."""
    files = (e.path for e in entries if e.kind != "dir" and not names.is_setting(e.path))
    filled = {parent for path in files for parent in parents(path)}
    folders = {e.path if e.kind == "dir" else posixpath.dirname(e.path) for e in entries}
    begun = set(filter(series_of, folders)) - filled
    return [e for e in entries if not begun or begun.isdisjoint((e.path, *parents(e.path)))]


def _without_partial_folders(
    entries: list[Entry], inventory: Inventory, whole: set[str]
) -> list[Entry]:
    """Leaves out the found folders that are only partly stored.

    Files at the top of the place go too, unless a save is there, since one may be a marker that
    says that the data set is complete. Logs stay.
    """
    if not inventory.partial:
        return entries
    has_save_at_top = any("/" not in inner(path) for path in whole)

    def is_safe(entry: Entry) -> bool:
        if "/" not in inner(entry.path) and entry.kind != "dir":
            return has_save_at_top or names.is_log(entry.path)
        return not any(is_within(entry.path, folder) for folder in inventory.partial)

    return [entry for entry in entries if entry.path in whole or is_safe(entry)]
