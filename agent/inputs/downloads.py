"""Fetches a run's files from the web, and checks each against what the launcher saw."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from agent.core.errors import TransferError
from agent.core.records.run import Download
from agent.core.store.web import Link, Web
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.local_files import read_span
from agent.core.transfer.manifest import Entry
from agent.core.transfer.progress import Progress
from agent.core.transfer.pull import PARTIAL_PREFIX, Pull
from agent.core.transfer.workers import Workers

# Below this, asking whether a server has ranges costs more than they could save.
RANGED_FROM_BYTES = 8 * 1024 * 1024


def download_all(
    downloads: Sequence[Download], variables: Mapping[str, str], project: Path, progress: Progress
) -> None:
    web = Web(
        {
            item.url: Link(
                variables.get(item.url_variable, item.url),
                variables.get(item.token_variable, "").strip(),
            )
            for item in downloads
        }
    )
    ranged: list[Entry] = []

    def fetch_or_defer(item: Download) -> None:
        is_hashed = bool(item.sha256 or item.git_sha1)
        if not is_hashed or (item.size or 0) >= RANGED_FROM_BYTES:
            found = web.probe(item.url)
            if not is_hashed and (found.size, found.version) != (item.size, item.version):
                raise TransferError(f"{item.url} has changed since the run was spawned.")
            if found.has_ranges and found.size is not None:
                entry = Entry(item.path, size=found.size, key=item.url, version=found.version)
                entry.mtime_ns = time.time_ns()
                ranged.append(entry)
                return
        _stream(web, item, project / item.path, progress)

    _for_each(downloads, fetch_or_defer, progress)
    Pull(web, project, progress).run(ranged)
    progress.raise_if_failed()
    _for_each(downloads, lambda item: _check(item, project / item.path), progress)


def _for_each(
    downloads: Sequence[Download], task: Callable[[Download], None], progress: Progress
) -> None:
    with Workers(progress) as workers:
        for item in downloads:
            workers.start(workers.packs, [item.path], task, item)
        workers.finish()
    progress.raise_if_failed()


def _stream(web: Web, item: Download, target: Path, progress: Progress) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(PARTIAL_PREFIX + hash_bytes(item.path.encode()))

    def attempt() -> None:
        with partial.open("wb") as file:
            for block in web.read_whole(item.url):
                progress.advance(file.write(block))

    web.retrying(item.url, attempt)
    partial.replace(target)
    progress.total_bytes += target.stat().st_size
    progress.moved.append(Entry(item.path))


def _check(item: Download, file: Path) -> None:
    size = file.stat().st_size
    if item.size not in (None, size):
        raise TransferError(f"{item.url} gave {size} bytes where {item.size} were expected.")
    if expected := item.sha256 or item.git_sha1:
        hasher = hashlib.sha256() if item.sha256 else hashlib.sha1(b"blob %d\0" % size)
        with file.open("rb") as opened:
            for block in read_span(opened.fileno(), 0, size):
                hasher.update(block)
        if hasher.hexdigest() != expected:
            raise TransferError(
                f"{item.url} has {hasher.name} {hasher.hexdigest()}, not {expected}."
            )
