"""A store that is reached with several narrow keys, which can be replaced while it is in use."""

from __future__ import annotations

import io
import threading
from collections.abc import Callable, Iterator, Sequence

from agent.core.clock import Clock
from agent.core.errors import MissingObjectError
from agent.core.records.pod_key import Key
from agent.core.store.address import StoreAddress
from agent.core.store.base import Body, Store, Stored, Unfinished, Version
from agent.core.store.opening import open_store

MAX_OPEN = 12  # a client takes megabytes, and a pod of many runs has many keys
RELAY_BYTES = 32 * 1024**2
MAX_PARTS = 10_000


class KeyedStore:
    """Each call goes out with a key that allows it, or else with the first, to be refused."""

    def __init__(
        self, address: StoreAddress, keys: Callable[[], Sequence[Key]], clock: Clock
    ) -> None:
        self._address, self._keys, self._clock = address, keys, clock
        self.name = f"{address.url} at {address.endpoint}" if address.endpoint else address.url
        self._open: dict[StoreAddress, Store] = {}  # the one that was used last comes last
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes | None:
        return self._reader(key).get(key)

    def stat(self, key: str) -> Stored | None:
        return self._reader(key).stat(key)

    def read(self, key: str, start: int, length: int) -> Iterator[bytes]:
        return self._reader(key).read(key, start, length)

    def walk(self, folder: str) -> Iterator[Stored]:
        return self._reader(f"{folder}/").walk(folder)

    def children(self, folder: str) -> Iterator[Stored]:
        return self._reader(f"{folder}/").children(folder)

    def glance(self, folder: str, most: int) -> list[Stored]:
        return self._reader(f"{folder}/").glance(folder, most)

    def versions(self, start: str) -> list[Version]:
        return self._reader(start).versions(start)

    def put(self, key: str, body: Body, size: int) -> str:
        return self._writer(key).put(key, body, size)

    def copy(self, source: str, target: str) -> None:
        for key in self._keys():
            if key.access.may_read(source) and key.access.may_write(target):
                return self.opened(key.at(self._address)).copy(source, target)
        return self._relay(source, target)

    def delete(self, key: str) -> bool:
        return self._writer(key).delete(key)

    def delete_version(self, version: Version) -> None:
        self._writer(version.key).delete_version(version)

    def stuck_bytes(self) -> int:
        with self._lock:
            return sum(store.stuck_bytes() for store in self._open.values())

    def make_folder(self, key: str) -> None:
        self._writer(f"{key}/").make_folder(key)

    def begin_parts(self, key: str) -> str:
        return self._writer(key).begin_parts(key)

    def put_part(
        self, key: str, upload_id: str, number: int, offset: int, body: Body, size: int
    ) -> str:
        return self._writer(key).put_part(key, upload_id, number, offset, body, size)

    def finish_parts(self, key: str, upload_id: str, receipts: Sequence[str]) -> str:
        return self._writer(key).finish_parts(key, upload_id, receipts)

    def abort_parts(self, key: str, upload_id: str) -> None:
        self._writer(key).abort_parts(key, upload_id)

    def unfinished(self) -> list[Unfinished]:
        return self._reader("").unfinished()

    def opened(self, address: StoreAddress) -> Store:
        """The store as one key sees it."""
        with self._lock:
            store = self._open.pop(address, None) or open_store(address, self._clock)
            self._open = dict([*self._open.items(), (address, store)][-MAX_OPEN:])
            return store

    def _reader(self, name: str) -> Store:
        keys = self._keys()
        key = next((key for key in keys if key.access.may_read(name)), keys[0])
        return self.opened(key.at(self._address))

    def _writer(self, name: str) -> Store:
        keys = self._keys()
        key = next((key for key in keys if key.access.may_write(name)), keys[0])
        return self.opened(key.at(self._address))

    def _relay(self, source: str, target: str) -> None:
        """Copies through this machine, when no one key opens both ends."""
        if (found := self.stat(source)) is None:
            raise MissingObjectError(f"{source} is not in {self.name}.")
        step = max(RELAY_BYTES, -(-found.size // MAX_PARTS))

        def part(start: int) -> tuple[Body, int]:
            size = min(step, found.size - start)
            return io.BytesIO(b"".join(self.read(source, start, size))), size

        if found.size <= step:
            self.put(target, *part(0))
            return
        upload_id = self.begin_parts(target)
        try:
            starts = enumerate(range(0, found.size, step), 1)
            receipts = [self.put_part(target, upload_id, n, at, *part(at)) for n, at in starts]
            self.finish_parts(target, upload_id, receipts)
        except BaseException:
            self.abort_parts(target, upload_id)
            raise
