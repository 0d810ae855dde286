"""Notes on the local disk what an upload has sent, so that it can go on after a kill."""

from __future__ import annotations

import contextlib
import threading
from pathlib import Path
from typing import Union

import msgspec

from agent.core.transfer.manifest import Entry
from agent.core.transfer.scan import Signature


class Sent(msgspec.Struct, tag=True):
    entries: list[Entry]


class Begun(msgspec.Struct, tag=True):
    key: str
    upload_id: str  # empty once that upload is over
    signature: Signature


class Part(msgspec.Struct, tag=True):
    upload_id: str
    number: int
    receipt: str
    hash: str
    is_proven: bool = False  # the receipt is the MD5 of the part


_Line = Union[Sent, Begun, Part]


class Journal:
    """It only gives hints: the store is asked before anything in it is believed."""

    def __init__(self, file: Path | None = None) -> None:
        self.sent: dict[str, Entry] = {}
        self.uploads: dict[str, Begun] = {}
        self.parts: dict[tuple[str, int], Part] = {}
        self._file = file
        self._lock = threading.Lock()
        if file:
            decoder = msgspec.json.Decoder(_Line)
            with contextlib.suppress(OSError), file.open("rb") as lines:
                for line in lines:
                    with contextlib.suppress(msgspec.DecodeError):  # a kill may cut a line short
                        self._apply(decoder.decode(line))

    def note(self, line: _Line) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._apply(line)
            if self._file:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with self._file.open("ab") as lines:
                    lines.write(b"\n" + msgspec.json.encode(line))

    def discard(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.unlink()

    def _apply(self, line: _Line) -> None:
        if isinstance(line, Sent):
            self.sent.update((entry.path, entry) for entry in line.entries)
        elif isinstance(line, Part):
            self.parts[line.upload_id, line.number] = line
        elif line.upload_id:
            self.uploads[line.key] = line
        else:
            self.uploads.pop(line.key, None)
