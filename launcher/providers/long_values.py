"""Sends values that are too long for a cloud in pieces, which the pod's entrypoint joins.

The pieces are the base64 of NAME=value entries that each end with a NUL, so no cloud can spoil
white space at a cut, and the pod never sees a part of a value under its real name.
"""

import base64
import textwrap
from collections.abc import Mapping

PREFIX = "MAYFLY_LONG_"  # followed by three digits, so that bash lists the pieces in order


def too_long(variables: Mapping[str, str], most_bytes: int) -> list[str]:
    return [name for name, value in variables.items() if len(_as_bytes(value)) > most_bytes]


def split(variables: Mapping[str, str], most_bytes: int) -> dict[str, str]:
    names = too_long(variables, most_bytes)
    entries = b"".join(_as_bytes(f"{name}={variables[name]}\0") for name in names)
    pieces = textwrap.wrap(base64.b64encode(entries).decode(), most_bytes)
    kept = {name: value for name, value in variables.items() if name not in names}
    return kept | {f"{PREFIX}{number:03d}": piece for number, piece in enumerate(pieces)}


def join(variables: Mapping[str, str]) -> dict[str, str]:
    pieces = sorted(name for name in variables if name.startswith(PREFIX))
    packed = base64.b64decode("".join(variables[name] for name in pieces))
    entries = packed.decode(errors="surrogateescape").split("\0")[:-1]
    kept = {name: value for name, value in variables.items() if name not in pieces}
    return kept | dict(entry.split("=", 1) for entry in entries)


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
