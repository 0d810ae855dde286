"""Uploads a tree, sending only what the store does not hold."""

from __future__ import annotations

import io
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from agent.core import layout
from agent.core.errors import MayflyError, TransferError
from agent.core.store.base import Store, Stored
from agent.core.transfer.hash_cache import HashCache
from agent.core.transfer.hashing import combine, hash_bytes
from agent.core.transfer.journal import Journal, Sent
from agent.core.transfer.local_files import hash_file, read_whole
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from agent.core.transfer.scan import Source
from agent.core.transfer.sender import Sender, located
from agent.core.transfer.workers import Workers

T = TypeVar("T")

SMALL_FILE_BYTES = 1024 * 1024
PACK_BYTES = 4 * 1024 * 1024
MAX_LISTED = 10_000  # RunPod's listings slow down past this
MAX_KEY_BYTES = 900  # S3 takes 1,024, the store's own prefix included


def plain_key(key: str, folder: str = layout.OBJECTS) -> str:
    """Returns the key if S3 can hold it, or else a substitute that the manifest maps back."""
    if len(key.encode()) > MAX_KEY_BYTES or re.search(r"[\x00-\x1f\\]", key):
        return f"{folder}/renamed-{hash_bytes(key.encode())}"
    return key


@dataclass
class Push:
    """One upload.

    A file whose entry has a `key` is stored there. Any other is stored under its hash, and small
    ones are bundled into packs.
    """

    store: Store
    known: Mapping[str, Entry] = field(default_factory=dict)  # by path, from earlier uploads
    progress: Progress = field(default_factory=Progress)
    cache: HashCache = field(default_factory=HashCache)
    journal: Journal = field(default_factory=Journal)
    listed: Mapping[str, Stored] = field(default_factory=dict)  # objects that were just seen
    folder: str | None = None  # where another tool may have put the same files already
    before_replacing: Callable[[Entry], None] | None = None
    content_folder: str = ""  # holds the packs and the objects named by content
    read_back: bool = False
    force: bool = False
    dry_run: bool = False
    entries: dict[str, Entry] = field(default_factory=dict)  # confirmed so far, by path

    def run(self, sources: Sequence[Source]) -> list[Entry]:
        """Returns what is now in the store. Whatever is not is named in `progress.failed`."""
        files = [source for source in sources if source.entry.kind == "file"]
        self.entries.update((s.entry.path, s.entry) for s in sources if s.entry.kind != "file")
        self.progress.total_bytes += sum(source.entry.size for source in files)
        resumed = {**self.known, **self.journal.sent} if self.journal.sent else self.known
        self._earlier = {} if self.force else resumed
        try:
            with Workers(self.progress) as self._workers:
                self._sender = Sender(
                    self.store, self._workers, self.journal, self.progress, self.read_back
                )
                self._found = self._look_up(files)
                self._start(files)
                self._workers.finish()
        finally:
            self.cache.save()
        return [self.entries[s.entry.path] for s in sources if s.entry.path in self.entries]

    def _look_up(self, files: Sequence[Source]) -> dict[str, Stored]:
        """Asks what the store holds now: earlier uploads may have been deleted or replaced."""
        keys = {old.key for s in files if (old := self._earlier.get(s.entry.path)) and old.key}
        unseen = keys - self.listed.keys()
        found = {s.key: s for s in self._workers.files.map(self.store.stat, unseen) if s}
        found.update(self.listed)
        has_unknown_files = any(s.entry.key and s.entry.path not in self._earlier for s in files)
        if has_unknown_files and self.folder is not None and not self.force:
            listing = self.store.glance(self.folder, MAX_LISTED)  # what it lacks is sent again
            found = {**{s.key: s for s in listing}, **found}
        return found

    def _start(self, files: Sequence[Source]) -> None:
        workers, small, unchanged = self._workers, [], []
        for source in sorted(files, key=lambda s: s.entry.size < SMALL_FILE_BYTES):
            entry = source.entry
            if held := self._held(source, self.cache.get(source.local, source.signature)):
                unchanged.append(held)
            elif entry.key or entry.size >= SMALL_FILE_BYTES:
                workers.start(workers.files, [entry.path], self._push_file, source)
            else:
                small.append(source)
        self._skip(unchanged)
        for batch in batched_by_size(small, lambda source: source.entry.size):
            workers.start(workers.packs, [s.entry.path for s in batch], self._push_pack, batch)

    def _held(self, source: Source, digest: str | None) -> Entry | None:
        """The file's entry, if an earlier upload left these very bytes where they are wanted."""
        new = source.entry
        old = self._earlier.get(new.path)
        if old is None or old.hash != digest or new.key not in ("", old.key):
            return None
        found = self._found.get(old.key)
        if found is None or found.version != old.version or found.size < old.offset + old.size:
            return None
        same = old.mode == new.mode and old.mtime_ns == new.mtime_ns
        return old if same else replace(old, mode=new.mode, mtime_ns=new.mtime_ns)

    def _push_file(self, source: Source) -> None:
        entry, key, digest = source.entry, source.entry.key, None
        found = self._found.get(key)
        if not key or (found and found.size == entry.size):
            digest = self.cache.get(source.local, source.signature)
            digest = digest or hash_file(source.local, entry.size, self._workers)
            self.cache.note_read(source.local, source.signature, digest)
            key = key or posixpath.join(self.content_folder, layout.content(digest))
            if held := self._held(source, digest) or self._adopt(source, found, digest):
                self._skip([held])
                return
        if self.dry_run:
            self.progress.moved.append(entry)
            return
        old = self.known.get(entry.path)
        if self.before_replacing and old and entry.key:
            self.before_replacing(old)
        sent = self._sender.send_file(source, key)
        if not entry.key and sent.hash != digest:
            self.store.delete(key)
            raise TransferError("It changed while it was being sent. Try again.")
        self.cache.note_read(source.local, source.signature, sent.hash)
        self._record([sent])

    def _adopt(self, source: Source, found: Stored | None, digest: str) -> Entry | None:
        """Returns an entry for an object of unknown content if it has the file's bytes.

        Reading it back to compare is faster than sending the file.
        """
        old = self._earlier.get(source.entry.path)
        if found is None or (old and old.key == found.key and old.version == found.version):
            return None
        chunks = self._sender.stored_chunks(found.key, found.size)
        if chunks and combine(chunks) == digest:
            return located(source.entry, found.key, found.version, chunks)
        return None

    def _read_changed(self, batch: Sequence[Source]) -> tuple[list[Entry], bytes]:
        members, unchanged, pack = [], [], io.BytesIO()
        for source in batch:
            try:
                data = read_whole(source)
            except (MayflyError, OSError) as error:
                self.progress.failed[source.entry.path] = str(error)
                continue
            digest = hash_bytes(data)
            self.cache.note_read(source.local, source.signature, digest)
            if held := self._held(source, digest):
                unchanged.append(held)
            else:
                members.append(replace(source.entry, hash=digest, offset=pack.tell()))
                pack.write(data)
        self._skip(unchanged)
        return members, pack.getvalue()

    def _push_pack(self, batch: Sequence[Source]) -> None:
        members, data = self._workers.in_turn(self._read_changed, batch)
        if self.dry_run:
            self.progress.moved.extend(members)
        elif members:
            digest = hash_bytes(data)
            key = posixpath.join(self.content_folder, layout.pack(digest))
            version = self._sender.send_pack(key, data, digest)
            for member in members:
                member.key, member.version = key, version
            self._record(members)

    def _skip(self, entries: Sequence[Entry]) -> None:
        self.entries.update((entry.path, entry) for entry in entries)
        self.progress.skip(entries)

    def _record(self, entries: list[Entry]) -> None:
        self.journal.note(Sent(entries))
        self.entries.update((entry.path, entry) for entry in entries)
        self.progress.moved.extend(entries)


def batched_by_size(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch: list[T] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size_of(item)
        if total >= PACK_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
