"""Uploads to a top-level folder of the store, and keeps an index of what is there."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from msgspec.structs import replace

from agent.core import layout
from agent.core.errors import TransferError
from agent.core.store.base import Store, Stored
from agent.core.transfer.hash_cache import HashCache
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from agent.core.transfer.push import PACK_BYTES, Push
from agent.core.transfer.scan import Source, is_within
from launcher.base import local_state
from launcher.files import rivals
from launcher.files.index_copies import Index, IndexCopies
from launcher.files.pinned_files import set_aside

LOOKUPS = 32


@dataclass(frozen=True)
class UploadOptions:
    force: bool = False
    dry_run: bool = False
    pin: bool = False  # a run will need these bytes, so a later upload must not destroy them


class FolderIndex:
    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._folder = store, folder
        self._copies = IndexCopies(store, folder)

    @classmethod
    def of_code(cls, store: Store, project_name: str) -> "FolderIndex":
        return cls(store, f"{layout.INTERNAL}/code/{project_name}")

    @property
    def is_code(self) -> bool:
        """Whether this indexes a project's code, whose paths are not keys in the store."""
        return is_within(self._folder, layout.INTERNAL)

    def read(self) -> Index:
        return self._copies.read()

    def remove(self, drops: Callable[[Entry], bool]) -> None:
        index = self.read()
        if any(map(drops, index.added.values())):
            self._copies.change(index, drops=drops)

    def upload(
        self, sources: Sequence[Source], progress: Progress, options: UploadOptions, origin: object
    ) -> list[Entry]:
        """Sends what has changed. `origin` names the local tree, and selects its hash cache."""
        cache = local_state.hash_cache(self._folder, origin)
        intent = rivals.Announcement(self._store, cache)
        with ThreadPoolExecutor() as pool:
            listing = pool.submit(self._list_packs, sources)
            index = self._read_for(sources, None if options.dry_run else intent)
        known = {entry.path: entry for entry in index.entries}
        pinned: dict[str, list[Entry]] = {}
        for entry in index.added.values():
            if entry.is_plain and entry.hash in index.pinned:
                pinned.setdefault(entry.path, []).append(entry)

        def keep_if_pinned(old: Entry) -> None:
            for state in pinned.get(old.path, ()):
                set_aside(self._store, state)

        if not options.dry_run:
            self._make_way(sources, known, keep_if_pinned)
        journal = local_state.journal(self._store.name, self._folder, origin)
        push = Push(
            self._store,
            known,
            progress,
            cache,
            journal,
            listed=listing.result(),
            folder=_common_folder(source.entry.key for source in sources if source.entry.key),
            before_replacing=keep_if_pinned,
            force=options.force,
            dry_run=options.dry_run,
        )
        entries = push.run(sources)
        if options.dry_run:
            return entries
        plain = [entry for entry in entries if options.pin and entry.is_plain]
        self._add(index, [entry for entry in entries if known.get(entry.path) != entry], plain)
        if not journal.uploads:
            journal.discard()
        if plain:
            by_path = {source.entry.path: source for source in sources}
            wanted = {e.key: (e.hash, rivals.identity_of(by_path[e.path])) for e in plain}
            at_risk = [by_path[e.path] for e in self._at_risk(index, plain, wanted, intent.key)]
            safe = self._send_by_content(at_risk, progress, cache)
            entries = [safe.get(entry.path, entry) for entry in entries]
        if not progress.failed:
            intent.withdraw()
        return entries

    def pin(self, entries: Sequence[Entry]) -> None:
        """Note that a run needs these files, which are in the store already."""
        if not (plain := [entry for entry in entries if entry.is_plain and entry.hash]):
            return
        self._add(index := self.read(), [], plain)
        current = {(entry.path, entry.hash) for entry in index.added.values()}
        outdated = [entry for entry in plain if (entry.path, entry.hash) not in current]
        wanted = {entry.key: (entry.hash,) for entry in plain}
        for entry in (*outdated, *self._at_risk(index, plain, wanted)):
            if not set_aside(self._store, entry):
                raise TransferError(
                    f"{entry.path} was replaced in the store during this launch. Launch again."
                )

    def _read_for(self, sources: Sequence[Source], intent: rivals.Announcement | None) -> Index:
        """Reads the index, once every key that the upload may write has been announced."""
        if intent:
            intent.cover(sources)
        while True:
            index = self.read()
            # Packing a file would leave its old plain state there for other tools to read.
            keys = {entry.path: entry.key for entry in index.added.values() if entry.is_plain}
            for entry in (source.entry for source in sources if source.entry.kind == "file"):
                entry.key = keys.get(entry.path, entry.key)
            if not (intent and intent.cover(sources)):
                return index

    def _at_risk(
        self,
        seen: Index,
        plain: Sequence[Entry],
        wanted: Mapping[str, Collection[str]],
        own_intent: str = "",
    ) -> list[Entry]:
        """Those of these newly pinned files that an upload which missed the pin may replace.

        Its intent is looked for first, since it withdraws that only after it has written the index.
        """
        keys = rivals.contested(self._store, wanted, own_intent)
        if self.read().writes - seen.writes - self._copies.own_writes:
            with ThreadPoolExecutor(LOOKUPS) as pool:
                stats = pool.map(self._store.stat, (entry.key for entry in plain))
                for entry, found in zip(plain, stats, strict=True):
                    if not (found and found.still_is(entry.size, entry.version)):
                        keys.add(entry.key)
        return [entry for entry in plain if entry.key in keys]

    def _send_by_content(
        self, sources: Sequence[Source], progress: Progress, cache: HashCache
    ) -> dict[str, Entry]:
        """Sends files again, to keys that only the same bytes can have."""
        if not sources:
            return {}
        keyless = [source._replace(entry=replace(source.entry, key="")) for source in sources]
        entries = Push(self._store, progress=progress, cache=cache).run(keyless)
        return {entry.path: entry for entry in entries}

    def _make_way(
        self,
        sources: Sequence[Source],
        known: dict[str, Entry],
        before_deleting: Callable[[Entry], None],
    ) -> None:
        """Deletes a file that is now a folder, and the reverse. A volume cannot hold both."""
        changed = [
            s.entry.path for s in sources if known.get(s.entry.path, s.entry).kind != s.entry.kind
        ]
        in_the_way = [e for top in changed for e in known.values() if is_within(e.path, top)]
        for old in sorted(in_the_way, key=lambda entry: entry.path, reverse=True):
            before_deleting(old)
            if old.is_plain or old.kind == "dir":
                self._store.delete(old.key or f"{old.path}/")

    def _list_packs(self, sources: Sequence[Source]) -> dict[str, Stored]:
        """Lists one page of packs, which saves `Push` a request for each pack that is on it."""
        if sum(source.entry.size for source in sources if not source.entry.key) > 2 * PACK_BYTES:
            return {pack.key: pack for pack in self._store.glance(layout.PACKS, 1000)}
        return {}

    def _add(self, seen: Index, new: Sequence[Entry], pinned: Sequence[Entry]) -> None:
        pins = {entry.hash for entry in pinned}
        if new or not pins <= seen.pinned or not seen.is_durable:
            folders = {entry.path for entry in seen.added.values() if entry.kind == "dir"}
            replaced = [e.path for e in new if e.kind != "dir" and e.path in folders]
            self._copies.change(
                seen, new, lambda old: any(is_within(old.path, top) for top in replaced), pins
            )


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
