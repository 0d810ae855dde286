"""Unpacks zip and tar archives, never outside their destination.

tarfile's own "data" filter is missing from the Python of many base images.
"""

from __future__ import annotations

import gzip
import lzma
import os
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from agent.core.errors import TransferError
from agent.core.store.base import BLOCK_BYTES
from agent.core.transfer.progress import Progress
from agent.core.transfer.scan import is_within

# zipfile raises RuntimeError for an encrypted member, and tarfile KeyError for a broken link.
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
    *(EOFError, KeyError, RuntimeError),
)


class ArchiveMember(NamedTuple):
    name: str
    mode: int
    mtime: float
    content: IO[bytes] | None = None  # a folder has neither content nor link
    link: str = ""


def is_archive(file: Path) -> bool:
    return tarfile.is_tarfile(file) or zipfile.is_zipfile(file)


def unpack(archive: Path, destination: Path, progress: Progress) -> None:
    root = os.path.realpath(destination)
    os.makedirs(root, exist_ok=True)

    def refuse(name: str) -> TransferError:
        return TransferError(f"{archive.name} is refused: {name!r} leads outside its folder.")

    def place(member: ArchiveMember) -> str:
        path = os.path.normpath(os.path.join(root, member.name))
        if path != root:
            if not is_within(os.path.realpath(os.path.dirname(path)), root):
                raise refuse(member.name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if os.path.islink(path) or os.path.isfile(path):
                os.unlink(path)
        return path

    links = []
    try:
        for member in _members(archive):
            progress.advance()
            if member.link:
                links.append(member)
            elif member.content:
                with open(path := place(member), "xb") as file:
                    shutil.copyfileobj(member.content, file, BLOCK_BYTES)
                os.chmod(path, member.mode & 0o777 | 0o600)
                os.utime(path, (member.mtime, member.mtime))
            else:
                os.makedirs(place(member), exist_ok=True)
    except _DAMAGE as error:
        raise TransferError(f"{archive.name} is not a whole zip or tar archive: {error}") from None

    # Links come last, so that nothing is written through one. They are checked once all exist,
    # because one link can change where another leads.
    made = {}
    for member in links:
        if os.path.isdir(path := place(member)):  # members were to be written through it
            raise refuse(member.name)
        os.symlink(member.link, path)
        made[path] = member.name
    escaping = [path for path in made if not is_within(os.path.realpath(path), root)]
    for path in escaping:
        os.unlink(path)
    if escaping:
        raise refuse(made[escaping[0]])


def _members(archive: Path) -> Iterator[ArchiveMember]:
    # Tar is tried first, since a tar that ends with a zip file passes for a zip.
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for info in tar:
                if info.issym() or info.isdir():
                    yield ArchiveMember(info.name, info.mode, info.mtime, link=info.linkname)
                elif info.isfile() or info.islnk():
                    yield ArchiveMember(info.name, info.mode, info.mtime, tar.extractfile(info))
            _require_whole(tar)
        return
    with zipfile.ZipFile(archive) as zipped:
        for item in zipped.infolist():
            name, mode = item.filename.replace("\\", "/"), item.external_attr >> 16
            member = ArchiveMember(name, mode or 0o644, time.mktime((*item.date_time, 0, 0, -1)))
            if name.endswith("/"):
                yield member
            elif stat.S_ISLNK(mode):
                yield member._replace(link=os.fsdecode(zipped.read(item)))
            else:
                with zipped.open(item) as content:
                    yield member._replace(content=content)


def _require_whole(tar: tarfile.TarFile) -> None:
    """Raises if the archive is truncated.

    tarfile takes a truncation for the end, and stops reading before a compressor's checksum.
    """
    assert tar.fileobj
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it has no end marker")
    while tar.fileobj.read(BLOCK_BYTES):
        pass
