"""What the launcher keeps on this machine, outside any project."""

import contextlib
import os
import uuid
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs

from agent.core.transfer.hash_cache import HashCache
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.journal import Journal

T = TypeVar("T")


def hash_cache(*scope: object) -> HashCache:
    """The known hashes of local files. Calls with equal arguments share one cache."""
    return HashCache(cache_file("hashes", scope))


def journal(*scope: object) -> Journal:
    """The record from which an interrupted upload goes on."""
    return Journal(cache_file("journals", scope))


def work_directory() -> Path:
    """Where local and docker pods work. It is no cache, as it can hold unsaved results."""
    return platformdirs.user_state_path("mayfly") / "work"


def cache_file(kind: str, scope: tuple[object, ...]) -> Path:
    return platformdirs.user_cache_path("mayfly") / kind / hash_bytes(os.fsencode(repr(scope)))


def read_cached(file: Path, kind: type[T]) -> T | None:
    """None if the file is missing, or is not JSON of that kind."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError):
        return None


def write_cached(file: Path, data: bytes) -> None:
    """Another command sees the old file or the new one. A cache that cannot be kept is no error."""
    draft = file.with_suffix(f".{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
