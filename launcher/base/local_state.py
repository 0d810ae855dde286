"""What the launcher keeps on this machine, outside any project."""

import os
from pathlib import Path

import platformdirs

from agent.core.transfer.hash_cache import HashCache
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.journal import Journal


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
