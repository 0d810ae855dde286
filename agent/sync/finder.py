"""Scans every place, and sorts what it finds into saves, other files and what is left out."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from agent.core.clock import Clock
from agent.core.results import names
from agent.core.results.formats import first_bytes, is_torch_file
from agent.core.results.places import DECLARED, FOUND, Place, is_found, parents, scope_of
from agent.core.results.saves import Clues, Tree, split
from agent.core.transfer.scan import Source, is_within
from agent.sync.baseline import Baseline
from agent.sync.copies import SIDECARS, is_database
from agent.sync.size_limit import FileGroup, groups_to_leave
from agent.sync.walking import Rules, Walk, take_baseline

# A folder with this many files and none to keep is a data set, and is scanned less often.
DEFER_FROM_FILES = 2000
DEFER_S_PER_FILE = 0.005
MAX_DEFER_S = 300.0
OLDER_THAN_THE_JOB_NS = 3600 * 10**9
SQLITE_PAGE_BYTES = 512  # the smallest page size; a database is a whole number of pages


@dataclass
class Scan:
    """What the places held at one moment."""

    trees: dict[str, Tree] = field(default_factory=dict)  # by scope
    sources: dict[str, Source] = field(default_factory=dict)  # by path
    data: set[str] = field(default_factory=set)  # the paths of weights and of saved databases
    databases: set[str] = field(default_factory=set)
    # What is past the limits on found files.
    left_out: list[FileGroup] = field(default_factory=list)
    walk: Walk = field(default_factory=lambda: Walk(Rules()))


class Finder:
    def __init__(
        self,
        places: Sequence[Place],
        rules: Rules,
        max_found_bytes: int,
        baseline_file: Path,
        clock: Clock,
        is_distributed: bool = False,
    ) -> None:
        self.places, self.max_found_bytes = places, max_found_bytes
        self._rules, self._baseline_file, self._clock = rules, baseline_file, clock
        self._is_distributed = is_distributed
        self._baseline = Baseline.read(baseline_file)
        self.known_weights: set[str] = set()  # paths that the job has rewritten or resumed from
        self.no_databases: set[str] = set()  # paths that look like SQLite, but that it cannot read
        self._heads: dict[str, tuple[int, str]] = {}  # by path: its inode, and its kind
        # By folder: the time until which it is not scanned.
        self._deferred: dict[str, float] = {}
        self._last = Scan()
        self._last_seen: list[object] = []

    def begin(self, restored: Sequence[str]) -> None:
        """Takes the baseline. From now on, any change in a found place is the command's work."""
        found = [place for place in self.places if place.scope in FOUND]
        self._baseline = take_baseline(found, self._rules, int(self._clock.time() * 1e9), restored)
        self._baseline.write(self._baseline_file)
        self._last, self._last_seen = Scan(), []

    def forget_baseline(self) -> None:
        self._baseline = None
        self._baseline_file.unlink(missing_ok=True)

    @property
    def began_at_ns(self) -> int | None:
        return self._baseline.taken_at_ns if self._baseline else None

    def scan(self, everywhere: bool = False) -> Scan:
        """Before there is a baseline, it scans only the declared places."""
        moment = self._clock.monotonic()
        self._deferred = {p: t for p, t in self._deferred.items() if t > moment and not everywhere}
        walk = Walk(self._rules, self._baseline, self._deferred)
        places = [p for p in self.places if p.scope in DECLARED or self._baseline]
        for place in places:
            walk.enter(place)
        seen: list[object] = [(source.entry.path, source.signature) for source in walk.sources]
        seen += [len(places), len(self.known_weights), len(self.no_databases), *self._deferred]
        if seen != self._last_seen:
            self._last, self._last_seen = self._classify({p.scope for p in places}, walk), seen
        self._last.walk = walk
        self._defer_large_folders(walk, moment)
        return self._last

    def _classify(self, scopes: set[str], walk: Walk) -> Scan:
        scan = Scan(sources={source.entry.path: source for source in walk.sources})
        files = [source for source in walk.sources if source.entry.kind == "file"]
        kinds = {source.entry.path: self._kind_of(source) for source in files}
        scan.databases = {p for p, kind in kinds.items() if kind == "sqlite"} - self.no_databases
        for path in scan.databases:
            scan.sources[path] = _with_sidecars(scan.sources, path)
        clues = Clues(
            weights=self.known_weights | {p for p, kind in kinds.items() if kind == "torch"},
            databases=scan.databases,
            downloads={s.entry.path for s in files if self._was_downloaded(s)},
            is_distributed=self._is_distributed,
        )
        for scope in (scope for scope in (*DECLARED, *FOUND) if scope in scopes):
            sources = [s for path, s in scan.sources.items() if scope_of(path) == scope]
            scan.trees[scope] = split(scope, sources, clues)
        scan.data = {s.entry.path for t in scan.trees.values() for v in t.saves for s in v.data}

        found = [tree for tree in scan.trees.values() if tree.scope in FOUND]
        saved = {s.entry.path for t in found for v in (*t.saves, t.notes) for s in v.members}
        loose = [
            source
            for tree in found
            for source in tree.sources
            if source.entry.kind != "dir" and source.entry.path not in saved
        ]
        scan.left_out = groups_to_leave(loose, saved, self.max_found_bytes, walk.unlisted)
        if scan.left_out:
            gone = {path for group in scan.left_out for path in group.paths}
            folders = {group.name[:-1] for group in scan.left_out if group.name.endswith("/")}
            for path in list(scan.sources):
                if path in gone or not folders.isdisjoint((path, *parents(path))):
                    del scan.sources[path]
            for tree in found:
                tree.sources = [s for s in tree.sources if s.entry.path in scan.sources]
        scan.left_out += [
            group
            for group in self._last.left_out
            if any(is_within(group.name, folder) for folder in self._deferred)
        ]
        return scan

    def _defer_large_folders(self, walk: Walk, moment: float) -> None:
        sizes = {top: n for top, n in walk.visited.items() if n >= DEFER_FROM_FILES}
        sizes |= {p.name[:-1]: p.files for p in self._last.left_out if p.files >= DEFER_FROM_FILES}
        if sizes:
            busy = {above for path in self._last.sources for above in (path, *parents(path))}
            for folder in sizes.keys() - busy - self._deferred.keys():
                self._deferred[folder] = moment + min(sizes[folder] * DEFER_S_PER_FILE, MAX_DEFER_S)

    def _kind_of(self, source: Source) -> str:
        """Returns "sqlite", "torch" or "". Such files can have any name, so their bytes decide."""
        path, size, inode = source.entry.path, source.entry.size, source.signature[3]
        may_be_database = size % SQLITE_PAGE_BYTES == 0
        may_be_torch = not (names.has_data_format(path) or names.is_log(path))
        if (
            size < SQLITE_PAGE_BYTES
            or names.is_media(path)
            or not (may_be_database or may_be_torch)
        ):
            return ""
        if self._heads.get(path, (None,))[0] != inode:
            head, kind = first_bytes(source.local), ""
            if is_database(head):
                kind = "sqlite"
            elif may_be_torch and is_torch_file(head):
                kind = "" if names.is_in_data_set(path) or names.is_download(path) else "torch"
            self._heads[path] = inode, kind
        return self._heads[path][1]

    def _was_downloaded(self, source: Source) -> bool:
        """Whether these weights were downloaded, as far as that can be told.

        An archive or a server gives a file an mtime from before the job. Hugging Face's hub leaves
        a metadata file.
        """
        path = source.entry.path
        if not (self._baseline and is_found(path) and names.is_weights(path)):
            return False
        if source.entry.mtime_ns < self._baseline.taken_at_ns - OLDER_THAN_THE_JOB_NS:
            return not re.search("ckpt|checkpoint|last|epoch|step", path.lower())
        for folder in list(parents(source.local))[: path.count("/")]:
            with contextlib.suppress(OSError):
                note = f"{folder}/.cache/huggingface/download{source.local[len(folder) :]}.metadata"
                return os.stat(note).st_mtime_ns >= source.entry.mtime_ns
        return False


def _with_sidecars(sources: dict[str, Source], path: str) -> Source:
    """Merges a database and its journals into one source, which changes when any of them does."""
    database = sources[path]
    journal, log, _ = (sources.pop(path + ending, None) for ending in SIDECARS)
    parts = [database, *filter(None, (journal, log))]
    size, mtime_ns, ctime_ns, inode = zip(*(part.signature for part in parts))
    return database._replace(
        entry=replace(database.entry, mtime_ns=max(mtime_ns)),
        signature=(sum(size), max(mtime_ns), max(ctime_ns), inode[0]),
    )
