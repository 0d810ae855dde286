"""Stores a folder's index so that launchers which change it at once lose nothing of each other's.

A change is saved as a whole new copy under a key of its own, and then the copies that went into it
are deleted. A reader merges the copies that it finds. Each entry names the write that added it, and
each copy lists the writes that it has seen. So a copy that has seen an entry's write and lacks the
entry has removed it, while one that has not seen the write says nothing about it.

Older launchers know one key for each index. It gets the same bytes, and is merged like any copy.
"""

import contextlib
import posixpath
import secrets
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from operator import itemgetter
from urllib.parse import quote, unquote

from agent.core import codec, layout
from agent.core.errors import RecordError, StoreError
from agent.core.store.base import Store, put_bytes, put_confirmed
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.manifest import Entry, Manifest, compressed

COPIES = f"{layout.INTERNAL}/index-copies"
READ_ATTEMPTS, WRITE_ROUNDS = 20, 3


class IndexRecord(Manifest, kw_only=True):
    """An older launcher writes neither `writes` nor `origins`, and drops them."""

    pinned: set[str] = set()
    writes: list[str] = []
    origins: list[int] = []  # for each entry, the place in `writes` of the one that added it


@dataclass
class Index:
    """What was uploaded to a folder. Each path is a whole key, even that of a packed file."""

    # By the write that added it and its path. Uploads at once can leave several for one path.
    added: dict[tuple[str, str], Entry] = field(default_factory=dict)
    writes: set[str] = field(default_factory=set)
    pinned: set[str] = field(default_factory=set)  # hashes of plain files that some spec names
    copies: Sequence[str] = ()  # the keys that it was read from
    mirror_hash: str = ""  # of what the older launchers' key held then
    is_durable: bool = True  # False if some of it is only at the key that anyone may overwrite
    is_mirrored: bool = True  # whether older launchers see all of it

    @property
    def entries(self) -> list[Entry]:
        """One for each path."""
        return list({at[1]: self.added[at] for at in self.in_order()}.values())

    def in_order(self) -> list[tuple[str, str]]:
        return sorted(self.added, key=itemgetter(0))

    def changed(
        self, write: str, new: Iterable[Entry], drops: Callable[[Entry], bool], pins: Iterable[str]
    ) -> "Index":
        added = {(write, entry.path): entry for entry in new}
        kept = {
            at: entry
            for at, entry in self.added.items()
            if (write, entry.path) not in added and not drops(entry)
        }
        kept.update(added)
        return Index(kept, self.writes | {write}, self.pinned.union(pins))

    def merged(self, other: "Index") -> "Index":
        if not (self.writes and other.writes):  # this spares a copy of what may be vast
            one = self if self.writes else other
            return Index(one.added, one.writes, self.pinned | other.pinned)
        added = {
            at: entry
            for one, another in ((self, other), (other, self))
            for at, entry in one.added.items()
            if at[0] not in another.writes or at in another.added
        }
        return Index(added, self.writes | other.writes, self.pinned | other.pinned)


class IndexCopies:
    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._mirror = store, layout.index(folder)
        self._folder = f"{COPIES}/of-{quote(folder, safe='')}"
        self.own_writes: set[str] = set()

    def read(self) -> Index:
        """A listing that overlaps a write can miss both copies, so it must come out twice."""
        keys = self._list()
        for _ in range(READ_ATTEMPTS):
            mirrored = self._store.get(self._mirror)
            if not (keys or mirrored):  # every write begins with that key, and none deletes it
                return Index()
            found = {
                key: mirrored
                if mirrored and key == self._key_of(mirrored)
                else self._store.get(key)
                for key in keys
            }
            keys = self._list()
            if keys == list(found) and all(data is not None for data in found.values()):
                return self._merge({key: data or b"" for key, data in found.items()}, mirrored)
        raise StoreError(f"{self._folder} in {self._store.name} keeps changing. Try again.")

    def change(
        self,
        seen: Index,
        new: Iterable[Entry] = (),
        drops: Callable[[Entry], bool] = lambda entry: False,
        pins: Iterable[str] = (),
    ) -> None:
        """Replaces and drops only entries of `seen`, and none that were added since."""
        index = seen.changed(self._new_write(seen), new, drops, pins)
        is_current = _hash_of(self._store.get(self._mirror)) == seen.mirror_hash
        stored = seen if is_current else self.read()
        for _ in range(WRITE_ROUNDS):
            key = self._write(index.merged(stored), stored.copies)
            if self._list() == [key] or (stored := self.read()).is_mirrored:
                return
            index = stored.changed(self._new_write(stored), (), lambda entry: False, ())

    def _new_write(self, seen: Index) -> str:
        """Later writes sort last."""
        write = f"{len(seen.writes):08d}-{secrets.token_hex(6)}"
        self.own_writes.add(write)
        return write

    def _write(self, index: Index, outdated: Sequence[str]) -> str:
        places = {write: place for place, write in enumerate(sorted(index.writes))}
        added = index.in_order()
        record = IndexRecord(
            entries=[],
            pinned=index.pinned.intersection(entry.hash for entry in index.added.values()),
            writes=list(places),
            origins=[places[write] for write, _ in added],
        )
        data = compressed(record, (index.added[at] for at in added))
        put_bytes(self._store, self._mirror, data)  # first, as the indexes are found by these keys
        put_confirmed(self._store, key := self._key_of(data), data)
        for old in outdated:
            with contextlib.suppress(StoreError):  # the next write merges it again
                self._store.delete(old)
        return key

    def _merge(self, copies: dict[str, bytes], mirrored: bytes | None) -> Index:
        index = Index()
        for key, data in copies.items():
            index = index.merged(_as_index(codec.decode(data, IndexRecord, key), key))
        durable = index.writes
        if mirrored and self._key_of(mirrored) in copies and len(copies) == 1:
            shown = durable
        elif mirrored is None:
            shown = set()
        elif (record := codec.decode(mirrored, IndexRecord, self._mirror)).writes:
            index, shown = index.merged(_as_index(record, self._mirror)), set(record.writes)
        else:
            index, shown = self._with_older_launchers(index, record, mirrored), set()
        index.copies, index.mirror_hash = list(copies), _hash_of(mirrored)
        index.is_durable, index.is_mirrored = durable == index.writes, shown == index.writes
        return index

    def _with_older_launchers(self, index: Index, record: IndexRecord, data: bytes) -> Index:
        """Takes its entries as one write. One that it lacks was removed if its object is gone."""
        found = self._store.stat(self._mirror)
        write = f"older-{hash_bytes(data + repr(found and found.mtime).encode())}"
        if write in index.writes:
            return index
        paths = {entry.path for entry in record.entries}
        keys = list({e.key for e in index.added.values() if e.key and e.path not in paths})
        with ThreadPoolExecutor() as pool:
            stats = zip(keys, pool.map(self._store.stat, keys), strict=True)
            gone = {key for key, stored in stats if not stored}
        return index.changed(write, record.entries, lambda e: e.key in gone, record.pinned)

    def _list(self) -> list[str]:
        listed = self._store.children(self._folder)
        return sorted(item.key for item in listed if item.key.endswith(".json.gz"))

    def _key_of(self, data: bytes) -> str:
        return f"{self._folder}/{hash_bytes(data)}.json.gz"


def indexed_folders(store: Store) -> list[str]:
    mirrored = {layout.indexed_folder(item.key) for item in store.children(layout.INDEXES)}
    names = (posixpath.basename(item.key.rstrip("/")) for item in store.children(COPIES))
    return sorted(mirrored | {unquote(name.removeprefix("of-")) for name in names})


def _hash_of(data: bytes | None) -> str:
    return hash_bytes(data) if data else ""


def _as_index(record: IndexRecord, key: str) -> Index:
    try:
        origins = zip(record.origins, record.entries, strict=True)
        added = {(record.writes[place], entry.path): entry for place, entry in origins}
    except (IndexError, ValueError):
        raise RecordError(f"{key} is damaged: its entries and writes do not match.") from None
    return Index(added, set(record.writes), record.pinned)
