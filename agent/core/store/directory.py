"""A store in a directory. It serves as the project's default store, and for a mounted volume."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import shutil
import stat
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from agent.core import layout
from agent.core.errors import (
    CorruptObjectError,
    MissingObjectError,
    RefusedError,
    StoreError,
    StoreFullError,
    UploadGoneError,
)
from agent.core.store.base import BLOCK_BYTES, FILE_VERSION, Body, Stored, Unfinished, Version

# Files are written here and then renamed. The folder also marks a directory as a store.
STAGING = f"{layout.INTERNAL}/staging"
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_REFUSALS = (
    *(errno.EACCES, errno.EEXIST, errno.EFBIG, errno.EILSEQ, errno.EINVAL),
    *(errno.EISDIR, errno.ENAMETOOLONG, errno.ENOTDIR),
)


class DirectoryStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.name = str(root)

    def get(self, key: str) -> bytes | None:
        with self._explained(key), contextlib.suppress(*_ABSENT):
            return self._path(key).read_bytes()
        return None

    def stat(self, key: str) -> Stored | None:
        with self._explained(key), contextlib.suppress(*_ABSENT):
            info = self._path(key).stat()
            if stat.S_ISREG(info.st_mode):
                return _stored(key, info)
        return None

    def read(self, key: str, start: int, length: int) -> Iterator[bytes]:
        missing = MissingObjectError(f"{key} is not in {self.name}.")
        with self._explained(key, missing), self._path(key).open("rb") as file:
            file.seek(start)
            while length:
                block = file.read(min(length, BLOCK_BYTES))
                if not block:
                    raise CorruptObjectError(f"{key} in {self.name} is shorter than expected.")
                length -= len(block)
                yield block

    def put(self, key: str, body: Body, size: int) -> str:
        upload_id = self.begin_parts(key)
        try:
            return self.finish_parts(
                key, upload_id, [self.put_part(key, upload_id, 1, 0, body, size)]
            )
        except BaseException:
            self.abort_parts(key, upload_id)
            raise

    def copy(self, source: str, target: str) -> None:
        missing = MissingObjectError(f"{source} is not in {self.name}.")
        with self._explained(source, missing), self._path(source).open("rb") as file:
            self.put(target, file, os.fstat(file.fileno()).st_size)

    def delete(self, key: str) -> bool:
        path = self._path(key)
        with self._explained(key):
            if not path.is_dir():
                path.unlink(missing_ok=True)
            elif not any(path.iterdir()):
                path.rmdir()
        return False

    def make_folder(self, key: str) -> None:
        with self._explained(key):
            self._make_directory(self._path(key))

    def walk(self, folder: str) -> Iterator[Stored]:
        for child in self.children(folder):
            yield child
            if child.key.endswith("/"):
                yield from self.walk(child.key[:-1])

    def children(self, folder: str) -> Iterator[Stored]:
        names: list[str] = []
        with self._explained(folder):
            with contextlib.suppress(*_ABSENT):
                names = sorted(os.listdir(self._path(folder)))
            for name in names:
                key = f"{folder}/{name}" if folder else name
                with contextlib.suppress(FileNotFoundError):
                    info = self._path(key).stat()
                    if stat.S_ISREG(info.st_mode):
                        yield _stored(key, info)
                    elif stat.S_ISDIR(info.st_mode) and key != STAGING:
                        yield Stored(f"{key}/", 0, "", info.st_mtime)

    def glance(self, folder: str, most: int) -> list[Stored]:
        with contextlib.suppress(StoreError):
            return list(itertools.islice(self.walk(folder), most))
        return []

    def versions(self, start: str) -> list[Version]:
        return []

    def delete_version(self, version: Version) -> None:
        raise RefusedError(f"{self.name} keeps no versions.")

    def stuck_bytes(self) -> int:
        return 0

    def begin_parts(self, key: str) -> str:
        upload_id = uuid.uuid4().hex
        with self._explained(key):
            self._make_directory(self.root / STAGING)
            self._staged(upload_id).touch()
            self._hand_to_owner(self._staged(upload_id))
        return upload_id

    def put_part(
        self, key: str, upload_id: str, number: int, offset: int, body: Body, size: int
    ) -> str:
        with self._upload(key, upload_id) as file:
            file.seek(offset)
            shutil.copyfileobj(body, file, BLOCK_BYTES)
        return ""

    def finish_parts(self, key: str, upload_id: str, receipts: Sequence[str]) -> str:
        target = self._path(key)
        with self._upload(key, upload_id) as file:
            os.fsync(file.fileno())
            self._make_directory(target.parent)
            self._staged(upload_id).replace(target)
            return _stored(key, os.fstat(file.fileno())).version

    def abort_parts(self, key: str, upload_id: str) -> None:
        with self._explained(key):
            self._staged(upload_id).unlink(missing_ok=True)

    def unfinished(self) -> list[Unfinished]:
        return [Unfinished("", Path(s.key).name, s.mtime) for s in self.children(STAGING)]

    def _path(self, key: str) -> Path:
        if key.startswith("/") or ".." in key.split("/"):
            raise StoreError(f"{key!r} points outside {self.name}.")
        return self.root / key

    def _staged(self, upload_id: str) -> Path:
        return self._path(f"{STAGING}/{upload_id}")

    @contextlib.contextmanager
    def _upload(self, key: str, upload_id: str) -> Iterator[BinaryIO]:
        with self._explained(key):
            if not self._staged(upload_id).exists():
                raise UploadGoneError(f"The upload of {key} was aborted.")
            with self._staged(upload_id).open("r+b") as file:
                yield file

    def _make_directory(self, path: Path) -> None:
        if not path.is_dir():
            self._make_directory(path.parent)
            path.mkdir(exist_ok=True)
            if self.root in path.parents:
                self._hand_to_owner(path)

    def _hand_to_owner(self, path: Path) -> None:
        """A container writes as root; the user must still be able to delete their own store."""
        if os.geteuid() == 0 and (owner := self.root.stat()).st_uid != 0:
            with contextlib.suppress(PermissionError):
                os.chown(path, owner.st_uid, owner.st_gid)

    @contextlib.contextmanager
    def _explained(self, key: str, if_absent: StoreError | None = None) -> Iterator[None]:
        """Turns an OSError into the StoreError that tells the user what to do."""
        try:
            yield
        except OSError as error:
            if if_absent and isinstance(error, _ABSENT):
                raise if_absent from error
            what = f"{self.name}: {key}: {error.strerror}."
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StoreFullError(f"{what} Free some space there.") from error
            kind = RefusedError if error.errno in _REFUSALS else StoreError
            raise kind(f"{what} Check the path and its permissions.") from error


def _stored(key: str, info: os.stat_result) -> Stored:
    return Stored(
        key, info.st_size, f"{FILE_VERSION}{info.st_mtime_ns}-{info.st_size}", info.st_mtime
    )
