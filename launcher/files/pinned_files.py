"""Keeps the bytes of a plain file that a run needs, before something replaces the file."""

import contextlib
import secrets

from agent.core import layout
from agent.core.errors import CorruptObjectError, MissingObjectError
from agent.core.store.base import Store
from agent.core.transfer.hashing import chunk_spans, combine, hash_blocks
from agent.core.transfer.manifest import Entry


def set_aside(store: Store, old: Entry) -> bool:
    """Copies a file to the key that an agent falls back on. Returns whether it is there now.

    Another upload may replace the file meanwhile, so the copy gets that key only once it is known
    to be right.
    """
    target = layout.content(old.hash)

    def is_kept() -> bool:
        return bool((kept := store.stat(target)) and kept.size == old.size)

    if is_kept():
        return True
    unchecked = layout.content(f"unchecked-{secrets.token_hex(8)}")
    try:
        with contextlib.suppress(MissingObjectError, CorruptObjectError):
            store.copy(old.key, unchecked)
            source = store.stat(old.key)
            if (source and source.version == old.version) or has_bytes_of(store, unchecked, old):
                store.copy(unchecked, target)
    finally:
        store.delete(unchecked)
    return is_kept()


def has_bytes_of(store: Store, key: str, entry: Entry) -> bool:
    found = store.stat(key)
    if found is None or found.size != entry.size:
        return False
    chunks = [hash_blocks(store.read(key, *span)) for span in chunk_spans(entry.size)]
    return combine(chunks) == entry.hash
