"""A manifest describes a tree of files and says where the bytes of each one are."""

from __future__ import annotations

import itertools
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import msgspec

from agent.core import codec, layout
from agent.core.codec import Record
from agent.core.errors import MissingObjectError
from agent.core.store.base import Store, load, put_confirmed
from agent.core.transfer.hashing import chunk_spans, hash_bytes

Kind = Literal["file", "dir", "link"]
ENCODED_AT_ONCE = 5000


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    """One file, folder or link of a tree."""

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
    pieces: tuple[Entry, ...] = ()  # for a file that was appended to: its objects, in order
    writer: str = ""  # in a cluster, the run and node whose job wrote it

    def __post_init__(self) -> None:
        if self.offset:  # the thousands of files in one pack then share these two in memory
            self.key, self.version = sys.intern(self.key), sys.intern(self.version)

    @property
    def keys(self) -> list[str]:
        return [part.key for part in self.pieces or (self,) if part.key]

    @property
    def is_packed(self) -> bool:
        return f"/{layout.PACKS}/" in f"/{self.key}"

    @property
    def is_plain(self) -> bool:
        """Whether other tools see the file under its own name."""
        is_one_object = bool(self.key) and not self.pieces
        return is_one_object and f"/{layout.INTERNAL}/" not in f"/{self.key}"


class Chunk(NamedTuple):
    key: str
    in_object: int
    in_file: int
    length: int
    hash: str


def chunks_of(entry: Entry) -> Iterator[Chunk]:
    """Yields where each chunk of a file is, and its hash. The file must not be in a pack."""
    start = 0
    for part in entry.pieces or (entry,):
        spans = chunk_spans(part.size)
        for (offset, length), digest in zip(spans, part.chunks or (part.hash,) * len(spans)):
            yield Chunk(part.key, offset, start + offset, length, digest)
        start += part.size


class Manifest(Record, kw_only=True):
    entries: list[Entry]


def compressed(manifest: Manifest, entries: Iterable[Entry]) -> bytes:
    """Like `codec.encode` of the manifest with these entries, which are never all in memory."""
    head, _, tail = msgspec.json.encode(manifest).partition(b"[]")
    packer, rest = zlib.compressobj(codec.GZIP_LEVEL, wbits=codec.GZIP_WBITS), iter(entries)
    pieces, comma = [packer.compress(head + b"[")], b""
    while some := list(itertools.islice(rest, ENCODED_AT_ONCE)):
        pieces.append(packer.compress(comma + msgspec.json.encode(some)[1:-1]))
        comma = b","
    return b"".join([*pieces, packer.compress(b"]" + tail), packer.flush()])


def pin(store: Store, entries: Iterable[Entry]) -> str:
    """Store a manifest under its own hash, where nothing replaces it, and return the key."""
    return pin_sorted(store, sorted(entries, key=by_path))


def pin_sorted(store: Store, entries: Iterable[Entry]) -> str:
    data = compressed(Manifest(entries=[]), entries)
    key = layout.manifest(hash_bytes(data))
    put_confirmed(store, key, data)
    return key


def by_path(entry: Entry) -> str:
    return entry.path


def read_entries(store: Store, key: str) -> list[Entry]:
    manifest = load(store, key, Manifest)
    if manifest is None:
        raise MissingObjectError(f"The manifest {key} is not in {store.name}.")
    return manifest.entries
