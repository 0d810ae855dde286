"""Reads points from JSON Lines, or from a JSON array."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

from launcher.base.errors import ConfigError
from launcher.launch.search.text_file import line_at

_BETWEEN_POINTS = re.compile(r"(?:[\s,\ufeff]|(?:#|//).*)*+")


class _Float(float):
    """Keeps its spelling, so that the job gets 1e-4 as the file has it."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def is_json(text: str) -> bool:
    return text.startswith(("{", "["), _skip(text, 0))


def json_points(text: str, source: str) -> Iterator[tuple[int, object]]:
    """Yields each point with its line. A point may span several lines."""
    decoder = json.JSONDecoder(parse_float=_Float, object_pairs_hook=_without_repeats)
    offset = start = _skip(text, 0)
    is_array = text.startswith("[", start)
    offset += is_array
    while (offset := _skip(text, offset)) < len(text):
        if is_array and text[offset] == "]" and _skip(text, offset + 1) == len(text):
            return
        line, is_first = line_at(text, offset), offset == start
        try:
            point, offset = decoder.raw_decode(text, offset)
            is_alone = is_first and _skip(text, offset) == len(text)
            if is_alone and point and all(map(_is_column, point.values())):
                raise ValueError("this one object seems to hold all the points")
            yield line, _as_text(point) if isinstance(point, dict) else point
        except (ValueError, RecursionError) as error:
            # A line that lacks its closing brace is noticed only on the next one.
            seen_at = getattr(error, "lineno", line)
            at = f" on line {seen_at}" if seen_at != line else ""
            raise ConfigError(
                f"{source}, line {line}: {getattr(error, 'msg', error)}{at}. Write one JSON object "
                'on each line, such as {"lr": 0.1, "act": "relu"}.'
            ) from None
    if is_array:
        raise ConfigError(f"{source} ends before the ] of its array. Is it cut short?")


def _skip(text: str, offset: int) -> int:
    found = _BETWEEN_POINTS.match(text, offset)
    return found.end() if found else offset


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, times in Counter(name.strip() for name, _ in pairs).items():
        if times > 1:
            raise ValueError(f"{name} is given twice")
    return {name.strip(): value for name, value in pairs}


def _is_column(value: object) -> bool:
    """pandas writes a column as an object with the keys "0", "1" and so on."""
    return isinstance(value, list) or (isinstance(value, dict) and "0" in value)


def _as_text(value: object) -> object:
    """Each value as JSON spells it, and a string without its quotes."""
    if isinstance(value, dict) and value:
        return {name: _as_text(each) for name, each in value.items()}
    if isinstance(value, _Float):
        return value.text
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
