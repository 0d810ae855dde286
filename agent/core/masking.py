"""Keeps secrets out of a stream of output."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import cached_property

MASK = "***"
MIN_SECRET_BYTES = 4  # masking "1" would wreck the log and hide nothing


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        encoded = {os.fsencode(secret.strip()) for secret in secrets}
        self._secrets = sorted((s for s in encoded if len(s) >= MIN_SECRET_BYTES), key=len)[::-1]
        self._held = b""

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(map(re.escape, self._secrets)) or rb"(?!)")

    def mask(self, text: str) -> str:
        return os.fsdecode(self._replace(os.fsencode(text)))

    def shows_in(self, data: bytes) -> bool:
        return any(secret in data for secret in self._secrets)

    def feed(self, data: bytes) -> bytes:
        """Returns the data with its secrets masked.

        An end that could be the start of a secret is held back until the next call, or `flush`.
        """
        data = self._held + data
        cut = min((_open_start(data, secret) for secret in self._secrets), default=len(data))
        if cut < len(data):
            spanning = (
                m.start() for m in self._pattern.finditer(data) if m.start() < cut < m.end()
            )
            cut = next(spanning, cut)
        self._held = data[cut:]
        return self._replace(data[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._replace(held)

    def _replace(self, data: bytes) -> bytes:
        if not self.shows_in(data):  # far quicker than the pattern
            return data
        return self._pattern.sub(MASK.encode(), data)


def _open_start(data: bytes, secret: bytes) -> int:
    """Returns where the data's end begins to spell out this secret, or else the data's length."""
    start = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
    while start >= 0 and not secret.startswith(data[start:]):
        start = data.find(secret[:1], start + 1)
    return len(data) if start < 0 else start
