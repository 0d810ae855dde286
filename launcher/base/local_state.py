"""What the launcher keeps on this machine, outside any project."""

import os
from pathlib import Path

import platformdirs

from agent.core.transfer.hash_cache import HashCache
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.journal import Journal


def hash_cache(*scope: object) -> HashCache:
    return HashCache(cache_file("hashes", scope))


def journal(*scope: object) -> Journal:
    return Journal(cache_file("journals", scope))


def work_directory() -> Path:
    """Where local and docker pods work. Not a cache: it can hold results not yet saved."""
    return platformdirs.user_state_path("mayfly") / "work"


def cache_file(kind: str, scope: tuple[object, ...]) -> Path:
    return platformdirs.user_cache_path("mayfly") / kind / hash_bytes(os.fsencode(repr(scope)))
