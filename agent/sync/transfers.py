"""Starts uploads and deletions, and records in the ledger how each one ended."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from agent.core.clock import Clock
from agent.core.errors import FileChangedError, MayflyError
from agent.core.results.inventory import Kept
from agent.core.results.places import is_found
from agent.core.results.saves import Save
from agent.core.transfer.hashing import CHUNK_BYTES
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress, TransferCancelledError
from agent.core.transfer.scan import Signature, Source
from agent.core.transfer.sender import Sender
from agent.core.transfer.workers import Workers
from agent.sync import roll_call
from agent.sync.lanes import DELETES, SAVES, Lanes, Task
from agent.sync.ledger import Ledger
from agent.sync.roll_call import RollCall
from agent.sync.uploads import HoldsSecretError, UnsaveableError, Upload, Uploader, UploadResult

FIRST_RETRY_S, MAX_RETRY_S = 2.0, 45.0


@dataclass(eq=False)
class Batch:
    """Saves that join the newest generation together, once all their files are stored."""

    scope: str
    saves: Sequence[Save]
    lane: str
    when_done: Callable[[Batch], None]
    # Counts the running uploads. It starts at 1, so that it cannot reach 0 before all have begun.
    waiting: int = 1
    failed: dict[str, BaseException] = field(default_factory=dict)

    @property
    def paths(self) -> list[str]:
        return [source.entry.path for save in self.saves for source in save.members]


@dataclass
class Failure:
    error: BaseException
    pause_s: float
    retry_at: float
    has_made_room: bool = False


class Transfers:
    """Only one thread at a time may use it."""

    def __init__(
        self, ledger: Ledger, uploader: Uploader, lanes: Lanes, clock: Clock, writer: str
    ) -> None:
        self._ledger, self._uploader, self._lanes = ledger, uploader, lanes
        self._clock, self._writer = clock, writer
        self.exact: dict[str, Signature] = {}  # by path: the state on the disk that is stored
        self.sent_at: dict[str, float] = {}
        self.failures: dict[str, Failure] = {}
        # Paths whose last upload replaced their content, and did not just append to it.
        self.rewritten: set[str] = set()
        self.batches: set[Batch] = set()
        self.busy: set[str] = set()  # paths that are being sent, or are in a batch that is
        self.deleting: set[str] = set()  # this set and the next two hold keys
        self.writing: set[str] = set()
        self.deleted: set[str] = set()
        self.may_have_leftovers = bool(ledger.files)
        self.sent_files = self.sent_bytes = 0  # of uploads that have ended
        self._tasks: dict[str, Task] = {}
        self._moved: dict[tuple[str, str], Entry] = {}
        self._roll_call = RollCall(uploader.store, lanes, clock)

    def is_stored(self, source: Source) -> bool:
        """Whether the store has exactly the state that is on the disk."""
        path = source.entry.path
        return self.exact.get(path) == source.signature and path in self._ledger.files

    def may_start(self, path: str) -> bool:
        failure = self.failures.get(path)
        is_waiting = failure is not None and self._clock.monotonic() < failure.retry_at
        return not (path in self.busy or is_waiting)

    def bytes_on_the_way(self) -> int:
        """What the running uploads have sent so far."""
        return sum(task.progress.moved_bytes for task in self._tasks.values())

    def unsaveable(self) -> dict[str, UnsaveableError]:
        errors = {path: failure.error for path, failure in self.failures.items()}
        return {path: error for path, error in errors.items() if isinstance(error, UnsaveableError)}

    def send(self, upload: Upload, batch: Batch | None = None) -> None:
        entry = upload.source.entry
        size = "small" if entry.size < CHUNK_BYTES else "large"
        group = "moves" if upload.is_move else "found" if is_found(entry.path) else "declared"
        work = partial(self._uploader.send, upload)
        lane = batch.lane if batch else f"{group} {size}"
        # A file that replaces a stored one is recorded at once, since the old bytes are gone.
        is_new = size == "small" and not (upload.earlier or upload.is_move)
        is_of_many = len(self._tasks) >= roll_call.FROM_UPLOADS and (
            not batch or batch.waiting >= roll_call.FROM_FILES_OF_A_SAVE
        )
        upload.joins_roll_call = is_new and is_of_many and self._roll_call.is_open
        self._roll_call.expected += upload.joins_roll_call
        self._start(
            entry.path, upload.plain_key, Task(lane, work, partial(self._arrived, upload, batch))
        )

    def send_batch(self, batch: Batch, uploads: Sequence[Upload]) -> None:
        self.batches.add(batch)
        self.busy.update(batch.paths)
        batch.waiting += len(uploads)
        for upload in uploads:
            self.send(upload, batch)
        self._count_down(batch)

    def copy(self, entry: Entry, path: str, key: str) -> None:
        """Copies a stored state to another key, within the store."""
        store, journal = self._uploader.store, self._uploader.journal

        def work(workers: Workers, progress: Progress) -> Entry:
            return Sender(store, workers, journal, progress, read_back=True).copy(entry, key)

        def when_done(task: Task) -> None:
            self._release(path, key)
            self._ledger.claim([key])
            if isinstance(task.result, Entry):
                self._moved[path, entry.hash] = replace(task.result, path=path)

        self._start(path, key, Task("moves large", work, when_done))

    def delete(self, keys: Collection[str]) -> None:
        def when_done(key: str, task: Task) -> None:
            self.deleting.discard(key)
            if task.error:
                self._ledger.claim([key])
            else:
                self.deleted.add(key)

        for key in keys:
            self.deleting.add(key)
            work = partial(_delete, self._uploader, key)
            self._lanes.start(Task(DELETES, work, partial(when_done, key)))

    def cancel(self, paths: Collection[str]) -> None:
        for path in self._tasks.keys() & paths:
            self._tasks[path].progress.cancel()

    def confirm_each_at_once(self) -> None:
        """For a pod that may be gone in seconds."""
        self._roll_call.is_open = False

    def cancel_all_but_the_newest_saves(self) -> None:
        self.cancel([path for path, task in self._tasks.items() if task.lane != SAVES])

    def collect(self, wait_s: float = 0) -> bool:
        has_ended = self._lanes.collect(wait_s)
        self._roll_call.start_if_due()
        if self._moved:
            self._ledger.relocate(self._moved)
            self._moved = {}
        return has_ended

    def _start(self, path: str, plain_key: str, task: Task) -> None:
        self.busy.add(path)
        self.writing.add(plain_key)
        self._tasks[path] = task
        self._lanes.start(task)

    def _release(self, path: str, plain_key: str, stays_busy: bool = False) -> None:
        del self._tasks[path]
        self.writing.discard(plain_key)
        if not stays_busy:
            self.busy.discard(path)

    def _arrived(self, upload: Upload, batch: Batch | None, task: Task) -> None:
        self._roll_call.expected -= upload.joins_roll_call
        upload.joins_roll_call, sent = False, task.result
        if not (isinstance(sent, UploadResult) and sent.is_unseen):
            self._sent(upload, batch, task)
            return

        def when_called(is_there: bool) -> None:
            if is_there:
                self._sent(upload, batch, task)
            else:
                work = partial(self._uploader.confirm, upload, sent)
                again = Task(task.lane, work, partial(self._sent, upload, batch))
                self._start(upload.source.entry.path, upload.plain_key, again)

        self._roll_call.join(sent.entry, when_called)

    def _sent(self, upload: Upload, batch: Batch | None, task: Task) -> None:
        path = upload.source.entry.path
        self._release(path, upload.plain_key, stays_busy=batch is not None)
        self.sent_bytes += task.progress.moved_bytes
        if isinstance(task.result, UploadResult):
            self.sent_files += 1
            self.failures.pop(path, None)
            self._enter(upload, task.result)
        elif task.error:
            self._note_failure(path, task.error)
            self.may_have_leftovers = True
            if upload.plain_key and isinstance(task.error, TransferCancelledError):
                self._ledger.claim([upload.plain_key])  # it may have arrived all the same
            is_withheld_side = isinstance(task.error, HoldsSecretError) and not upload.is_data
            if batch and not is_withheld_side:
                batch.failed[path] = task.error
        if batch:
            self._count_down(batch)

    def _enter(self, upload: Upload, sent: UploadResult) -> None:
        source, earlier = upload.source, upload.earlier
        path = source.entry.path
        if upload.is_move and earlier:
            self._moved[path, earlier.entry.hash] = sent.entry
            return
        self.sent_at[path] = self._clock.monotonic()
        self.exact.pop(path, None)
        if sent.is_exact:
            self.exact[path] = source.signature
        if sent.was_rewritten:
            self.rewritten.add(path)
        now = self._ledger.files.get(path) or Kept(sent.entry, is_data=upload.is_data)
        intact = None
        if sent.torn and earlier and earlier.entry.kind == "file":
            intact = earlier.intact if earlier.torn else earlier.entry
        entry = replace(sent.entry, writer=self._writer)
        self._ledger.put(replace(now, entry=entry, torn=sent.torn, intact=intact, hidden=False))

    def _note_failure(self, path: str, error: BaseException) -> None:
        if isinstance(error, (TransferCancelledError, FileChangedError, FileNotFoundError)):
            return
        if not isinstance(error, (MayflyError, OSError)):
            error = MayflyError(f"A bug in Mayfly: {error!r}.")
        last = self.failures.get(path)
        pause_s = min(2 * last.pause_s, MAX_RETRY_S) if last else FIRST_RETRY_S
        self.failures[path] = Failure(error, pause_s, self._clock.monotonic() + pause_s)

    def _count_down(self, batch: Batch) -> None:
        batch.waiting -= 1
        if not batch.waiting:
            self.batches.remove(batch)
            self.busy.difference_update(batch.paths)
            batch.when_done(batch)


def _delete(uploader: Uploader, key: str, *_: object) -> None:
    uploader.store.delete(key)
