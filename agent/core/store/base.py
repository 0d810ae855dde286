"""The protocol that every store implements, and helpers that are built on it."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from agent.core import codec, layout
from agent.core.codec import R, Record
from agent.core.errors import CorruptObjectError, StoreError

BLOCK_BYTES = 1024 * 1024
# Larger blocks make malloc give its pages back and fault them in again, at a cost in CPU time.
RECEIVED_BYTES = 256 * 1024
# A store keeps this many connections open, which is enough for every worker of one transfer.
CONNECTIONS = 96
# An object that fails its check is sent, or fetched, at most this many times.
SEND_ATTEMPTS = 3
FILE_VERSION = "file-"
VERSIONS_PILE_UP = (
    "The bucket keeps every version and does not let this key remove any, so each rewrite of a "
    "log, a record or a save takes more space, which can come to gigabytes."
)
LET_VERSIONS_GO = (
    "Allow s3:GetObjectVersion and s3:DeleteObjectVersion, or give the bucket a lifecycle rule "
    "that expires old versions."
)


class Stored(NamedTuple):
    key: str
    size: int
    version: str  # it changes when the object does, but is no hash
    mtime: float

    def still_is(self, size: int, version: str) -> bool:
        """Whether this is the object that once had this size and version.

        A volume's mount and its S3 API name versions differently. Between those two, only the size
        can be compared.
        """
        comparable = self.version.startswith(FILE_VERSION) == version.startswith(FILE_VERSION)
        return self.size == size and (self.version == version or not comparable)


class Unfinished(NamedTuple):
    key: str
    upload_id: str
    started: float


class Version(NamedTuple):
    """One state of a key in a bucket with versioning."""

    key: str
    id: str
    size: int
    version: str  # as in Stored
    is_latest: bool
    is_marker: bool  # it holds no bytes, and hides the older states


class Body(Protocol):
    """Bytes to send. A store that retries seeks back to 0 first."""

    def read(self, size: int = -1, /) -> bytes: ...
    def seek(self, offset: int, whence: int = 0, /) -> int: ...


class Readable(Protocol):
    """What a download needs."""

    name: str

    def stat(self, key: str) -> Stored | None:
        """None only when the store says that there is no such object."""

    def read(self, key: str, start: int, length: int) -> Iterator[bytes]:
        """Exactly these bytes, or else MissingObjectError or CorruptObjectError."""


class Store(Readable, Protocol):
    """Keys are relative POSIX paths. A store is safe to share between threads.

    It retries transient faults itself, and raises the rest as StoreError. A reader sees an object
    whole or not at all. tests/contract/test_store.py checks these promises.
    """

    def get(self, key: str) -> bytes | None:
        """The whole object, or None only when the store says that there is none."""

    def put(self, key: str, body: Body, size: int) -> str:
        """Replace the object. Returns the version that the store claims it now has."""

    def copy(self, source: str, target: str) -> None:
        """Copy within the store; MissingObjectError when there is no source."""

    def delete(self, key: str) -> bool:
        """Remove an object or an empty folder. One that is already gone is no error.

        Returns whether the store has only hidden the key, and may still keep versions of it.
        """

    def make_folder(self, key: str) -> None:
        """Make a folder that other tools can see. Repeatable."""

    def walk(self, folder: str) -> Iterator[Stored]:
        """Everything below a folder ("" is the root). Keys of folders end with "/"."""

    def children(self, folder: str) -> Iterator[Stored]:
        """Like walk, one level deep. It shows every file, but RunPod may omit a fresh folder."""

    def glance(self, folder: str, most: int) -> list[Stored]:
        """As much of walk as comes without waiting, for a caller that can do without the rest."""

    def versions(self, start: str) -> list[Version]:
        """Every state of the keys that begin so. None are listed if the store keeps no versions."""

    def delete_version(self, version: Version) -> None:
        """Free one state for good. Repeatable."""

    def stuck_bytes(self) -> int:
        """The size of the versions that this process wrote and replaced, and could not remove."""

    def begin_parts(self, key: str) -> str:
        """Start a multipart upload and return its id."""

    def put_part(
        self, key: str, upload_id: str, number: int, offset: int, body: Body, size: int
    ) -> str:
        """Send part `number` (from 1) and return its receipt; UploadGoneError if aborted."""

    def finish_parts(self, key: str, upload_id: str, receipts: Sequence[str]) -> str:
        """Like put. Neither success nor failure proves anything: confirm the object."""

    def abort_parts(self, key: str, upload_id: str) -> None:
        """Free an upload's parts. Repeatable."""

    def unfinished(self) -> list[Unfinished]:
        """Multipart uploads that were neither finished nor aborted."""


def put_bytes(store: Store, key: str, data: bytes) -> str:
    return store.put(key, io.BytesIO(data), len(data))


def put_confirmed(store: Store, key: str, data: bytes) -> None:
    """Writes an object and reads it back, since a store can acknowledge a write and lose it."""
    for _ in range(SEND_ATTEMPTS):
        put_bytes(store, key, data)
        if store.get(key) == data:
            return
    raise CorruptObjectError(f"{store.name} accepted {key} but does not give it back.")


def takes_writes(store: Store, key: str = f"{layout.INTERNAL}/probe") -> bool:
    with contextlib.suppress(StoreError):
        put_bytes(store, key, b"probe")
        return True
    return False


def load(store: Store, key: str, kind: type[R]) -> R | None:
    data = store.get(key)
    return None if data is None else codec.decode(data, kind, key)


def save(store: Store, key: str, record: Record) -> None:
    put_confirmed(store, key, codec.encode(record, key))
