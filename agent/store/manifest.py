"""A manifest describes a tree of files and says where the bytes of each one are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import msgspec

from agent import codec, layout
from agent.codec import Record
from agent.errors import MissingObjectError
from agent.store.base import Store, load, put_confirmed
from agent.store.hashing import hash_bytes

Kind = Literal["file", "dir", "link"]


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    path: str
    kind: Kind = "file"
    size: int = 0
    mode: int = 0o644
    mtime_ns: int = 0
    link: str = ""
    hash: str = ""  # empty for a file that another tool stored
    chunks: tuple[str, ...] = ()  # the hash of each chunk, when there are several
    key: str = ""  # the object that holds the bytes
    offset: int = 0  # where in that object, if it is a pack
    version: str = ""  # the object's version when it was confirmed

    @property
    def is_packed(self) -> bool:
        return f"/{layout.PACKS}/" in f"/{self.key}"

    @property
    def is_plain(self) -> bool:
        """Whether other tools see the file under its own name."""
        return bool(self.key) and f"/{layout.INTERNAL}/" not in f"/{self.key}"


class Manifest(Record, kw_only=True):
    entries: list[Entry]


def pin(store: Store, entries: Iterable[Entry]) -> str:
    """Store a manifest under its own hash, where nothing replaces it, and return the key."""
    data = codec.encode(Manifest(entries=sorted(entries, key=lambda e: e.path)), ".gz")
    key = layout.manifest(hash_bytes(data))
    put_confirmed(store, key, data)
    return key


def read_entries(store: Store, key: str) -> list[Entry]:
    manifest = load(store, key, Manifest)
    if manifest is None:
        raise MissingObjectError(f"The manifest {key} is not in {store.name}.")
    return manifest.entries
