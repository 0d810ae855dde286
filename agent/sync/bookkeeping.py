"""Relates the saves that a scan found on the disk to the files that the ledger lists."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from agent.core.results.inventory import Kept
from agent.core.results.saves import Save, Tree, series_of
from agent.core.transfer.manifest import Entry
from agent.sync.ledger import Ledger


def stored_entries(ledger: Ledger, save: Save, failed: Collection[str]) -> list[Entry]:
    """Returns the stored state of each of a save's files, or [] if a needed one is missing.

    `failed` are the paths whose upload failed. The save was judged whole, so a data file that the
    ledger has as torn loses that flag. A torn side file is left out.
    """
    files, entries = ledger.files, []
    needed = save.members if save.data else []
    if any(source.entry.path in failed for source in needed):
        return []
    if any(source.entry.path not in files for source in save.data):
        return []
    for source in save.members:
        path = source.entry.path
        if (kept := files.get(path)) and path not in failed:
            entry = kept.state_of(source.entry)
            if entry is kept.entry and kept.torn:
                if source in save.sides:
                    continue
                ledger.put(replace(kept, torn=False, intact=None))
            entries.append(entry)
    return entries


def enter_roles(
    ledger: Ledger,
    tree: Tree,
    data: Collection[str],
    unrelated: Collection[str],
    outdated: Collection[str],
) -> None:
    """Records in the ledger which save each file is part of, since that can change at any scan.

    It also adds the folders and links, which need no upload.
    """
    for entry in (source.entry for source in tree.sources):
        kept, save = ledger.files.get(entry.path), tree.save_of.get(entry.path, "")
        is_known = kept and _shape(kept.entry) == _shape(entry)
        if entry.kind != "file" and not is_known and save not in outdated:
            ledger.put(kept := Kept(entry))
        is_data = entry.path in data and entry.path not in unrelated
        role = (save if is_data or series_of(save) else "", is_data, False)
        if entry.path in tree.step_notes:
            role = (tree.scope, False, False)
        if kept and (kept.save, kept.is_data, kept.hidden) != role:
            ledger.put(replace(kept, save=role[0], is_data=is_data, hidden=False))


def _shape(entry: Entry) -> tuple[str, str, int]:
    return entry.kind, entry.link, entry.mode
