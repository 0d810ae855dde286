"""Keeps secrets out of text, and out of a stream of output."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import cached_property

from agent.core.condensing import without_controls
from agent.core.spellings import Spelling, spellings_of

MASK = "***"
MIN_SECRET_BYTES = 4  # masking "1" would wreck the log and hide nothing
_PLAIN = bytes(range(0x20, 0x7F)) + b"\t\n"


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        encoded = {os.fsencode(secret.strip()) for secret in secrets}
        self._secrets = sorted((s for s in encoded if len(s) >= MIN_SECRET_BYTES), key=len)[::-1]
        self._held = b""

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(map(re.escape, self._secrets)) or rb"(?!)")

    @cached_property
    def _spellings(self) -> list[Spelling]:
        return [spelling for secret in self._secrets for spelling in spellings_of(secret)]

    def mask(self, text: str) -> str:
        try:
            return os.fsdecode(self.mask_lines(os.fsencode(text)))
        except UnicodeEncodeError:
            return self.mask_lines(text.encode(errors="replace")).decode(errors="replace")

    def mask_lines(self, data: bytes) -> bytes:
        """Masks every spelling. A line loses its colours only if they break up a secret."""
        if not (self._secrets and data):
            return data
        clean = _cleaned(data)
        if clean != data and self._replace_spellings(clean) != clean:
            data = b"\n".join(map(self._cleaned_if_secret, data.split(b"\n")))
        return self._replace_spellings(data)

    def shows_in(self, data: bytes) -> bool:
        """Whether a secret is there as it is."""
        return any(secret in data for secret in self._secrets)

    def feed(self, data: bytes) -> bytes:
        """Returns the data with its secrets masked where they stand as they are, which is quick.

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

    def _cleaned_if_secret(self, line: bytes) -> bytes:
        clean = _cleaned(line)
        return clean if clean != line and self._replace_spellings(clean) != clean else line

    def _replace_spellings(self, data: bytes) -> bytes:
        unwrapped = data.replace(b"\n", b"").replace(b"\r", b"")
        for spelling in self._spellings:
            if spelling.clue in unwrapped:
                data = spelling.pattern.sub(MASK.encode(), data)
        return self._replace(data)

    def _replace(self, data: bytes) -> bytes:
        if not self.shows_in(data):  # far quicker than the pattern
            return data
        return self._pattern.sub(MASK.encode(), data)


def _cleaned(data: bytes) -> bytes:
    if not data.translate(None, _PLAIN):
        return data
    return without_controls(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _open_start(data: bytes, secret: bytes) -> int:
    """Returns where the data's end begins to spell out this secret, or else the data's length."""
    start = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
    while start >= 0 and not secret.startswith(data[start:]):
        start = data.find(secret[:1], start + 1)
    return len(data) if start < 0 else start
