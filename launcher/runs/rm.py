"""Frees space in the store without taking anything that a run still needs."""

import contextlib
import posixpath
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from agent.core import layout
from agent.core.errors import MayflyError, StoreFullError
from agent.core.results.places import parents
from agent.core.store.base import Stored
from agent.core.transfer.key_names import UNSERVED_ON_A_VOLUME
from agent.core.transfer.manifest import Entry
from agent.core.transfer.scan import is_within
from launcher.base.errors import ConfigError
from launcher.base.parallel import in_parallel
from launcher.base.text import count
from launcher.files import holds
from launcher.files.rivals import INTENTS
from launcher.files.run_folders import run_of
from launcher.files.stored_tree import clean_prefix, indexes_of, stored_tree
from launcher.runs import catalogue
from launcher.runs.fleet import Fleet
from launcher.runs.rm_choice import Kept
from launcher.runs.rm_folders import folders_of, folders_to_list
from launcher.runs.rm_leftovers import leftovers
from launcher.runs.rm_marks import Mark, owed_marks, write_mark
from launcher.runs.rm_needs import Needs
from launcher.runs.rm_request import Narrowing, Request
from launcher.runs.rm_runs import RunRemoval
from launcher.runs.rm_versions import OldVersions
from launcher.runs.status import RunStatus

# An older launcher takes no hold, and its upload has objects that no index names yet.
UNUSED_AFTER_S = 3600
_SHARED = (layout.PACKS, layout.OBJECTS, layout.MANIFESTS)


def plan_removal(
    fleet: Fleet,
    words: Sequence[str],
    unused: bool,
    force: bool = False,
    narrowing: Narrowing | None = None,
) -> "Removal":
    """Changes nothing. MayflyError if something that is affected is in use, or may be."""
    return Removal(fleet, _checked(words, unused, force, narrowing))


def remove_at_once(
    fleet: Fleet,
    words: Sequence[str],
    unused: bool,
    force: bool,
    narrowing: Narrowing,
    on_plan: Callable[["Removal"], None] | None,
) -> "Removal":
    """With no question to wait for, one look is enough, if it is taken under the hold."""
    request = _checked(words, unused, force, narrowing)
    with holds.removing(fleet.store):
        removal = Removal(fleet, request)
        if on_plan:
            on_plan(removal)
        removal._delete()
    return removal


def _checked(
    words: Sequence[str], unused: bool, force: bool, narrowing: Narrowing | None
) -> Request:
    if any(not path or is_within(path, layout.INTERNAL) for path in map(clean_prefix, words)):
        raise ConfigError("Name a file or a folder from `launcher ls`, or give --unused.")
    narrowing = narrowing or Narrowing()
    narrowing.check(words)
    if not (words or unused or narrowing):
        raise ConfigError("Name what to delete, or give unused=True or older_than_s.")
    return Request(words, unused, force, narrowing)


class Removal:
    """What `rm` would delete. Show it to the user, and call `carry_out` if they agree."""

    def __init__(self, fleet: Fleet, request: Request, shown: "Removal | None" = None) -> None:
        """A second look is given the first as `shown`, and takes nothing that was not in it."""
        self.fleet, self.request, self.unused = fleet, request, request.unused
        self._store, self._were_keys_hidden = fleet.store, False
        self._deleted: set[str] = set()
        # This comes first, so that an upload shows here or in the trees.
        self._needs = Needs(fleet, request.force)
        trees = self._read_trees(shown)
        self.prefixes: list[str] = list(trees)
        self.names = [word for word in request.words if clean_prefix(word) not in trees]
        entries = [entry for tree in trees.values() for entry in tree]
        self.files = list({e.path: e for e in entries if e.kind != "dir"}.values())
        self.objects = {e.key: e.size for e in entries if e.key == e.path}  # key and size
        self.folders = {*trees, *(e.path for e in entries if e.kind == "dir")}
        self.folders -= self.objects.keys()
        self.spared: dict[str, str] = {}  # a key, and the run that needs it
        self._needs.refuse_if_in_use(self.prefixes, self.objects)
        self._live = {run.run_id for run in self._needs.runs if self._needs.may_have_pod(run)}
        self._spare_what_later_attempts_need()
        if shown:
            self._require_files_unchanged(shown)
        self._by_path = set(self.objects)
        self._add_runs(shown)
        self._add_shared_objects(entries)
        if shown:
            self.objects = {
                key: size
                for key, size in self.objects.items()
                if key in shown.objects or key in self._runs.objects
            }
        self._versions = self._choose_versions()

    @property
    def runs(self) -> list[RunStatus]:
        """The runs that go, or whose checkpoints do. A pod's own run is not among them."""
        named = set(self.names)
        return [run for run in self._runs.runs if run.role.is_listed or run.run_id in named]

    @property
    def kept(self) -> dict[str, Kept]:
        """By id, why each other run that was named stays."""
        return self._runs.kept

    @property
    def is_empty(self) -> bool:
        return not (self.prefixes or self.unused or self._runs.has_work)

    @property
    def other_owners(self) -> list[str]:
        """Who else has runs that lose anything."""
        touched = {*map(run_of, self._by_path), *(run.run_id for run in self._runs.runs)}
        runs = (run for run in self._needs.runs if run.run_id in touched)
        return sorted({run.owner for run in runs if run.owner and self.fleet.is_anothers(run)})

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
            now = Removal(self.fleet, self.request, shown=self)
            for run_id in now.kept.keys() & {run.run_id for run in self.runs}:
                self.fleet.reporter.warn(f"{run_id} stays after all, since {now.kept[run_id].why}.")
            vars(self).update(vars(now))
            self._delete()

    def _read_trees(self, shown: "Removal | None") -> dict[str, list[Entry]]:
        """By path. A word that is no path is left out, and may name a run or a group."""
        store, trees = self._store, {}
        for word in self.request.words:
            if shown and word in shown.names:
                continue
            tree = stored_tree(store, prefix := clean_prefix(word), self.fleet.reporter)
            if tree or any(is_within(each.key, prefix) for each in store.versions(prefix)):
                trees[prefix] = tree
            elif shown or word != prefix:
                raise MayflyError(f"Nothing is under {prefix!r} in {store.name}.")
        if trees and self.request.narrowing:
            raise ConfigError(
                f"{min(trees)} is a path in the store, and --older-than, --keep-best and "
                "--checkpoints-only are for runs. Name the runs by their ids."
            )
        return trees

    def _require_files_unchanged(self, shown: "Removal") -> None:
        before = {entry.path: entry for entry in shown.files}
        if changed := [e.path for e in self.files if not _is_same(e, before.get(e.path))]:
            raise MayflyError(
                f"{changed[0]} has changed in the store since it was listed. Nothing was "
                "deleted. Run the command again."
            )

    def _add_runs(self, shown: "Removal | None") -> None:
        fleet, request = self.fleet, self.request
        agreed = {run.run_id for run in shown._runs.runs} if shown else None
        runs = RunRemoval(fleet, self._needs, self.names, request.narrowing, self.unused, agreed)
        if self.names and not (self.prefixes or self.unused):
            runs.refuse_if_all_are_needed()
        self._runs: RunRemoval = runs
        self.files += [
            Entry(k, size=n, key=k) for k, n in runs.objects.items() if k not in self.objects
        ]
        self.objects |= runs.objects
        self.folders |= runs.folders
        self.spared |= {
            key: run_id for key, run_id in runs.spared.items() if key not in self.objects
        }
        if self.unused:
            touched = {run.run_id for run in runs.touched}
            self.objects |= leftovers(fleet, self._needs, self._is_stale, besides=touched)

    def _delete(self) -> None:
        store = self._store
        # Parts go first, as they may be all that stands between a full store and a mark.
        for upload in store.unfinished():
            is_left = self._is_stale(upload.started) and not self._needs.is_upload_under_way
            is_named = self.covers(upload.key) or self._runs.is_going(upload.key)
            if is_named or (is_left and run_of(upload.key) not in self._live):
                store.abort_parts(upload.key, upload.upload_id)
        is_noted = self._note_removed_outputs()
        # The indexes go first, so that an interruption leaves spare bytes and no broken entry.
        for folder_index in (i for prefix in self.prefixes for i in indexes_of(store, prefix)):
            folder_index.remove(lambda entry: self.covers(entry.path))
        self._delete_keys(self._by_path)
        self._runs.begin(self._delete_keys, self.objects.keys() - self._runs.objects.keys())
        self._delete_keys(self.objects)
        for depth in sorted({folder.count("/") for folder in self.folders}, reverse=True):
            in_parallel(store.delete, [f"{f}/" for f in self.folders if f.count("/") == depth])
        self._versions.free()
        if not is_noted:
            self._note_removed_outputs()
        left = self._warn_of_unserved_names()
        self._runs.finish(left | (self._versions.going if self._versions.problem else set()))
        self._note_new_sizes()
        if warning := self._versions.warning(self._were_keys_hidden):
            self.fleet.reporter.warn(warning)

    def _delete_keys(self, keys: Iterable[str]) -> None:
        due = [key for key in keys if key not in self._deleted]
        self._were_keys_hidden |= any(in_parallel(self._store.delete, due))  # no DeleteObjects
        self._deleted.update(due)

    def _note_new_sizes(self) -> None:
        """Also writes the marks that an earlier `rm` found no room for."""
        changed = set(map(run_of, self.objects)).intersection(self._needs.by_id)
        changed -= self._runs.finished
        keys = [
            Mark.RESIZED.key(i) for i in changed if layout.record(i, "launch") not in self.objects
        ]
        with contextlib.suppress(StoreFullError):
            in_parallel(partial(write_mark, self._store), [*owed_marks(self._store), *keys])

    def _note_removed_outputs(self) -> bool:
        """Returns False if the store is too full even for that."""
        removed = {run_of(key) for key in self._by_path if is_within(key, layout.MODELS)}
        spared = {run_of(key) for key in self.spared if is_within(key, layout.MODELS)}
        with contextlib.suppress(StoreFullError):
            for run in (run for run in self._needs.runs if run.run_id in removed):
                records, _, _, *outputs = folders_of(run)
                if not self.covers(records):
                    is_of_all = any(map(self.covers, outputs)) and run.run_id not in spared
                    mark = Mark.ALL_OUTPUTS if is_of_all else Mark.SOME_OUTPUTS
                    write_mark(self._store, mark.key(run.run_id))
            return True
        return False

    def _warn_of_unserved_names(self) -> set[str]:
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
        return left

    def _is_stale(self, written_at: float) -> bool:
        return self.unused and self.fleet.clock.now().timestamp() - written_at >= UNUSED_AFTER_S

    def _add_shared_objects(self, entries: Sequence[Entry]) -> None:
        """Adds what Mayfly keeps under its own folder for these entries, or for nothing."""
        store, needs = self._store, self._needs
        forgotten = [run_of(key) for key in self.objects if key == _launch_key(key)]
        self.objects |= dict.fromkeys(catalogue.keys_about(store, forgotten), 0)
        freed = {entry.key for entry in entries}
        self._needed: set[str] = set()
        if not (self.unused or self.prefixes):
            return
        self._needed = needs.shared_keys(self._runs.wholly_going)
        for folder_index in indexes_of(store, ""):
            for entry in folder_index.read().added.values():
                if folder_index.is_code or not self.covers(entry.path):
                    self._needed.add(entry.key)
        going: list[Stored] = [
            item
            for folder in (*_SHARED, INTENTS)
            if self.unused or any(is_within(key, folder) for key in freed)
            for item in store.children(folder)
            if item.key not in self._needed and (item.key in freed or self._is_stale(item.mtime))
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
            is_named = self.covers(key) or self._runs.is_going(key)
            is_meant = is_named or (self.unused and is_within(key, layout.INTERNAL))
            is_needed = key in self._needed and not self.covers(key)
            is_folder = key.endswith("/") and key[:-1] in self.folders
            return key in self.objects or is_folder or (is_hidden and is_meant and not is_needed)

        def is_history_unused(key: str) -> bool:
            is_result = is_within(key, layout.MODELS)
            is_swept = self.unused and not is_result and run_of(key) not in self._live
            return is_swept or run_of(key) in self._runs.wholly_going

        records = (f"{layout.RUNS}/", f"{layout.LOGS}/") if self.unused else ()
        changed = {*map(run_of, self.objects.keys() - self._by_path), *self._runs.wholly_going}
        runs = [run for run in self._needs.runs if run.run_id in changed]
        of_runs = (f"{folder}/" for folder in folders_to_list(runs, len(self._needs.runs)))
        starts = {*self.prefixes, f"{layout.INTERNAL}/", *records, *of_runs}
        versions = OldVersions(self._store, sorted(starts))
        uploaded = {entry.key: entry.version for entry in self.files if entry.hash}
        versions.choose(is_going, is_history_unused, uploaded)
        return versions

    def _spare_what_later_attempts_need(self) -> None:
        """A resumed run points at files in the folders of earlier attempts, so those are kept.

        They go only if the resumed run's own folder of that kind, or its records, go too.
        """
        for run, keys in self._needs.of_later_attempts(set(map(run_of, self.objects)) - {""}):
            covered = {f.partition("/")[0] for f in folders_of(run) if self.covers(f)}
            for key in keys & self.objects.keys():
                is_removed_too = not covered.isdisjoint((key.partition("/")[0], layout.RUNS))
                if not (run_of(key) == run.run_id or is_removed_too):
                    self.spared[key] = run.run_id
        for key in self.spared:
            del self.objects[key]
        self.files = [entry for entry in self.files if entry.key not in self.spared]
        self.folders -= {folder for key in self.spared for folder in parents(key)}
        if self.spared and not (self.objects or self.unused or self.names):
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
