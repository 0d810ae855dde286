"""Turns a job's terminal output into lines for the log, without the redrawing of progress bars."""

from __future__ import annotations

import re
from collections.abc import Callable

MAX_LINE_BYTES = 64 * 1024
MAX_PROGRESS_CHARACTERS = 200
MAX_ADVICE_CHARACTERS = 300
_CURSOR_UP = b"\x1b[A"
_CUT = b" [...] "
# Whole escape sequences first, then single controls: C0, C1, C1 as a raw byte, and the marks that
# turn the direction of text.
_CONTROLS = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|(?:\x1b[]PX^_]|\x9d)[^\x07\x1b\x9c\n]*(?:\x07|\x1b\\|\x9c)"
    r"|\x1b[()][0-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\udc80-\udc9f\u202a-\u202e\u2066-\u2069]"
)
_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")


class Condenser:
    """Keeps only the last state of a progress bar. It holds back one unfinished line at most."""

    def __init__(self) -> None:
        self._open = b""  # the line that has not ended yet
        self._latest = b""

    def latest(self, mask: Callable[[bytes], bytes]) -> str:
        """The line or progress bar that the job showed last. It is masked before it is cut."""
        end = mask(self._latest)[-4 * MAX_PROGRESS_CHARACTERS :]
        return printable(end).strip()[:MAX_PROGRESS_CHARACTERS]

    def feed(self, data: bytes) -> bytes:
        """Returns the lines that this data completes, as valid UTF-8."""
        ended, newline, rest = (self._open + data).rpartition(b"\n")
        carriage_return = b"\r" if rest.endswith(b"\r") else b""
        self._open = _shortened(_last_drawing(rest) + carriage_return)
        last_line = _last_drawing(ended[ended.rfind(b"\n") + 1 :])
        self._latest = self._open.strip() or last_line.strip() or self._latest
        lines = ended + newline
        if b"\r" in lines or _CURSOR_UP in lines:
            drawn = map(_last_drawing, ended.split(b"\n"))
            # A nested bar goes down a line, draws, and comes up again.
            lines = b"".join(line + b"\n" for line in drawn if not _is_nested_bar(line))
        return _as_utf8(lines)

    def flush(self) -> bytes:
        line, self._open = self._open.rstrip(b"\r"), b""
        return _as_utf8(line + b"\n") if line else b""


def printable(data: bytes) -> str:
    return without_controls(data.decode(errors="replace"))


def without_controls(text: str) -> str:
    """Removes all that a terminal would obey, except tabs and newlines."""
    return _CONTROLS.sub("", text)


def with_only_colours(text: str) -> str:
    return _CONTROLS.sub(lambda found: found[0] if _COLOUR.fullmatch(found[0]) else "", text)


def _last_drawing(line: bytes) -> bytes:
    return line.rstrip(b"\r").rpartition(b"\r")[2]


def _is_nested_bar(line: bytes) -> bool:
    return line.endswith(_CURSOR_UP)


def _shortened(line: bytes) -> bytes:
    half = MAX_LINE_BYTES // 2
    return line if len(line) <= MAX_LINE_BYTES + len(_CUT) else line[:half] + _CUT + line[-half:]


def _as_utf8(data: bytes) -> bytes:
    return data if data.isascii() else data.decode(errors="replace").encode()


def shortened(sentence: str, characters: int) -> str:
    """Cut out the middle, since a warning ends with what to do about it."""
    if len(sentence) <= characters:
        return sentence
    end = min(characters // 3, MAX_ADVICE_CHARACTERS)
    return f"{sentence[: characters - end - 5]} ... {sentence[-end:]}"
