"""Versioned JSON records."""

from __future__ import annotations

import gzip
import zlib
from typing import ClassVar, TypeVar

import msgspec

from agent import __version__
from agent.core.errors import RecordError

FORMAT = 1
GZIP_LEVEL, GZIP_WBITS = 1, 31  # with these bits, zlib reads and writes gzip


class Record(msgspec.Struct, kw_only=True):
    """Anything kept in the store. Readers ignore fields that they do not know."""

    NEWEST_FORMAT: ClassVar[int] = FORMAT

    format: int = FORMAT


R = TypeVar("R", bound=Record)


def encode(record: Record, key: str) -> bytes:
    data = msgspec.json.encode(record)
    if key.endswith(".gz"):
        return gzip.compress(data, compresslevel=GZIP_LEVEL, mtime=0)
    return msgspec.json.format(data) + b"\n"


def decode(data: bytes, kind: type[R], key: str) -> R:
    try:
        if key.endswith(".gz"):
            data = gzip.decompress(data)
        version = msgspec.json.decode(data, type=Record).format
        if version > kind.NEWEST_FORMAT:
            raise RecordError(
                f"{key} has format {version}, and Mayfly {__version__} reads up to format "
                f"{kind.NEWEST_FORMAT}. Upgrade Mayfly, then run `launcher build-push` again."
            )
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, OSError, EOFError, zlib.error) as error:
        raise RecordError(f"{key} is damaged: {error}") from error
