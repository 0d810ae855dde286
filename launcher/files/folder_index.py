"""Uploads to a top-level folder of the store, and keeps an index of what is there."""

import contextlib
import itertools
import posixpath
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from agent.core import layout
from agent.core.errors import MissingObjectError, StoreError
from agent.core.store.base import Store, Stored, load, save
from agent.core.transfer.manifest import Entry, Manifest
from agent.core.transfer.progress import Progress
from agent.core.transfer.push import PACK_BYTES, Push
from agent.core.transfer.scan import Source, is_within
from launcher.base import local_state


class Index(Manifest, kw_only=True):
    """What was uploaded to a folder. Each path is a whole key, even that of a packed file."""

    pinned: set[str] = set()  # hashes of the plain files that some run's spec names


@dataclass(frozen=True)
class UploadOptions:
    force: bool = False
    dry_run: bool = False
    pin: bool = False  # a run will need these bytes, so a later upload must not destroy them


class FolderIndex:
    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._folder = store, folder
        self._key = layout.index(folder)

    @classmethod
    def of_code(cls, store: Store, project_name: str) -> "FolderIndex":
        return cls(store, f"{layout.INTERNAL}/code/{project_name}")

    @property
    def is_code(self) -> bool:
        """Whether this indexes a project's code, whose paths are not keys in the store."""
        return is_within(self._folder, layout.INTERNAL)

    def read(self) -> Index:
        return load(self._store, self._key, Index) or Index(entries=[])

    def write(self, index: Index) -> None:
        save(self._store, self._key, index)

    def upload(
        self, sources: Sequence[Source], progress: Progress, options: UploadOptions, origin: object
    ) -> list[Entry]:
        """Sends what has changed. `origin` names the local tree, and selects its hash cache."""
        with ThreadPoolExecutor() as pool:
            reading, listing = pool.submit(self.read), pool.submit(self._list_packs, sources)
            cache = local_state.hash_cache(self._folder, origin)
        index = reading.result()
        known = {entry.path: entry for entry in index.entries}
        for source in sources:
            # Packing it would leave the old plain file there for other tools to read.
            if (
                (old := known.get(source.entry.path))
                and old.is_plain
                and source.entry.kind == "file"
            ):
                source.entry.key = old.key
        if not options.dry_run:
            self._make_way(sources, known, index.pinned)
        journal = local_state.journal(self._store.name, self._folder, origin)
        push = Push(
            self._store,
            known,
            progress,
            cache,
            journal,
            listed=listing.result(),
            folder=_common_folder(source.entry.key for source in sources if source.entry.key),
            before_replacing=lambda old: self._set_aside(old) if old.hash in index.pinned else None,
            force=options.force,
            dry_run=options.dry_run,
        )
        entries = push.run(sources)
        if options.dry_run:
            return entries
        pinned = {entry.hash for entry in entries if options.pin and entry.is_plain}
        if not pinned <= index.pinned or any(known.get(e.path) != e for e in entries):
            self._add(entries, pinned)
        if not journal.uploads:
            journal.discard()
        return entries

    def pin(self, entries: Sequence[Entry]) -> None:
        """Note that a run needs these files, which are in the store already."""
        hashes = {entry.hash for entry in entries if entry.is_plain and entry.hash}
        if not hashes <= self.read().pinned:
            self._add([], hashes)

    def _make_way(
        self, sources: Sequence[Source], known: dict[str, Entry], pinned: set[str]
    ) -> None:
        """Deletes a file that is now a folder, and the reverse. A volume cannot hold both."""
        changed = [
            s.entry.path for s in sources if known.get(s.entry.path, s.entry).kind != s.entry.kind
        ]
        in_the_way = [e for top in changed for e in known.values() if is_within(e.path, top)]
        for old in sorted(in_the_way, key=lambda entry: entry.path, reverse=True):
            if old.hash in pinned:
                self._set_aside(old)
            if old.is_plain or old.kind == "dir":
                self._store.delete(old.key or f"{old.path}/")

    def _list_packs(self, sources: Sequence[Source]) -> dict[str, Stored]:
        """Lists one page of packs, which saves `Push` a request for each pack that is on it."""
        if sum(source.entry.size for source in sources if not source.entry.key) > 2 * PACK_BYTES:
            with contextlib.suppress(StoreError):
                page = itertools.islice(self._store.walk(layout.PACKS), 1000)
                return {pack.key: pack for pack in page}
        return {}

    def _add(self, entries: Sequence[Entry], pinned: set[str]) -> None:
        index = self.read()  # again, to keep what another machine has added meanwhile
        merged = {entry.path: entry for entry in index.entries}
        for entry in entries:
            if entry.kind != "dir" and (old := merged.get(entry.path)) and old.kind == "dir":
                merged = {path: e for path, e in merged.items() if not is_within(path, old.path)}
            merged[entry.path] = entry
        hashes = {entry.hash for entry in merged.values()}
        self.write(Index(entries=list(merged.values()), pinned=(index.pinned | pinned) & hashes))

    def _set_aside(self, old: Entry) -> None:
        """Copies a file that a run still needs to the key that its agent falls back on."""
        kept = self._store.stat(layout.content(old.hash))
        if kept is None or kept.size != old.size:
            with contextlib.suppress(MissingObjectError):
                self._store.copy(old.key, layout.content(old.hash))


def folder_of(entry: Entry) -> str:
    """The folder whose index holds an entry.

    Files at the top of the store share that of "".
    """
    folder, slash, _ = entry.path.partition("/")
    return folder if slash or entry.kind == "dir" else ""


def upload_by_folder(
    store: Store,
    sources: Sequence[Source],
    progress: Progress,
    options: UploadOptions,
    origin: object,
) -> list[Entry]:
    """Uploads each source through the index of its top-level folder."""
    by_folder: dict[str, list[Source]] = {}
    for source in sources:
        by_folder.setdefault(folder_of(source.entry), []).append(source)
    return [
        entry
        for folder, members in by_folder.items()
        for entry in FolderIndex(store, folder).upload(members, progress, options, origin)
    ]


def _common_folder(keys: Iterable[str]) -> str | None:
    folders = {key.rpartition("/")[0] for key in keys}
    return (posixpath.commonpath(folders) if folders else None) or None
