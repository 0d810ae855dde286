"""Commits finished checkpoints to the store, generation by generation."""

from __future__ import annotations

import contextlib
import posixpath
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence

import structlog

from agent import layout
from agent.errors import StoreError
from agent.records import Outcome, RunRecords, now
from agent.store.base import save
from agent.store.hash_cache import HashCache
from agent.store.journal import Journal
from agent.store.manifest import Entry
from agent.store.progress import Progress
from agent.store.push import Push
from agent.store.scan import Source, signature_of
from agent.sync.formats import Verdict
from agent.sync.generations import (
    KEPT_GENERATIONS,
    Checkpoints,
    Generation,
    read_checkpoints,
    restore,
)
from agent.sync.readiness import Readiness
from agent.sync.retention import next_units, too_old
from agent.sync.units import Tree, is_step, outdated, series_of, split, wanted_by_trainer
from agent.workspace import Workspace

log = structlog.get_logger()

LOGS_EVERY_S = 60.0
WARN_UNREADY_AFTER_S = 600.0


class CheckpointSync:
    """Not for two threads at once."""

    def __init__(
        self, records: RunRecords, workspace: Workspace, keep: int, node: int | None = None
    ) -> None:
        self._node = node
        self._records, self._workspace, self._keep = records, workspace, keep
        self._folder = layout.checkpoints(records.run_id)
        self._record: Checkpoints | None = None
        self._readiness, self._cache, self._journal = Readiness(node), HashCache(), Journal()
        self._logs_seen: object = []
        self._logs_at = self._settled_at = time.monotonic()
        self._copy_first = self._job_is_gone = False
        self.unsaved_bytes = 0

    @property
    def record(self) -> Checkpoints:
        if self._record is None:
            self._record = read_checkpoints(self._records)
        return self._record

    def restore(self, inherited: list[Generation], progress: Progress) -> bool:
        """This run's own checkpoints, or else those of the run that it resumes."""
        own, self._job_is_gone = self.record.usable(), False
        intact = restore(
            self._records.store, own or inherited, self._workspace.checkpoints, progress
        )
        if intact != own:
            self._write(Checkpoints(generations=intact[:KEPT_GENERATIONS]))
        self._readiness = self._recall(self.scan())
        return bool(intact) and intact[0].can_resume

    def scan(self) -> Tree:
        """Without the saves that are too old to be kept."""
        tree = split(self._workspace.scan(self._workspace.checkpoints))
        for name, unit in tree.units.items():
            loose = [s.entry.path for s in unit.files if posixpath.dirname(s.entry.path) == name]
            # What lies inside a step's folder belongs together, whatever it is called.
            if not series_of(name) and (old := outdated(loose, self._keep, folders=False)):
                old -= wanted_by_trainer(tree)
                unit.sources = [source for source in unit.sources if source.entry.path not in old]
        return tree

    def tick(self, being_written: Callable[[], Collection[str]], progress: Progress) -> None:
        tree = self.scan()
        changed = self._readiness.changed(tree)
        self.unsaved_bytes = sum(s.entry.size for n in changed for s in tree.units[n].files)
        ready = self._readiness.ready_now(tree, being_written)
        moment = time.monotonic()
        if ready or moment - self._logs_at > LOGS_EVERY_S:
            self._commit(tree, ready, progress)
        if ready or not changed:
            self._settled_at = moment
        elif moment - self._settled_at > WARN_UNREADY_AFTER_S:
            self._settled_at = float("inf")
            log.warning("checkpoint_never_looks_finished", where=[name or "." for name in changed])

    def note_stop(self, open_files: Collection[str]) -> None:
        self._readiness.note_stop(self.scan(), open_files)

    def finish(self, outcome: Outcome | None, progress: Progress) -> None:
        """Once no process of the job is left. Repeatable."""
        tree, self._copy_first, self._job_is_gone = self.scan(), False, True
        if not (tree.units or tree.growing):
            return
        if not self._readiness.stored and self.record.generations:  # another agent's job
            self._readiness = self._recall(tree)
        self._commit(tree, self._readiness.ready_at_end(tree, outcome), progress)
        doubted = self._readiness.changed(tree := self.scan())
        doubted = [name for name in doubted if self._readiness.verdict(tree, name) > Verdict.BROKEN]
        if doubted:
            generation = self._next_generation(tree, self._upload(tree, doubted, progress), None)
            if generation.units != self._latest().units:
                log.warning("checkpoint_unproven", where=[name or "." for name in doubted])
                self._write(Checkpoints(generations=self.record.generations, unproven=generation))

    def _recall(self, tree: Tree) -> Readiness:
        """What is committed, matched with the files on the disk by size and mtime."""
        here = {path: m for unit in tree.units.values() for path, m in unit.fingerprint.items()}
        readiness = Readiness(self._node)
        for name, entries in self._latest().units.items():
            fingerprint = {}
            for entry in (entry for entry in entries if entry.kind != "dir"):
                signature = here.get(entry.path, ((0, 0, 0, 0),))[0]
                if signature[:2] != (entry.size, entry.mtime_ns):
                    signature = (entry.size, entry.mtime_ns, 0, 0)
                fingerprint[entry.path] = (signature, entry.link)
            readiness.note_stored(name, fingerprint)
        return readiness

    def _latest(self) -> Generation:
        generations = self.record.generations
        return generations[0] if generations else Generation(committed_at=now(), units={})

    def _commit(self, tree: Tree, ready: list[str], progress: Progress) -> None:
        self._logs_at = time.monotonic()
        logs_seen = [source.signature for _, source in tree.growing]
        if not ready and logs_seen == self._logs_seen:
            return
        sent = self._upload(tree, ready, progress)
        latest, generation = self._latest(), self._next_generation(tree, sent, progress)
        is_new = any(_has_new_data(tree, name, generation, latest) for name in sent)
        if (generation.units, generation.logs) != (latest.units, latest.logs):
            # A new log line or pointer must not push the previous good save out.
            older = self.record.generations[0 if is_new and latest.units else 1 :]
            self._write(Checkpoints(generations=[generation, *older][:KEPT_GENERATIONS]))
            self._prune()
        self._logs_seen = logs_seen
        for name, entries in sent.items():
            if tree.units[name].target is None or generation.units.get(name) == entries:
                self._readiness.note_stored(name, tree.units[name].fingerprint)
        if is_new:
            log.info("checkpoint_saved", where=", ".join(name or "." for name in sent))

    def _upload(self, tree: Tree, names: list[str], progress: Progress) -> dict[str, list[Entry]]:
        """The entries of each unit that was still the same after its last byte was sent."""
        outgrown = too_old(tree, {*names, *self._latest().units}, self._keep)
        for name in outgrown.intersection(names):
            self._readiness.note_stored(name, tree.units[name].fingerprint)
        sent = {}
        for name in (name for name in names if name not in outgrown):
            unit = tree.units[name]

            def is_unchanged(name: str = name) -> bool:
                there, wanted = self.scan().units.get(name), tree.units[name].fingerprint
                if there and self._job_is_gone:
                    return wanted.items() <= there.fingerprint.items()
                return bool(there and there.fingerprint == wanted)

            with self._steady(unit.sources) as sources:
                is_copy = sources is not unit.sources
                if not is_unchanged():
                    continue
                entries = self._push(sources, progress)
                if is_copy or is_unchanged():
                    progress.raise_if_failed()
                    sent[name] = entries
                    continue
            progress.failed.clear()
            if not self._copy_first:
                log.warning("checkpoint_changed_during_upload", next_time="copying it first")
            self._copy_first = True
        return sent

    @contextlib.contextmanager
    def _steady(self, sources: list[Source]) -> Iterator[list[Source]]:
        """When saves outpace uploads, a copy on the local disk holds still."""
        staging = self._workspace.transfers / "staged"
        room = shutil.disk_usage(self._workspace.checkpoints).free if self._copy_first else 0
        if room <= 3 * sum(source.entry.size for source in sources):  # the next save needs some
            yield sources
            return
        try:
            staging.mkdir(parents=True, exist_ok=True)
            copies = []
            for number, source in enumerate(sources):
                if source.entry.kind == "file":
                    with contextlib.suppress(FileNotFoundError):  # the caller's check will see it
                        copy = shutil.copyfile(source.local, staging / str(number))
                        source = Source(str(copy), source.entry, signature_of(copy.stat()))
                copies.append(source)
            yield copies
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _push(self, sources: Sequence[Source], progress: Progress) -> list[Entry]:
        known = {entry.path: entry for entry in self._latest().entries}
        store = self._records.store
        push = Push(store, known, progress, self._cache, self._journal, read_back=True)
        push.content_folder = self._folder
        return push.run(sources)

    def _next_generation(
        self, tree: Tree, sent: dict[str, list[Entry]], progress: Progress | None
    ) -> Generation:
        latest = self._latest()
        units = next_units(latest, tree, sent, self._readiness.stored, self._keep)
        logs = latest.logs
        if progress:
            growing = [
                source for name, source in tree.growing if name in units or not is_step(name)
            ]
            logs = self._push(growing, progress) if growing else logs
            progress.raise_if_failed()
        return Generation(committed_at=now(), units=units, logs=logs)

    def _write(self, record: Checkpoints) -> None:
        self._record = None  # if the write fails, it may or may not have happened
        save(self._records.store, self._records.key("checkpoints"), record)
        self._record = record

    def _prune(self) -> None:
        store, needed = self._records.store, self.record.keys
        with contextlib.suppress(StoreError):  # the next commit tries again
            for item in list(store.walk(f"{self._folder}/{layout.INTERNAL}")):
                if not item.key.endswith("/") and item.key not in needed:
                    store.delete(item.key)
            for key, begun in list(self._journal.uploads.items()):
                store.abort_parts(key, begun.upload_id)
            self._journal = Journal()


def _has_new_data(tree: Tree, name: str, new: Generation, old: Generation) -> bool:
    return not tree.units[name].target and new.units.get(name) != old.units.get(name)
