"""Walks one place for the files that are the job's results."""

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
# Of one top-level folder. That is past every limit, so only what may be a save is looked at.
MAX_LISTED = 50_000

_IGNORED_NAMES = ("__pycache__", ".mayfly")
_IGNORED_FOLDER_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", STAGING)


@dataclass
class Rules:
    is_excluded: Callable[[str], bool] = lambda path: False  # a folder's path ends with /
    forbidden: Collection[str] = ()  # the store and the agent's own folders
    own_roots: Collection[str] = ()  # a link from {output} to a folder in these is followed
    shared_copy: str = ""  # that an isolated run's files may be hard links into


@dataclass
class Walk:
    """One pass. With no baseline, everything counts."""

    rules: Rules
    baseline: Baseline | None = None
    deferred: Collection[str] = ()  # folders that are not entered this time
    sources: list[Source] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # path, and why
    special: list[str] = field(default_factory=list)  # pipes, sockets and devices
    links_out: dict[str, str] = field(default_factory=dict)  # to folders that are not followed
    visited: Counter[str] = field(default_factory=Counter)  # by top-level folder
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
            """A link to elsewhere on this disk would dangle. A folder there may be a data set."""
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
        if is_private_name(name) or self.rules.is_excluded(as_matched):
            return True
        if is_folder:
            marks = (f"{item.path}/{mark}" for mark in _IGNORED_FOLDER_MARKERS)
            is_off_limits = path in self.deferred or item.path in self.rules.forbidden
            return is_off_limits or any(map(os.path.exists, marks))
        if self._is_shared(relative, item):
            return True
        self._listed[top] += 1
        if self._listed[top] > MAX_LISTED and not is_weights(path):
            self.unlisted[top] += 1
            return True
        return False

    def _is_shared(self, relative: str, item: os.DirEntry[str]) -> bool:
        """Then it is found in the shared copy too, and is no one run's own."""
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
            with contextlib.suppress(OSError):  # a job sets its own modes
                os.chmod(local, os.stat(local).st_mode | 0o700)
            if not os.access(local, os.R_OK | os.X_OK):
                if os.path.lexists(local):
                    self.unreadable[path] = "The folder cannot be read."
                return False
        return True


def take_baseline(
    places: Collection[Place], rules: Rules, taken_at_ns: int, restored: Collection[str]
) -> Baseline:
    """`but` are results of an earlier attempt that are on the disk already."""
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
        marks = (f"{item.path}/{mark}" for mark in _IGNORED_FOLDER_MARKERS)
        is_closed = not os.access(item.path, os.R_OK | os.X_OK) or path.count("/") > MAX_DEPTH
        return is_closed or any(map(os.path.exists, marks))

    for place in places:
        if place.root.is_file() and place.name not in restored:
            baseline.add(place.name, place.root.stat())
        elif os.access(place.root, os.R_OK | os.X_OK) and place.root.is_dir():
            for _ in scan(str(place.root), f"{place.name}/", skip=note):
                pass
    return baseline
