"""Keeps the output directory in the store as plain files, with a manifest."""

from __future__ import annotations

import contextlib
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
from agent.store.scan import Signature, Source
from agent.sync.formats import Verdict, is_temporary, judge_file, may_grow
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
        if ready:
            try:
                self._send(ready, sources, None, progress)
            finally:
                gap_s = max(MIN_GAP_S, (time.monotonic() - started) / MAX_DUTY)
                self._next_at = time.monotonic() + gap_s

    def finish(
        self, outcome: Outcome, progress: Progress, up_to_bytes: float = float("inf")
    ) -> None:
        """Once no process of the job is left. Repeatable."""
        sources = self._scan()
        synced = {entry.path for entry in self.stored.entries}
        wanted = []
        for source in sources:
            if source.entry.kind != "file":
                continue
            was_cut = outcome.exit_code != 0 and source.entry.path in synced
            if was_cut and not self._is_sent(source) and judge_file(source) is Verdict.BROKEN:
                log.warning("torn_output", path=source.entry.path, keeping="its last whole state")
            else:
                wanted.append(source)
        now = [source for source in wanted if source.entry.size <= up_to_bytes]
        self._send(now, sources, outcome if len(now) == len(wanted) else None, progress)

    def finish_empty(self, outcome: Outcome) -> None:
        """For a run whose job never started."""
        self._send([], [], outcome, Progress())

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
    ) -> None:
        store = self._records.store
        before = {entry.path: entry for entry in self.stored.entries}
        push = Push(store, before, progress, self._cache, self._journal, read_back=True)
        sent = {entry.path: entry for entry in push.run(files)}
        known = before | sent
        entries = [
            known[path] if source.entry.kind == "file" else source.entry
            for source in everything
            if (path := source.entry.path) in known or source.entry.kind != "file"
        ]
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
