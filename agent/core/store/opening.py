"""Opens the store at an address."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.store.address import StoreAddress
from agent.core.store.base import Store
from agent.core.store.directory import DirectoryStore


def open_store(
    address: StoreAddress,
    clock: Clock = SYSTEM_CLOCK,
    notify: Callable[[str], None] = lambda message: None,
) -> Store:
    """`notify` is told why, when the store makes a call wait for long."""
    if not address.is_s3:
        return DirectoryStore(Path(address.url))
    from agent.core.store.s3 import S3Store  # a folder needs no HTTP client

    return S3Store(address, clock, notify)
