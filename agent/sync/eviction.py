"""Takes found files out of a full store, so that declared files and the records fit."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from agent.core.clock import Clock
from agent.core.errors import StoreFullError
from agent.core.results.places import FOUND, is_found
from agent.core.results.saves import Tree
from agent.core.transfer.scan import Source
from agent.sync.finder import Scan
from agent.sync.ledger import Ledger
from agent.sync.transfers import Transfers

ROOM_FOR_RECORDS_BYTES = 1024 * 1024
FULL_PAUSE_S = 600.0  # after an eviction, no found file is sent for this long


class Eviction:
    def __init__(
        self,
        ledger: Ledger,
        transfers: Transfers,
        clock: Clock,
        on_evicted: Callable[[Collection[str]], None],
    ) -> None:
        self._ledger, self._transfers = ledger, transfers
        self._clock, self._on_evicted = clock, on_evicted
        self._paused_until = clock.monotonic()
        self.paths: set[str] = set()  # all that were ever evicted

    @property
    def may_send_found_files(self) -> bool:
        return self._clock.monotonic() >= self._paused_until

    def make_room_for_declared_files(self, scan: Scan) -> None:
        """Evicts once for each upload of a declared file that the store had no room for."""
        refused = [
            scan.sources[path].entry.size
            for path, failure in self._transfers.failures.items()
            if isinstance(failure.error, StoreFullError) and not failure.has_made_room
            if not is_found(path) and path in scan.sources
        ]
        if refused:
            for failure in self._transfers.failures.values():
                failure.has_made_room = True
            self._evict(scan, sum(refused) + ROOM_FOR_RECORDS_BYTES)

    def make_room_for_records(self, scan: Scan) -> None:
        self._evict(scan, ROOM_FOR_RECORDS_BYTES)

    def _evict(self, scan: Scan, needed_bytes: int) -> None:
        ledger, transfers = self._ledger, self._transfers

        def may_go(source: Source) -> bool:
            return transfers.is_stored(source) and source.entry.path not in transfers.busy

        found = [tree for tree in scan.trees.values() if tree.scope in FOUND]
        if paths := _choose(found, needed_bytes, may_go):
            ledger.drop(paths)
            self.paths.update(paths)
            self._on_evicted(paths)
            # The inventory is normally written before a deletion, but a full store may refuse it.
            transfers.delete(ledger.take_garbage(transfers.writing, even_if_written=True))
            self._paused_until = self._clock.monotonic() + FULL_PAUSE_S


def _choose(
    found: Sequence[Tree], needed_bytes: int, may_go: Callable[[Source], bool]
) -> list[str]:
    """Chooses the largest found files that are in no save, then the oldest saves but the last."""
    loose = [
        [source]
        for tree in found
        for source in tree.sources
        if source.entry.kind == "file" and source.entry.path not in tree.save_of
    ]
    loose.sort(key=lambda sources: -sources[0].entry.size)
    saves = sorted((s for t in found for s in t.numbered.values()), key=lambda s: s.saved_at_ns)
    paths: list[str] = []
    for sources in (*loose, *(save.members for save in saves[:-1])):
        if needed_bytes > 0 and all(map(may_go, sources)):
            paths += [source.entry.path for source in sources]
            needed_bytes -= sum(source.entry.size for source in sources)
    return paths
