"""Walks the places on the disk, and picks out the files that are the job's results."""

from __future__ import annotations

import contextlib
import os
import stat
import zlib
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from agent.core.results.names import is_weights
from agent.core.results.places import DECLARED, Place, is_private_name, parents
from agent.core.store.directory import STAGING
from agent.core.transfer.pull import PARTIAL_PREFIX
from agent.core.transfer.scan import Source, describe, is_within, scan
from agent.sync.baseline import Baseline

MAX_DEPTH = 200
# A top-level folder with this many files is past every limit, so of its further files only weights
# are listed.
MAX_LISTED = 50_000

_IGNORED_NAMES = ("__pycache__", ".mayfly")
_IGNORED_FOLDER_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", STAGING)


@dataclass
class Rules:
    is_excluded: Callable[[str], bool] = lambda path: False  # a folder's path ends with /
    forbidden: Collection[str] = ()  # the store and the agent's own folders
    # A link in a declared place is followed to a folder only if that is inside these.
    own_roots: Collection[str] = ()
    # The pod's copy of the project, to which an isolated run's files may be hard links.
    shared_copy: str = ""


@dataclass
class Walk:
    """One pass over the places. Without a baseline, every file counts as new."""

    rules: Rules
    baseline: Baseline | None = None
    deferred: Collection[str] = ()  # folders that are not entered this time
    sources: list[Source] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # by path: the reason
    special: list[str] = field(default_factory=list)  # pipes, sockets and devices
    private: list[str] = field(default_factory=list)  # new or changed files with a private name
    # Links to folders outside their place, which are not followed.
    links_out: dict[str, str] = field(default_factory=dict)
    visited: Counter[str] = field(default_factory=Counter)  # entries seen, by top-level folder
    # Files that were skipped for being past MAX_LISTED, by top-level folder.
    unlisted: Counter[str] = field(default_factory=Counter)
    _listed: Counter[str] = field(default_factory=Counter)

    def enter(self, place: Place) -> None:
        root, is_declared = os.path.realpath(place.root), place.scope in DECLARED
        if os.path.isfile(root):
            if not (self.baseline and self.baseline.has(place.name, os.stat(root))):
                self.sources.append(describe(root, place.name, os.stat(root)))
            return
        if not os.path.isdir(root) or not self._may_enter(place.name, root):
            return
        old_folders = set()

        def skip(path: str, item: os.DirEntry[str]) -> bool:
            try:
                info = item.stat(follow_symlinks=False)
            except OSError as error:
                if not isinstance(error, FileNotFoundError):
                    self.unreadable[path] = f"It cannot be read: {error.strerror}."
                return True
            is_folder = stat.S_ISDIR(info.st_mode)
            if not is_declared:
                is_old = self.baseline is not None and self.baseline.has(path, info)
                if self._is_ignored(place, path, item, is_folder, is_old):
                    return True
                if is_old:
                    old_folders.add(path)
            if not (is_folder or stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)):
                self.special.append(path)
            return is_folder and not self._may_enter(path, item.path)

        def follow(target: str) -> bool:
            """Whether to store a link's target, since a link out of the place would dangle.

            A folder out there may be a data set, so only the job's own folders are followed.
            """
            is_private = any(map(is_private_name, target.split("/")))
            if target.startswith(("/proc/", "/sys/")) or is_private:
                return False
            if os.path.isfile(target):
                return os.access(target, os.R_OK)
            return is_declared and any(is_within(target, own) for own in self.rules.own_roots)

        with contextlib.suppress(FileNotFoundError, NotADirectoryError):  # just deleted
            for source in scan(root, f"{place.name}/", skip=skip, follow=follow):
                entry = source.entry
                if entry.link:
                    source = source._replace(signature=(0, 0, 0, zlib.crc32(entry.link.encode())))
                    target = os.path.realpath(source.local)
                    if os.path.isdir(target) and not is_within(target, root):
                        self.links_out[entry.path] = target
                if entry.path not in old_folders:
                    self.sources.append(source)

    def _is_ignored(
        self, place: Place, path: str, item: os.DirEntry[str], is_folder: bool, is_old: bool
    ) -> bool:
        relative = path[len(place.name) + 1 :]
        top = f"{place.name}/{relative.partition('/')[0]}"
        self.visited[top] += 1
        if is_old and not is_folder:
            return True
        name = item.name
        if name in _IGNORED_NAMES or name.endswith(".pyc") or name.startswith(PARTIAL_PREFIX):
            return True
        as_matched = f"{relative}/" if is_folder else relative
        if self.rules.is_excluded(as_matched):
            return True
        if is_private_name(name):
            if not (is_folder or self._is_shared(relative, item)):
                self.private.append(path)
            return True
        if is_folder:
            is_off_limits = path in self.deferred or item.path in self.rules.forbidden
            return is_off_limits or _has_ignored_marker(item.path)
        if self._is_shared(relative, item):
            return True
        self._listed[top] += 1
        if self._listed[top] > MAX_LISTED and not is_weights(path):
            self.unlisted[top] += 1
            return True
        return False

    def _is_shared(self, relative: str, item: os.DirEntry[str]) -> bool:
        """Whether it is a hard link into the shared copy, and so is saved from there."""
        shared = f"{self.rules.shared_copy}/{relative}"
        if self.rules.shared_copy and item.path != shared:
            with contextlib.suppress(OSError):
                return os.path.samestat(item.stat(follow_symlinks=False), os.lstat(shared))
        return False

    def _may_enter(self, path: str, local: str) -> bool:
        if path.count("/") > MAX_DEPTH:
            self.unreadable[path] = f"It is over {MAX_DEPTH} folders deep."
            return False
        if not os.access(local, os.R_OK | os.X_OK):
            with contextlib.suppress(OSError):  # the job may have made its own folder unreadable
                os.chmod(local, os.stat(local).st_mode | 0o700)
            if not os.access(local, os.R_OK | os.X_OK):
                if os.path.lexists(local):
                    self.unreadable[path] = "The folder cannot be read."
                return False
        return True


def take_baseline(
    places: Collection[Place], rules: Rules, taken_at_ns: int, restored: Collection[str]
) -> Baseline:
    """Records the files that are in these places now.

    `restored` are results of an earlier attempt. They are left out, so that they remain results.
    """
    baseline = Baseline(taken_at_ns)
    restored = {*restored, *(parent for path in restored for parent in parents(path))}

    def note(path: str, item: os.DirEntry[str]) -> bool:
        try:
            if path not in restored:
                baseline.add(path, item.stat(follow_symlinks=False))
        except OSError:
            return True
        if not item.is_dir(follow_symlinks=False) or item.path in rules.forbidden:
            return True
        is_closed = not os.access(item.path, os.R_OK | os.X_OK) or path.count("/") > MAX_DEPTH
        return is_closed or _has_ignored_marker(item.path)

    for place in places:
        if place.root.is_file() and place.name not in restored:
            baseline.add(place.name, place.root.stat())
        elif os.access(place.root, os.R_OK | os.X_OK) and place.root.is_dir():
            for _ in scan(str(place.root), f"{place.name}/", skip=note):
                pass
    return baseline


def _has_ignored_marker(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{mark}") for mark in _IGNORED_FOLDER_MARKERS)
