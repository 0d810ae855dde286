"""Keeps `rm` and uploads out of each other's way, in a store that has no locks.

Each command writes a hold of its own and only then looks for the others', so of two that overlap
at least one sees the other. An upload then waits for `rm`, and `rm` spares what an upload may use.
"""

import contextlib
import os
import secrets
import socket
import threading
from collections.abc import Iterable, Iterator

from agent.core import codec, layout
from agent.core.clock import Clock
from agent.core.codec import Record
from agent.core.errors import MayflyError, RecordError, StoreFullError
from agent.core.store.base import Store, Stored, load, put_bytes
from launcher.base.reporter import Reporter

HOLDS = f"{layout.INTERNAL}/holds"
RENEW_EVERY_S = 30.0
# Uploads wait for a removal, so that of a killed `rm` must lapse sooner.
UPLOAD_LAPSES_AFTER_S, REMOVAL_LAPSES_AFTER_S = 900, 180
LOOK_AGAIN_AFTER_S = 1.0
_OF_REMOVAL, _OF_UPLOAD = "rm", "upload"


class Hold(Record, kw_only=True):
    machine: str = ""
    process: int = 0
    paths: list[str] | None = None  # where it uploads; None if that could be anywhere
    manifests: list[str] | None = None  # all that a launch needs, once it has uploaded


class Holder:
    """One command's hold, which is renewed for as long as the command lives."""

    def __init__(self, store: Store, kind: str, paths: list[str] | None) -> None:
        self._store, self._key = store, f"{HOLDS}/{kind}-{secrets.token_hex(8)}.json"
        self._hold = Hold(machine=_this_machine(), process=os.getpid(), paths=paths)
        self._writing, self._released = threading.Lock(), threading.Event()

    def narrow_to(self, manifests: Iterable[str]) -> None:
        """Says that the uploading is over, and that only these manifests' files are needed."""
        self._hold.paths, self._hold.manifests = [], sorted(set(manifests))
        self._write()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._write()
        threading.Thread(target=self._renew, daemon=True).start()
        try:
            yield
        finally:
            self._released.set()
            with self._writing, contextlib.suppress(MayflyError):  # it lapses anyway
                self._store.delete(self._key)

    def _write(self) -> None:
        with self._writing:
            if not self._released.is_set():
                put_bytes(self._store, self._key, codec.encode(self._hold, self._key))

    def _renew(self) -> None:
        while not self._released.wait(RENEW_EVERY_S):
            with contextlib.suppress(MayflyError):
                self._write()


@contextlib.contextmanager
def holding(
    store: Store, clock: Clock, reporter: Reporter, paths: list[str] | None = None
) -> Iterator[Holder]:
    """Within this, no `rm` deletes what an upload to these paths sends or finds in place."""
    holder = Holder(store, _OF_UPLOAD, paths)
    with holder.held():
        if _live(store, clock, _OF_REMOVAL):
            reporter.say("A `launcher rm` is at work in the store. Waiting for it to end.")
            while _live(store, clock, _OF_REMOVAL):
                clock.sleep(LOOK_AGAIN_AFTER_S)
        yield holder


@contextlib.contextmanager
def removing(store: Store) -> Iterator[None]:
    """Within this, an upload that `uploads_under_way` did not show waits."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(StoreFullError):  # then no upload can take its hold either
            stack.enter_context(Holder(store, _OF_REMOVAL, None).held())
        yield


def uploads_under_way(store: Store, clock: Clock) -> list[Hold]:
    return _live(store, clock, _OF_UPLOAD)


def lapsed_holds(store: Store, clock: Clock) -> list[Stored]:
    return [item for item in store.children(HOLDS) if _age_s(item, clock) > UPLOAD_LAPSES_AFTER_S]


def _live(store: Store, clock: Clock, kind: str) -> list[Hold]:
    lapses_after_s = UPLOAD_LAPSES_AFTER_S if kind == _OF_UPLOAD else REMOVAL_LAPSES_AFTER_S
    found = []
    for item in store.children(HOLDS):
        if item.key.startswith(f"{HOLDS}/{kind}-") and _age_s(item, clock) <= lapses_after_s:
            try:
                hold = load(store, item.key, Hold)
            except RecordError:
                hold = Hold()  # which holds everything
            if hold and not _has_died(hold):
                found.append(hold)
    return found


def _age_s(item: Stored, clock: Clock) -> float:
    return clock.now().timestamp() - item.mtime


def _has_died(hold: Hold) -> bool:
    import psutil  # slow to import, and seldom needed

    return hold.machine == _this_machine() and not psutil.pid_exists(hold.process)


def _this_machine() -> str:
    """Names the set of processes that this one can see. Containers may share a host's name."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()
