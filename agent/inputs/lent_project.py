"""Hands a pod's project from one run to the next, as a new pod would have it after `setup`.

It stays at its path, since environments and editable installs work only there. A note says what
was on the disk when the last command began. Whatever differs from that is a leftover.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Spec
from agent.core.store.base import Store
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from agent.core.transfer.pull import Pull
from agent.inputs.gather import download_and_unpack, entries_in
from agent.inputs.own_copy import SHARED_FOLDER_MARKS
from agent.inputs.setup_terms import setup_terms

Listing = dict[bytes, int]  # by absolute path, a number that changes with the file
_FOLDER = 0
_BYTECODE = b"/__pycache__"


class Note(msgspec.Struct):
    roots: list[bytes] = []  # the project, and the run's [outputs] paths
    files: Listing = {}
    given: dict[str, str] = {}  # by path in the project, the content that came from the store
    bundles: str = ""  # a hash of the downloads and archives
    of_bundles: set[bytes] = set()
    setup: str = ""  # the terms of a `setup` that need not be repeated
    of_setup: set[bytes] = set()  # what it made, changed or removed


class LentProject:
    def __init__(self, project: Path, spec: Spec, env: Mapping[str, str]) -> None:
        """`env` is the job's."""
        self._project, self._spec, self._env = project, spec, env
        self._file, self._aside = project.with_name("project-note"), project.with_name("set-aside")
        self._entries: dict[str, Entry] = {}
        self._note = Note()
        self.has_edits = False  # whether `take_over` found other files than the last run had
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self._note = msgspec.msgpack.decode(self._file.read_bytes(), type=Note)

    @property
    def is_noted(self) -> bool:
        return bool(self._note.roots)

    @property
    def is_set_up(self) -> bool:
        return bool(self._note.setup)

    def note_pull(self, store: Store) -> None:
        """For the pod's first run, which has pulled into an empty folder."""
        self._entries = entries_in(store, self._spec.manifests)
        self._note_files()
        given = set(map(self._local, self._entries))
        self._note.of_bundles = {p for p, mark in self._note.files.items() if mark} - given
        self._write()

    def note_setup(self, is_lasting: bool) -> None:
        """Call it after `setup`. One that failed, or left a service running, does not last."""
        note, before = self._note, self._note.files
        has_run = self._spec.setup or self._spec.requirements
        note.files = _listing(note.roots) if has_run else before
        # Bytecode is rewritten by any run, and must not outlive the source that it was made from.
        note.files = {p: mark for p, mark in note.files.items() if _BYTECODE not in p}
        note.of_setup = {p for p, _ in before.items() ^ note.files.items() if _BYTECODE not in p}
        note.setup = setup_terms(self._spec, self._env, self._entries) if is_lasting else ""
        self._write()

    def note_paths(self, paths: Iterable[Path]) -> None:
        """Call it just before the command, with the other places to which that will write."""
        note, project = self._note, os.fsencode(self._project)
        note.roots = [project, *map(os.fsencode, paths)]
        note.files |= _listing(note.roots[1:])
        self._write()

    def take_over(self, store: Store, pod: PodEnv, progress: Progress) -> None:
        """Clear the leftovers away, and pull what has changed. Repeatable."""
        note, spec = self._note, self._spec
        entries = self._entries = entries_in(store, spec.manifests, spec.run_inputs)
        on_disk = _listing(note.roots or [os.fsencode(self._project)])
        spoilt = {path for path, mark in note.files.items() if on_disk.get(path) != mark}
        edited = {p for p, _ in note.given.items() ^ _contents(entries).items()}
        now_files = {path for path, entry in entries.items() if entry.kind != "dir"}
        stale = {
            local
            for path in edited
            if on_disk.get(local := self._local(path)) != _FOLDER or path in now_files
        }
        self.has_edits = bool(edited)
        if setup_terms(spec, self._env, entries) != note.setup or note.of_setup & (spoilt | stale):
            note.setup = ""
            stale |= note.of_setup
        has_bundles = note.bundles == self._bundles() and not note.of_bundles & (spoilt | stale)
        if not has_bundles:
            stale |= note.of_bundles
            note.setup = "" if note.of_setup & note.of_bundles else note.setup
        unknown = on_disk.keys() - note.files.keys()
        self._set_aside(unknown | spoilt | stale | (set() if note.setup else note.of_setup))
        self._remove_folders(edited - entries.keys(), entries)

        used_up = {self._local(each.path) for each in spec.archives} if has_bundles else set()
        used_up |= note.of_setup if note.setup else set()
        wanted = [
            entry
            for path, entry in entries.items()
            if not (os.path.lexists(local := self._local(path)) or local in used_up)
        ]
        Pull(store, self._project, progress).run(wanted)
        progress.raise_if_failed()
        before = None if has_bundles else _listing([os.fsencode(self._project)])
        if not has_bundles:
            download_and_unpack(spec, pod, self._project, progress)
        self._note_files()
        if before is not None:
            note.of_bundles = {p for p, mark in note.files.items() if mark} - before.keys()
        note.of_setup = note.of_setup if note.setup else set()
        self._write()

    def _note_files(self) -> None:
        note = self._note
        note.roots = [os.fsencode(self._project)]
        note.files = _listing(note.roots)
        note.given, note.bundles = _contents(self._entries), self._bundles()

    def _bundles(self) -> str:
        spec, entries = self._spec, self._entries
        archives = [entries[each.path].hash for each in spec.archives if each.path in entries]
        return hash_bytes(msgspec.json.encode([spec.downloads, spec.archives, archives]))

    def _set_aside(self, paths: set[bytes]) -> None:
        """They are kept for one more run, since the store may lack some, such as edits by hand."""
        shutil.rmtree(self._aside, ignore_errors=True)
        inside = os.fsencode(self._project) + b"/"
        for path in sorted(paths):  # a folder goes before, and with, what is in it
            if os.path.lexists(path):
                target = self._aside / os.fsdecode(path.removeprefix(inside).lstrip(b"/"))
                target.parent.mkdir(parents=True, exist_ok=True)
                if not os.access(folder := os.path.dirname(path), os.W_OK):
                    os.chmod(folder, 0o700)
                shutil.move(os.fsdecode(path), target)

    def _remove_folders(self, deleted: set[str], entries: Mapping[str, Entry]) -> None:
        """Python would import a folder that a deleted package has left empty."""
        paths = {str(above) for path in deleted for above in Path(path).parents} | deleted
        for path in sorted(paths - entries.keys() - {"."}, reverse=True):
            if self._local(path) not in self._note.of_setup:
                with contextlib.suppress(OSError):
                    os.rmdir(self._local(path))

    def _local(self, path: str) -> bytes:
        return os.fsencode(f"{self._project}/{path}")

    def _write(self) -> None:
        self._file.write_bytes(msgspec.msgpack.encode(self._note))  # a torn one reads as none


def _contents(entries: Mapping[str, Entry]) -> dict[str, str]:
    return {
        path: f"{e.kind} {e.mode} {e.link} {e.hash or (e.key, e.version)}"
        for path, e in entries.items()
    }


def _listing(roots: Iterable[bytes]) -> Listing:
    """Environments, caches and mounts are left out, and so pass from run to run."""
    found: Listing = {}
    marks = list(map(os.fsencode, SHARED_FOLDER_MARKS))

    def add(path: bytes, is_root: bool) -> None:
        info = os.stat(path) if is_root else os.lstat(path)
        if not stat.S_ISDIR(info.st_mode):
            found[path] = hash((info.st_size, info.st_mtime_ns, info.st_ino)) or 1
            return
        names = os.listdir(path)
        is_cache = path.endswith(b"/.cache") or any(mark in names for mark in marks)
        if is_root or not (is_cache or os.path.ismount(path)):
            found.update({} if is_root else {path: _FOLDER})
            for name in names:
                with contextlib.suppress(OSError):
                    add(os.path.join(path, name), is_root=False)

    for root in roots:
        with contextlib.suppress(OSError):
            add(root, is_root=True)
    return found
