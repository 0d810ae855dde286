"""Downloads a tree, checking every file against its manifest entry."""

from __future__ import annotations

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from agent.core import layout
from agent.core.errors import CorruptObjectError, MissingObjectError, TransferError
from agent.core.store.base import SEND_ATTEMPTS, Readable
from agent.core.transfer.hash_cache import HashCache
from agent.core.transfer.hashing import hash_blocks, hash_bytes
from agent.core.transfer.local_files import hash_file, read_span
from agent.core.transfer.manifest import Chunk, Entry, chunks_of
from agent.core.transfer.progress import Progress
from agent.core.transfer.scan import signature_of
from agent.core.transfer.workers import Workers

PARTIAL_PREFIX = ".mayfly-partial-"
_DONE = b"\x01"


@dataclass
class Pull:
    """One download. A file appears under its name only when it is whole and checked."""

    store: Readable
    target: Path
    progress: Progress = field(default_factory=Progress)
    cache: HashCache = field(default_factory=HashCache)

    def run(self, entries: Sequence[Entry]) -> None:
        """Downloads the entries. Files that could not be fetched are named in `progress.failed`."""
        self._root = os.path.realpath(self.target)
        self._make_folders(entries)
        files = [entry for entry in entries if entry.kind == "file"]
        self.progress.total_bytes += sum(entry.size for entry in files)
        try:
            with Workers(self.progress) as self._workers:
                self._start(files)
                self._workers.finish()
        finally:
            self.cache.save()
        # Links come last, so that nothing is ever written through one.
        for entry in entries:
            if entry.kind == "link":
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._local(entry))
                os.symlink(entry.link, self._local(entry))
        for entry in sorted((e for e in entries if e.kind == "dir"), key=lambda e: -len(e.path)):
            _set_metadata(self._local(entry), entry)

    def _local(self, entry: Entry) -> str:
        return f"{self._root}/{entry.path}"

    def _make_folders(self, entries: Sequence[Entry]) -> None:
        folders = set()
        for entry in entries:
            if "\0" in entry.path or not {"", ".", ".."}.isdisjoint(entry.path.split("/")):
                raise TransferError(f"Refusing {entry.path!r}: it is not a path inside the tree.")
            folders.add(entry.path if entry.kind == "dir" else entry.path.rpartition("/")[0])
        for folder in sorted(folders):
            local = os.path.normpath(f"{self._root}/{folder}")
            if os.path.realpath(local) != local:
                raise TransferError(f"Refusing to write through the link at {local}. Remove it.")
            os.makedirs(local, exist_ok=True)
            if not os.access(local, os.W_OK):  # read-only from an earlier pull
                os.chmod(local, 0o700)

    def _start(self, files: Sequence[Entry]) -> None:
        workers, unchanged = self._workers, []
        packs: dict[str, list[Entry]] = defaultdict(list)
        for entry in files:
            if self._is_here(entry, may_read=False):
                unchanged.append(entry)
            elif entry.is_packed:
                packs[entry.key].append(entry)
            else:
                workers.start(workers.files, [entry.path], self._pull_file, entry)
        self.progress.skip(unchanged)
        for members in packs.values():
            workers.start(workers.packs, [m.path for m in members], self._pull_pack, members)

    def _is_here(self, entry: Entry, may_read: bool) -> bool:
        local = self._local(entry)
        try:
            info = os.lstat(local)
        except FileNotFoundError:
            return False
        if not stat.S_ISREG(info.st_mode) or info.st_size != entry.size:
            return False
        signature = signature_of(info)
        identity = self.cache.get(local, signature)
        if identity is None and may_read and entry.hash:
            identity = hash_file(local, entry.size, self._workers)
            self.cache.note_read(local, signature, identity)
        if identity != _identity(entry):
            return False
        if info.st_mode & 0o777 != entry.mode or info.st_mtime_ns != entry.mtime_ns:
            _set_metadata(local, entry)
        return True

    def _pull_pack(self, members: Sequence[Entry]) -> None:
        wanted = []
        for member in members:
            if self._is_here(member, may_read=True):
                self.progress.skip([member])
            else:
                wanted.append(member)
        if wanted:
            _until_intact([wanted[0].key], lambda key: self._unpack(key, wanted))

    def _unpack(self, key: str, members: Sequence[Entry]) -> None:
        start = min(member.offset for member in members)
        end = max(member.offset + member.size for member in members)
        data = memoryview(b"".join(self.store.read(key, start, end - start)))
        pieces = [data[m.offset - start : m.offset - start + m.size] for m in members]
        if any(hash_bytes(piece) != m.hash for m, piece in zip(members, pieces)):
            raise self._mismatch(key)
        self._workers.in_turn(self._write_all, key, members, pieces)
        self.progress.advance(sum(member.size for member in members))

    def _write_all(self, key: str, members: Sequence[Entry], pieces: Sequence[memoryview]) -> None:
        partial_name = PARTIAL_PREFIX + key.rpartition("/")[2]
        for member, piece in zip(members, pieces):
            partial = f"{self._local(member).rpartition('/')[0]}/{partial_name}"
            with _open_partial(partial, os.O_TRUNC) as descriptor:
                _write(descriptor, piece, 0)
                self._put_in_place(descriptor, partial, member)

    def _pull_file(self, entry: Entry) -> None:
        if self._is_here(entry, may_read=True):
            self.progress.skip([entry])
            return
        name = hash_bytes(f"{entry.path} {_identity(entry)}".encode())
        partial = f"{os.path.dirname(self._local(entry))}/{PARTIAL_PREFIX}{name}"
        # A plain file that a later upload replaced was first set aside under its hash.
        keys = [entry.key, layout.content(entry.hash)] if entry.hash else [entry.key]
        with _open_partial(partial) as descriptor:
            try:
                _until_intact(keys, lambda key: self._fetch_chunks(key, entry, descriptor))
            except BaseException:
                if os.fstat(descriptor).st_size <= entry.size:  # no chunk is worth keeping
                    os.unlink(partial)
                raise
            os.ftruncate(descriptor, entry.size)
            self._put_in_place(descriptor, partial, entry)

    def _fetch_chunks(self, key: str, entry: Entry, descriptor: int) -> None:
        """Downloads the chunks that the partial file lacks.

        Past the file's end, the partial file has one byte for each chunk, which says whether an
        earlier attempt finished it.
        """
        chunks = list(chunks_of(replace(entry, key=key)))

        def fetch(number: int) -> None:
            chunk = chunks[number]
            if os.pread(descriptor, 1, entry.size + number) == _DONE and (
                not chunk.hash
                or hash_blocks(read_span(descriptor, chunk.in_file, chunk.length)) == chunk.hash
            ):
                self.progress.advance(skipped_bytes=chunk.length)
                return
            received = hash_blocks(self._copy(chunk, descriptor))
            if chunk.hash and received != chunk.hash:
                self.progress.advance(-chunk.length)
                raise self._mismatch(chunk.key)
            if len(chunks) > 1:
                _write(descriptor, _DONE, entry.size + number)

        self._workers.each_chunk(fetch, range(len(chunks)))
        if not entry.hash:
            found = self.store.stat(key)
            if found is None or not found.still_is(entry.size, entry.version):
                os.ftruncate(descriptor, 0)
                raise TransferError(f"{key} has changed in the store since it was listed.")

    def _copy(self, chunk: Chunk, descriptor: int) -> Iterator[bytes]:
        offset = chunk.in_file
        for block in self.store.read(chunk.key, chunk.in_object, chunk.length):
            _write(descriptor, block, offset)
            offset += len(block)
            self.progress.advance(len(block))
            yield block

    def _put_in_place(self, descriptor: int, partial: str, entry: Entry) -> None:
        local = self._local(entry)
        _set_metadata(descriptor, entry)
        os.replace(partial, local)
        self.cache.note_written(local, signature_of(os.fstat(descriptor)), _identity(entry))
        self.progress.moved.append(entry)

    def _mismatch(self, key: str) -> CorruptObjectError:
        return CorruptObjectError(
            f"{key} in {self.store.name} does not match its manifest: something changed it there. "
            "If it is an input, send it again with `launcher upload --force`."
        )


def _until_intact(keys: Sequence[str], fetch: Callable[[str], None]) -> None:
    errors: list[Exception] = []
    for key in list(keys) * SEND_ATTEMPTS:
        try:
            return fetch(key)
        except (CorruptObjectError, MissingObjectError) as error:
            errors.append(error)
    raise errors[0]


def _identity(entry: Entry) -> str:
    return entry.hash or f"{entry.key} {entry.version} {entry.mtime_ns}"


@contextlib.contextmanager
def _open_partial(path: str, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _write(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, data[written:], offset + written)


def _set_metadata(file: str | int, entry: Entry) -> None:
    os.chmod(file, entry.mode & 0o777)
    os.utime(file, ns=(entry.mtime_ns, entry.mtime_ns))
