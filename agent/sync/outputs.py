"""Keeps the output directory in the store as plain files, with a manifest."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import structlog
from msgspec.structs import replace

from agent import layout
from agent.errors import StoreError
from agent.records import Outcome, RunRecords
from agent.store.base import Store, load, save
from agent.store.hash_cache import HashCache
from agent.store.journal import Journal
from agent.store.manifest import Entry, Manifest
from agent.store.progress import Progress
from agent.store.pull import Pull
from agent.store.push import Push, plain_key
from agent.store.scan import Signature, Source, is_within
from agent.sync.formats import Verdict, is_data, is_temporary, judge, judge_file, may_grow
from agent.sync.units import is_step, split
from agent.workspace import Workspace

log = structlog.get_logger()

MIN_GAP_S = 5.0
MAX_DUTY = 0.2  # the share of the time that syncing may take
QUIET_S = 1.0


class Outputs(Manifest, kw_only=True):
    outcome: Outcome | None = None  # set once the job has ended and these are all its outputs


def read_outputs(records: RunRecords) -> Outputs | None:
    return load(records.store, records.key("outputs"), Outputs)


def pull_outputs(
    store: Store, outputs: Outputs, target: Path, progress: Progress, cache: HashCache
) -> None:
    Pull(store, target, progress, cache).run(outputs.entries)
    if outputs.outcome is None and progress.damaged:
        # A pod that died between replacing a file and its manifest left a newer, whole file.
        newer = []
        for entry in (entry for entry in outputs.entries if entry.path in progress.damaged):
            if (found := store.stat(entry.key)) and found.version != entry.version:
                del progress.failed[entry.path]
                unhashed = replace(entry, hash="", chunks=())
                newer.append(replace(unhashed, size=found.size, version=found.version))
        Pull(store, target, progress, cache).run(newer)


class OutputSync:
    """Not for two threads at once."""

    def __init__(self, records: RunRecords, workspace: Workspace, model: str) -> None:
        self._records, self._workspace = records, workspace
        self._folder = layout.outputs(model, records.run_id)
        self._cache, self._journal = HashCache(), Journal(workspace.transfers / "outputs")
        self._stored: Outputs | None = None
        self._sent: dict[str, Signature] = {}
        self._seen: dict[str, tuple[Signature, float]] = {}
        self._next_at = 0.0
        self.unsaved_bytes = 0

    @property
    def stored(self) -> Outputs:
        if self._stored is None:
            self._stored = read_outputs(self._records) or Outputs(entries=[])
        return self._stored

    def reopen(self) -> None:
        """The job is about to run again, so the stored outputs are no longer all of them."""
        if self.stored.outcome:
            self._write(Outputs(entries=self.stored.entries))

    def restore(self, inherited: Outputs | None, progress: Progress) -> None:
        if outputs := self.stored if self.stored.entries else inherited:
            pull_outputs(
                self._records.store, outputs, self._workspace.output, progress, self._cache
            )
            progress.raise_if_failed()
            self._drop_half_synced_checkpoints()

    def _drop_half_synced_checkpoints(self) -> None:
        """Outputs sync file by file, and a trainer that saves there resumes from any folder."""
        for name, unit in split(self._scan()).units.items():
            if is_step(name) and judge(unit.sources, trainer_marks=False) <= Verdict.DOUBTFUL:
                log.warning("torn_checkpoint_in_outputs", where=name, advice="use {checkpoints}")
                shutil.rmtree(self._workspace.output / name)

    def tick(self, being_written: Callable[[], Collection[str]], progress: Progress) -> None:
        if (started := time.monotonic()) < self._next_at:
            return
        sources = self._scan()
        changed = [s for s in sources if s.entry.kind == "file" and not self._is_sent(s)]
        self.unsaved_bytes = sum(source.entry.size for source in changed)
        self._seen = {s.local: self._sighting(s, started) for s in changed}
        quiet = {s.local for s in changed if started - self._seen[s.local][1] >= QUIET_S}
        quiet -= set(being_written() if quiet else ())
        ready = [
            source._replace(may_grow=may_grow(source.entry.path))
            for source in changed
            if may_grow(source.entry.path) or (source.local in quiet and _looks_whole(source))
        ]
        # A file that the job has deleted stays in the store until one of its kind is there too.
        kinds = {Path(s.entry.path).suffix for s in ready} if len(ready) == len(changed) else set()
        if ready:
            try:
                self._send(ready, sources, None, progress, lambda e: Path(e.path).suffix in kinds)
            finally:
                gap_s = max(MIN_GAP_S, (time.monotonic() - started) / MAX_DUTY)
                self._next_at = time.monotonic() + gap_s

    def finish(
        self, outcome: Outcome, progress: Progress, up_to_bytes: float = float("inf")
    ) -> None:
        """Once no process of the job is left. Repeatable."""
        if outcome.exit_code != 0:
            for source in self._torn():
                log.warning("torn_output", path=source.entry.path, keeping="its last whole state")
                os.replace(source.local, f"{source.local}.torn")
        sources = self._scan()
        files = [source for source in sources if source.entry.kind == "file"]
        now = [source for source in files if source.entry.size <= up_to_bytes]
        is_all = len(now) == len(files)
        succeeded = is_all and outcome.status == "succeeded"
        self._send(now, sources, outcome if is_all else None, progress, lambda _: succeeded)

    def mend(self, progress: Progress) -> None:
        """After a restart that kept the disk: a torn file gets its last whole state back."""
        torn = {source.entry.path for source in self._torn()}
        whole = Outputs(entries=[entry for entry in self.stored.entries if entry.path in torn])
        pull_outputs(self._records.store, whole, self._workspace.output, progress, self._cache)
        progress.raise_if_failed()

    def _torn(self) -> list[Source]:
        """Files that the job was rewriting when it died, of which the store has a whole state."""
        stored = {entry.path: entry for entry in self.stored.entries}
        torn = []
        for source in self._scan():
            new, old = source.entry, stored.get(source.entry.path)
            if (
                new.kind == "file"
                and old
                and old.mtime_ns != new.mtime_ns
                and not may_grow(new.path)
            ):
                verdict = judge_file(source)
                is_stump = new.size < old.size and (is_data(source) or not new.size)
                if verdict is Verdict.BROKEN or (
                    is_stump and (verdict < Verdict.SOUND or not new.size)
                ):
                    torn.append(source)
        return torn

    def finish_empty(self, outcome: Outcome) -> None:
        """For a run whose job never started."""
        self._send([], [], outcome, Progress(), lambda _: False)

    def _scan(self) -> list[Source]:
        sources = self._workspace.scan(self._workspace.output)
        for entry in (source.entry for source in sources if source.entry.kind == "file"):
            entry.key = plain_key(f"{self._folder}/{entry.path}", self._folder)
        return sources

    def _is_sent(self, source: Source) -> bool:
        return self._sent.get(source.entry.path) == source.signature

    def _sighting(self, source: Source, moment: float) -> tuple[Signature, float]:
        seen = self._seen.get(source.local)
        return seen if seen and seen[0] == source.signature else (source.signature, moment)

    def _send(
        self,
        files: Sequence[Source],
        everything: Sequence[Source],
        outcome: Outcome | None,
        progress: Progress,
        may_drop: Callable[[Entry], bool],
    ) -> None:
        store = self._records.store
        before = {entry.path: entry for entry in self.stored.entries}
        kinds = {source.entry.path: source.entry.kind for source in everything}
        changed_kind = [
            path for path, old in before.items() if kinds.get(path, old.kind) != old.kind
        ]
        for path in sorted(before, reverse=True) if changed_kind else ():
            if any(is_within(path, top) for top in changed_kind):  # it is in the way
                store.delete(before.pop(path).key or f"{self._folder}/{path}/")
        push = Push(store, before, progress, self._cache, self._journal, read_back=True)
        sent = {entry.path: entry for entry in push.run(files)}
        known = before | sent
        entries = [
            known[path] if source.entry.kind == "file" else source.entry
            for source in everything
            if (path := source.entry.path) in known or source.entry.kind != "file"
        ]
        gone = [entry for entry in before.values() if entry.key and entry.path not in kinds]
        entries += [entry for entry in gone if progress.failed or not may_drop(entry)]
        # Even when some files failed: `launcher fetch` then gets the rest.
        outputs = Outputs(entries=entries, outcome=None if progress.failed else outcome)
        if outputs != self._stored:
            self._write(outputs)
        self._sent.update((s.entry.path, s.signature) for s in files if s.entry.path in sent)
        self._delete(list(before.values()), kept=entries)
        progress.raise_if_failed()

    def _write(self, outputs: Outputs) -> None:
        save(self._records.store, self._records.key("outputs"), outputs)
        self._stored = outputs

    def _delete(self, entries: Sequence[Entry], kept: Sequence[Entry]) -> None:
        """What the job has deleted would otherwise fill the volume."""
        with contextlib.suppress(StoreError):
            for key in {entry.key for entry in entries} - {"", *(entry.key for entry in kept)}:
                self._records.store.delete(key)


def _looks_whole(source: Source) -> bool:
    return not is_temporary(source.entry.path) and judge_file(source) is not Verdict.BROKEN
