"""Finds the files of a local tree."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.manifest import Entry

# Size, mtime, ctime and inode. No program can set ctime back, so an edit always shows.
Signature = tuple[int, int, int, int]
Skip = Callable[[str, "os.DirEntry[str]"], bool]
_MODES = tuple(range(0o1000))  # files then share one object for a mode, which saves 32 bytes each


class Source(NamedTuple):
    """A file, folder or link on the local disk, as it was when it was scanned."""

    local: str
    entry: Entry  # if a file's `key` is set, it is to be stored as a plain object there
    signature: Signature
    may_grow: bool = False  # as of a log: send as many bytes as it had when it was scanned
    start: int = 0  # where in the local file the entry's bytes begin


def signature_of(info: os.stat_result) -> Signature:
    return info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino


def describe(local: str, path: str, info: os.stat_result) -> Source:
    """A file or a folder that will be called `path` in the manifest."""
    mode = _MODES[info.st_mode & 0o777]
    if stat.S_ISDIR(info.st_mode):
        entry = Entry(path, "dir", 0, mode, info.st_mtime_ns)
    else:
        entry = Entry(path, "file", info.st_size, mode, info.st_mtime_ns)
    return Source(local, entry, signature_of(info))


def scan(
    root: str,
    prefix: str = "",
    *,
    skip: Skip | None = None,
    follow: Callable[[str], bool] | None = None,
) -> Iterator[Source]:
    """Yields all below `root` but sockets, pipes and devices, with `prefix` before each path.

    Without `follow`, links are kept exactly as they are. With it, they are changed so that the tree
    can be moved: a link within the tree becomes relative, and a link out of it is replaced by its
    target if `follow(target)` is true.
    """
    real_root = os.path.realpath(root)

    def visit(folder: str, above: str, ancestors: tuple[str, ...]) -> Iterator[Source]:
        with os.scandir(folder) as listing:
            items = sorted(listing, key=lambda item: item.name)
        for item in items:
            path = above + _name_as_text(item.name, items)
            if skip and skip(path, item):
                continue
            local = item.path
            if item.is_symlink():
                target, link = os.path.realpath(local), os.readlink(local)
                if follow and is_within(target, real_root):
                    here = os.path.dirname(path[len(prefix) :])
                    if leaves_tree(here, link):
                        link = os.path.relpath(target, os.path.join(real_root, here))
                elif (
                    follow
                    and os.path.exists(target)
                    and not any(is_within(ancestor, target) for ancestor in ancestors)
                    and follow(target)
                ):
                    local, link = target, ""
                if link:
                    yield Source(local, Entry(path, "link", link=_as_text(link)), (0, 0, 0, 0))
                    continue
            with contextlib.suppress(FileNotFoundError):  # deleted since it was listed
                info = item.stat()
                if stat.S_ISDIR(info.st_mode):
                    yield describe(local, path, info)
                    yield from visit(local, f"{path}/", (*ancestors, local))
                elif stat.S_ISREG(info.st_mode):
                    yield describe(local, path, info)

    return visit(real_root, prefix, (real_root,))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def leaves_tree(folder: str, link: str) -> bool:
    """Whether a link in this folder of a tree would break if the tree were moved."""
    return os.path.normpath(os.path.join(folder, link)).split("/")[0] in ("", "..")


def _name_as_text(name: str, beside: Sequence[os.DirEntry[str]]) -> str:
    text = _as_text(name)
    if text != name and (len(text.encode()) > 255 or any(item.name == text for item in beside)):
        return f"{text[:50]}-{hash_bytes(os.fsencode(name))}"
    return text


def _as_text(name: str) -> str:
    """Keys and JSON hold only Unicode, so a byte that is not UTF-8 is written %XX."""
    if name.isascii():
        return name
    return re.sub("[\udc80-\udcff]", lambda found: f"%{ord(found[0]) - 0xDC00:02X}", name)
