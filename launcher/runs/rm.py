"""Frees space in the store without taking anything that a run still needs."""

import contextlib
import posixpath
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from agent.core import layout
from agent.core.errors import MayflyError, StoreFullError
from agent.core.results.places import parents
from agent.core.store.base import Stored
from agent.core.transfer.key_names import UNSERVED_ON_A_VOLUME
from agent.core.transfer.manifest import Entry
from agent.core.transfer.scan import is_within
from launcher.base.errors import ConfigError
from launcher.base.text import count
from launcher.files import holds
from launcher.files.rivals import INTENTS
from launcher.files.run_folders import run_of
from launcher.files.stored_tree import indexes_of, stored_tree
from launcher.runs import catalogue
from launcher.runs.fleet import Fleet
from launcher.runs.rm_needs import Needs, folders_of
from launcher.runs.rm_versions import OldVersions
from launcher.runs.status_reader import READERS

# An older launcher takes no hold, and its upload has objects that no index names yet.
UNUSED_AFTER_S = 3600
_SHARED = (layout.PACKS, layout.OBJECTS, layout.MANIFESTS)


def plan_removal(
    fleet: Fleet, prefixes: Sequence[str], unused: bool, force: bool = False
) -> "Removal":
    """Changes nothing. MayflyError if something that is affected is in use, or may be."""
    if any(not prefix or is_within(prefix, layout.INTERNAL) for prefix in prefixes):
        raise ConfigError("Name a file or a folder from `launcher ls`, or give --unused.")
    return Removal(fleet, prefixes, unused, force)


class Removal:
    """What `rm` would delete. Show it to the user, and call `carry_out` if they agree."""

    def __init__(self, fleet: Fleet, prefixes: Sequence[str], unused: bool, force: bool) -> None:
        self.fleet, self.prefixes, self.unused, self._force = fleet, prefixes, unused, force
        self._store, self._were_keys_hidden = fleet.store, False
        self._needs = Needs(fleet, force)  # first, so that an upload shows here or in the trees
        trees = {prefix: stored_tree(self._store, prefix, fleet.reporter) for prefix in prefixes}
        entries = [entry for tree in trees.values() for entry in tree]
        self.files = list({e.path: e for e in entries if e.kind != "dir"}.values())
        self.objects = {e.key: e.size for e in entries if e.key == e.path}  # key and size
        self.folders = {*prefixes, *(e.path for e in entries if e.kind == "dir")}
        self.folders -= self.objects.keys()
        self.spared: dict[str, str] = {}  # a key, and the run that needs it
        for prefix in (prefix for prefix, tree in trees.items() if not tree):
            if not any(is_within(each.key, prefix) for each in self._store.versions(prefix)):
                raise MayflyError(f"Nothing is under {prefix!r} in {self._store.name}.")

        self._needs.refuse_if_in_use(prefixes, self.objects)
        self._live = {run.run_id for run in self._needs.runs if self._needs.may_have_pod(run)}
        self._spare_what_later_attempts_need()
        self._add_shared_objects(entries)
        self._versions = self._choose_versions()

    @property
    def freed_bytes(self) -> int:
        """After `carry_out`, what was really freed."""
        versions = self._versions
        if versions.are_listed or versions.problem or self._were_keys_hidden:
            return sum(version.size for version in versions.own)
        return sum(self.objects.values())

    def covers(self, key: str) -> bool:
        return any(is_within(key, prefix) for prefix in self.prefixes)

    def carry_out(self) -> None:
        """Looks again, and deletes only what was shown and may still go."""
        with holds.removing(self._store):
            now = Removal(self.fleet, self.prefixes, self.unused, self._force)
            shown = {entry.path: entry for entry in self.files}
            if changed := [e.path for e in now.files if not _is_same(e, shown.get(e.path))]:
                raise MayflyError(
                    f"{changed[0]} has changed in the store since it was listed. Nothing was "
                    "deleted. Run the command again."
                )
            self.files, self.folders, self.spared = now.files, now.folders, now.spared
            self.objects = {key: size for key, size in now.objects.items() if key in self.objects}
            self._needs, self._live = now._needs, now._live
            self._versions = self._choose_versions()
            self._delete()
        if warning := self._versions.warning(self._were_keys_hidden):
            self.fleet.reporter.warn(warning)

    def _delete(self) -> None:
        store = self._store
        is_noted = self._note_removed_outputs()
        # The indexes go first, so that an interruption leaves spare bytes and no broken entry.
        for folder_index in (i for prefix in self.prefixes for i in indexes_of(store, prefix)):
            folder_index.remove(lambda entry: self.covers(entry.path))
        with ThreadPoolExecutor(READERS) as pool:  # RunPod has no DeleteObjects
            self._were_keys_hidden = any(list(pool.map(store.delete, self.objects)))
        for folder in sorted(self.folders, reverse=True):
            store.delete(f"{folder}/")
        self._versions.free()
        if not is_noted:
            self._note_removed_outputs()
        for upload in store.unfinished():
            is_left = self._is_stale(upload.started) and not self._needs.is_upload_under_way
            if self.covers(upload.key) or (is_left and run_of(upload.key) not in self._live):
                store.abort_parts(upload.key, upload.upload_id)
        self._warn_of_unserved_names()

    def _note_removed_outputs(self) -> bool:
        """Returns False if the store is too full even for that."""
        removed = {run_of(key) for key in self.objects if is_within(key, layout.MODELS)}
        spared = {run_of(key) for key in self.spared if is_within(key, layout.MODELS)}
        with contextlib.suppress(StoreFullError):
            for run in (run for run in self._needs.runs if run.run_id in removed):
                records, _, _, *outputs = folders_of(run)
                if not self.covers(records):
                    is_of_all = any(map(self.covers, outputs)) and run.run_id not in spared
                    catalogue.note_removal(self._store, run.run_id, is_of_all)
            return True
        return False

    def _warn_of_unserved_names(self) -> None:
        odd = {key for key in self.objects if not set(key).isdisjoint(UNSERVED_ON_A_VOLUME)}
        folders = set(map(posixpath.dirname, odd))
        left = odd & {item.key for folder in folders for item in self._store.children(folder)}
        if left:
            self.files = [entry for entry in self.files if entry.key not in left]
            self.objects = {key: size for key, size in self.objects.items() if key not in left}
            self.fleet.reporter.warn(
                f"The store would not delete {count(len(left), 'file')}, such as {min(left)}. "
                "RunPod's S3 cannot reach some names: delete them in a pod that mounts the volume."
            )

    def _is_stale(self, written_at: float) -> bool:
        return self.unused and self.fleet.clock.now().timestamp() - written_at >= UNUSED_AFTER_S

    def _add_shared_objects(self, entries: Sequence[Entry]) -> None:
        """Adds what Mayfly keeps under its own folder for these entries, or for nothing."""
        store, needs = self._store, self._needs
        forgotten = [run_of(key) for key in self.objects if key == _launch_key(key)]
        self.objects |= dict.fromkeys(catalogue.keys_about(store, forgotten), 0)
        for folder_index in indexes_of(store, ""):
            for entry in folder_index.read().added.values():
                if folder_index.is_code or not self.covers(entry.path):
                    needs.keys.add(entry.key)
        freed = {entry.key for entry in entries}
        going: list[Stored] = [
            item
            for folder in (*_SHARED, INTENTS)
            if self.unused or any(is_within(key, folder) for key in freed)
            for item in store.children(folder)
            if item.key not in needs.keys and (item.key in freed or self._is_stale(item.mtime))
        ]
        if self.unused:
            needs.warn_of_unasked()
            going += holds.lapsed_holds(store, self.fleet.clock)
        if not needs.is_upload_under_way:
            self.objects |= {item.key: item.size for item in going}
        elif going:
            self.fleet.reporter.warn(
                "An `upload` or a `spawn` is under way, and may use any pack or earlier input. "
                "Those are kept. `launcher rm --unused` frees them once it has ended."
            )

    def _choose_versions(self) -> OldVersions:
        def is_going(key: str, is_hidden: bool) -> bool:
            is_meant = self.covers(key) or (self.unused and is_within(key, layout.INTERNAL))
            is_needed = key in self._needs.keys and not self.covers(key)
            is_folder = key.endswith("/") and key[:-1] in self.folders
            return key in self.objects or is_folder or (is_hidden and is_meant and not is_needed)

        def is_history_unused(key: str) -> bool:
            is_result = is_within(key, layout.MODELS)
            return self.unused and not is_result and run_of(key) not in self._live

        records = (f"{layout.RUNS}/", f"{layout.LOGS}/") if self.unused else ()
        versions = OldVersions(self._store, [*self.prefixes, f"{layout.INTERNAL}/", *records])
        uploaded = {entry.key: entry.version for entry in self.files if entry.hash}
        versions.choose(is_going, is_history_unused, uploaded)
        return versions

    def _spare_what_later_attempts_need(self) -> None:
        """A resumed run points at files in the folders of earlier attempts, so those are kept.

        They go only if the resumed run's own folder of that kind, or its records, go too.
        """
        if not any(map(run_of, self.objects)):
            return
        for run, keys in self._needs.of_later_attempts():
            covered = {f.partition("/")[0] for f in folders_of(run) if self.covers(f)}
            for key in keys & self.objects.keys():
                is_removed_too = not covered.isdisjoint((key.partition("/")[0], layout.RUNS))
                if not (run_of(key) == run.run_id or is_removed_too):
                    self.spared[key] = run.run_id
        for key in self.spared:
            del self.objects[key]
        self.files = [entry for entry in self.files if entry.key not in self.spared]
        self.folders -= {folder for key in self.spared for folder in parents(key)}
        if self.spared and not (self.objects or self.unused):
            later = next(iter(self.spared.values()))
            raise MayflyError(
                f"{later}, which resumed that run, still needs all of this. Remove it too."
            )


def _launch_key(key: str) -> str:
    return layout.record(run_of(key), "launch")


def _is_same(entry: Entry, shown: Entry | None) -> bool:
    def state(one: Entry) -> tuple[object, ...]:
        return one.key, one.version, one.hash, one.size, one.link

    return shown is not None and state(entry) == state(shown)
