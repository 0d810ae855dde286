"""Turns a line of the job's metrics file into named numbers and short texts."""

from __future__ import annotations

import json
import os
import re
from functools import lru_cache
from typing import Any, Union

from agent.core.condensing import printable
from agent.core.masking import Masker

MAX_NAME = 60
MAX_TEXT = 160
MAX_DEPTH = 4

Row = dict[str, Union[float, str]]

_decode = json.JSONDecoder(parse_int=float, strict=False).raw_decode
_PRINTF_NAN = re.compile(r"(?<=[:,\[])\s*(?:-?nan|(-?)(inf))(?=\s*[,}\]])")
_NUMBER = re.compile(r"(?i)[-+]?(\d+\.?\d*(e[-+]?\d\d?)?|nan|inf|infinity)")


class Parser:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self.name = lru_cache(4096)(lambda name: self._clean(name, MAX_NAME))

    def rows(self, line: bytes) -> list[Row] | None:
        """Parse a line's JSON objects, or return None. Several ranks can write to one line."""
        text = line.decode(errors="replace").strip("\ufeff\0 \t")
        objects = _objects(text)
        if objects is None:
            objects = _objects(
                _PRINTF_NAN.sub(lambda m: f"{m[1]}Infinity" if m[2] else "NaN", text)
            )
        return None if objects is None else [self._flattened(found, "", 1) for found in objects]

    def _flattened(self, found: dict[str, Any], prefix: str, depth: int) -> Row:
        row: Row = {}
        for key, value in found.items():
            if type(value) is float:
                row[self.name(prefix + key)] = value
            elif isinstance(value, dict):
                if depth < MAX_DEPTH:
                    row.update(self._flattened(value, f"{prefix}{key}/", depth + 1))
            elif isinstance(value, (str, bool)):
                text = self._clean(value if isinstance(value, str) else json.dumps(value), MAX_TEXT)
                row[self.name(prefix + key)] = float(text) if _NUMBER.fullmatch(text) else text
        return row

    def _clean(self, text: str, limit: int) -> str:
        """Mask the text before cutting it, or the start of a secret would stay."""
        masked = self._masker.mask(os.fsdecode(text.encode(errors="replace")))
        text = " ".join(printable(os.fsencode(masked)).split())
        return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-limit // 2 :]}"


def _objects(text: str) -> list[dict[str, Any]] | None:
    objects = []
    while text:
        try:
            found, end = _decode(text)
        except (ValueError, RecursionError):
            return None
        if not isinstance(found, dict):
            return None
        objects.append(found)
        text = text[end:].lstrip()
    return objects
