"""Finds out whether another upload may replace the plain files that a run is to get.

An upload copies a pinned file aside before it replaces it, but it cannot know of a pin that is made
while it works. So it first says which keys it may write, and whoever pins then looks for that.
"""

import contextlib
import secrets
import socket
from collections.abc import Collection, Iterable, Mapping

from agent.core import codec, layout
from agent.core.codec import Record
from agent.core.errors import RecordError, StoreError
from agent.core.store.base import Store, load, put_bytes
from agent.core.transfer.hash_cache import HashCache
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.scan import Source

INTENTS = f"{layout.INTERNAL}/intents"


class Intent(Record, kw_only=True):
    contents: dict[str, str]  # by key, the hash of what it may put there, or else `identity_of` it


def identity_of(source: Source) -> str:
    """Stands for a file's content until it has been hashed."""
    return hash_bytes(ascii((socket.gethostname(), source.local, source.signature)).encode())


class Announcement:
    """One upload's intent."""

    def __init__(self, store: Store, cache: HashCache) -> None:
        self._store, self._cache = store, cache
        self.key = f"{INTENTS}/{secrets.token_hex(8)}.json.gz"
        self._said = Intent(contents={})

    def cover(self, sources: Iterable[Source]) -> bool:
        """Adds the plain files among these. If any were new, read the index after this."""
        new = {
            source.entry.key: self._cache.get(source.local, source.signature) or identity_of(source)
            for source in sources
            if source.entry.key and source.entry.key not in self._said.contents
        }
        if new:
            self._said.contents |= new
            put_bytes(self._store, self.key, codec.encode(self._said, self.key))
        return bool(new)

    def withdraw(self) -> None:
        """Call it once the index tells all that was replaced. `rm --unused` clears the rest."""
        if self._said.contents:
            with contextlib.suppress(StoreError):
                self._store.delete(self.key)


def contested(store: Store, wanted: Mapping[str, Collection[str]], own_key: str) -> set[str]:
    """The keys of `wanted` at which another upload may put something that is not wanted there."""
    keys: set[str] = set()
    for item in (item for item in store.children(INTENTS) if item.key != own_key):
        try:
            intent = load(store, item.key, Intent)
        except RecordError:
            return set(wanted)
        theirs = intent.contents if intent else {}
        keys.update(key for key in wanted.keys() & theirs.keys() if theirs[key] not in wanted[key])
    return keys
