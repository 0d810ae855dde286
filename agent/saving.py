"""Gets a run's results into the store, and says truthfully whether they are there."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from concurrent.futures import wait
from datetime import timedelta
from pathlib import Path

import structlog
from msgspec.structs import asdict, replace

from agent import layout
from agent.records import Outcome, Result, RunRecords, Spec, now
from agent.reporter import Reporter
from agent.run_log import RunLog
from agent.stopping import Stop
from agent.store.base import save
from agent.store.hash_cache import HashCache
from agent.store.journal import Journal
from agent.store.manifest import Entry, Manifest
from agent.store.progress import Progress
from agent.store.push import Push, plain_key
from agent.store.scan import is_within, scan
from agent.workspace import Workspace

log = structlog.get_logger()

MAX_PAUSE_S = 15.0
# Longer than the store's own timeouts, so that only a call that will never return is given up.
MIN_SILENCE_S = 60.0
LAST_WORD_S = 20.0


class Saver:
    def __init__(
        self,
        records: RunRecords,
        spec: Spec,
        workspace: Workspace,
        run_log: RunLog,
        reporter: Reporter,
        stop: Stop,
    ) -> None:
        self._records, self._spec, self._workspace = records, spec, workspace
        self._log, self._reporter, self._stop = run_log, reporter, stop
        self._cache = HashCache()
        self._progress = Progress()
        self._saved: dict[str, list[Entry]] = {}

    def save(self, outcome: Outcome, timeout_s: float, disk_was_lost: bool) -> Result | None:
        """Retry for `timeout_s` from the first failure. None if the results are not all stored."""
        first_failure, pause_s = None, 1.0
        while True:
            try:
                return self._watch(lambda: self._attempt(outcome, disk_was_lost), timeout_s)
            except Exception as error:
                problem = self._log.masker.mask(str(error) or repr(error))
            first_failure = first_failure or time.monotonic()
            left_s = first_failure + timeout_s - time.monotonic()
            if left_s <= 0 or time.monotonic() - self._progress.last_activity > _silence(timeout_s):
                break
            log.warning("save_failed", error=problem, retrying_for_s=round(left_s))
            time.sleep(min(pause_s, left_s))
            pause_s = min(2 * pause_s, MAX_PAUSE_S)

        log.error("results_not_saved", error=problem, directory=str(self._workspace.root))
        detail = f"The job ended as {outcome.status}, but its results were not all saved. {problem}"
        failure = Outcome("failed", "upload_failed", detail, outcome.exit_code)
        wait([self._stop.in_background(lambda: self._last_word(failure))], LAST_WORD_S)
        return None

    def _watch(self, attempt: Callable[[], Result], timeout_s: float) -> Result:
        self._progress = Progress()
        future = self._stop.in_background(attempt)
        while not future.done():
            if time.monotonic() - self._progress.last_activity > _silence(timeout_s):
                self._progress.cancel()
                raise TimeoutError("The store has stopped answering.")
            self._stop.pause()
        return future.result()

    def _attempt(self, outcome: Outcome, disk_was_lost: bool) -> Result:
        run_id, workspace = self._spec.run_id, self._workspace
        if not disk_was_lost:
            self._save_trees(
                ("outputs", workspace.output, layout.outputs(self._spec.model, run_id)),
                ("checkpoints", workspace.checkpoints, layout.checkpoints(run_id)),
            )
        log.info("finished", status=outcome.status, reason=outcome.reason)
        self._reporter.close()
        result = self._result(outcome, complete=not disk_was_lost)
        hold_s = self._spec.limits.keep_on_failure_s
        if hold_s and outcome.status == "failed" and not self._stop.signalled:
            result.held_until = now() + timedelta(seconds=hold_s)
        self._records.write(result)
        return result

    def _save_trees(self, *trees: tuple[str, Path, str]) -> None:
        for name, directory, folder in trees:
            if name in self._saved:
                continue
            sources = [
                s._replace(
                    entry=replace(s.entry, key=plain_key(f"{folder}/{s.entry.path}", folder))
                )
                if s.entry.kind == "file"
                else s
                for s in (scan(str(directory), follow=self._is_ours) if directory.is_dir() else ())
            ]
            journal = Journal(self._workspace.transfers / name)
            store = self._records.store
            push = Push(store, {}, self._progress, self._cache, journal, read_back=True)
            entries = push.run(sources)
            # Even when some files failed: `launcher fetch` then gets the rest.
            if entries or name == "outputs":
                save(store, self._records.key(name), Manifest(entries=entries))
            self._progress.raise_if_failed()
            self._saved[name] = entries
            if entries or name == "outputs":
                log.info("saved", what=name, files=len(_files(entries)))

    def _is_ours(self, target: str) -> bool:
        """A link to elsewhere on this disk would dangle once the pod is gone."""
        if is_within(target, os.path.realpath(self._workspace.root)):
            return True
        log.warning("link_target_not_saved", target=target)
        return False

    def _last_word(self, failure: Outcome) -> None:
        """A full store may still take a small record."""
        with contextlib.suppress(Exception):
            self._reporter.close()
        self._records.write(self._result(failure, complete=False))

    def _result(self, outcome: Outcome, complete: bool) -> Result:
        files = _files(self._saved.get("outputs", []))
        return Result(
            **asdict(outcome),
            outputs_complete=complete,
            output_files=len(files),
            output_bytes=sum(entry.size for entry in files),
            finished_at=now(),
            cost=self._reporter.cost(),
            log_tail=self._log.tail(),
        )


def _silence(timeout_s: float) -> float:
    return max(timeout_s, MIN_SILENCE_S)


def _files(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.kind == "file"]
