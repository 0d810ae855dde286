"""Finds a secret in the ways in which programs spell one out: escaped, quoted or encoded."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Iterator
from functools import cached_property
from html.entities import codepoint2name

MIN_ENCODED_CHARACTERS = 8  # a shorter piece of base64 or hex turns up by chance
MIN_LINE_BYTES = 16  # of a secret that has several lines
_PIECE = re.compile(r"[A-Za-z0-9]+|\\+|.", re.DOTALL)
_ESCAPE = r"\\{1,8}"  # each further layer of quoting doubles the backslashes
_OTHER_SPELLINGS = {
    " ": [r"\+"],
    "'": [r"'\\{1,4}''", r"""'\\{0,3}"'\\{0,3}"'""", "''", "&apos;"],
    '"': ['""'],
    **{character: [_ESCAPE + letter] for character, letter in zip("\n\r\t\b\f", "nrtbf")},
    "\n": [_ESCAPE + "n", r"\r\n"],
}


class Spelling:
    """`clue` is in every match. Looking for it is far quicker than the pattern, and spares it."""

    def __init__(self, clue: bytes, secret: str = "") -> None:
        """With a secret, any of its characters may be escaped. Without, the clue may be wrapped."""
        self.clue, self._secret = clue, secret

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        if self._secret:
            return re.compile(os.fsencode("".join(map(_escaped, _PIECE.findall(self._secret)))))
        return re.compile(rb"(?:\r?\n)?".join(re.escape(bytes([byte])) for byte in self.clue))


def spellings_of(secret: bytes) -> Iterator[Spelling]:
    if not secret.isalnum():
        yield _with_escapes(secret)
    yield from map(Spelling, _encodings(secret))
    if b"\n" in secret:  # a logger may put its prefix before each line
        lines = (line.strip() for line in secret.splitlines())
        yield from (_with_escapes(line) for line in lines if len(line) >= MIN_LINE_BYTES)


def _with_escapes(secret: bytes) -> Spelling:
    longest_word = max(re.findall(rb"[A-Za-z0-9]+", secret), key=len, default=b"")
    return Spelling(longest_word, os.fsdecode(secret))


def _encodings(secret: bytes) -> list[bytes]:
    """Hex, and base64 at each offset, less the characters that also depend on the neighbours."""
    forms = [secret.hex().encode(), secret.hex().upper().encode()]
    for offset in range(3):
        first, last = -(-offset * 8 // 6), (offset + len(secret)) * 8 // 6
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            forms.append(encode(bytes(offset) + secret)[first:last])
    # The hex of a short secret can be all digits, as a job's numbers are.
    least = MIN_ENCODED_CHARACTERS
    return [f for f in dict.fromkeys(forms) if len(f) >= (2 * least if f.isdigit() else least)]


def _escaped(piece: str) -> str:
    """A pattern for a word, a run of backslashes, or one other character."""
    if piece.isascii() and piece.isalnum():
        return piece
    character, code, data = piece[0], ord(piece[0]), os.fsencode(piece[0])
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    numbered = [
        "".join(f"%(?:25)?{byte:02x}" for byte in data),
        "".join(f"{_ESCAPE}(?:x{byte:02x}|{byte:03o})" for byte in data),
        "".join(f"{_ESCAPE}u{unit}" for unit in units),
        rf"{_ESCAPE}(?:x{code:02x}|U{code:08x}|u\{{{code:x}\}})",
        f"&(?:#0*{code}|#x0*{code:x}|{codepoint2name.get(code, '#')});",
    ]
    coded = f"(?i:{'|'.join(numbered)})"
    if character == "\\":
        return rf"(?:{coded}|\\){{{len(piece)},{8 * len(piece)}}}"
    others = _OTHER_SPELLINGS.get(character, [])
    return f"(?:{'|'.join([coded, *others])}|\\\\{{0,7}}{re.escape(character)})"
