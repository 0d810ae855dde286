"""Decides what a comma in a table's number means: 0,001 is a fraction, and 64,64 may be a list."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter

_WITH_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_WITH_POINT = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_ONLY_A_FRACTION = re.compile(r"[-+]?(0,0\d+|\d+,\d+[eE][-+]?\d+)")
_LIST = re.compile(r"\d+(,\d+){2,}")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# No list has an item such as 000, and no script reads 1.234,5 or 10 000 as a number.
_THOUSANDS = re.compile(
    r"[-+]?[1-9]\d{0,2}((,\d{3})*,0\d\d(,\d{3})*|(,\d{3})+\.\d+|(\.\d{3})+,\d+|(\.\d{3}){2}"
    r"|(['\u2019\u00a0\u202f]\d{3})+([.,]\d+)?|( \d{3})* 0\d\d( \d{3})*)"
)


class Cell(NamedTuple):
    line: int
    text: str


def with_decimal_points(
    columns: Mapping[str, Sequence[Cell]], delimiter: str, source: str, reporter: Reporter
) -> dict[str, list[str]]:
    """The columns' values, with a point for each decimal comma."""
    texts = [cell.text for cells in columns.values() for cell in cells]
    has_points = any(_is_plainly(_WITH_POINT, text) for text in texts)
    # Spreadsheets turn to semicolons where the comma is the decimal mark.
    has_commas = not has_points and (
        delimiter == ";" or any(map(_ONLY_A_FRACTION.fullmatch, texts))
    )
    return {
        name: _column(name, cells, has_commas, source, reporter) for name, cells in columns.items()
    }


def _is_plainly(fraction: re.Pattern[str], text: str) -> bool:
    return bool(fraction.fullmatch(text) and not _MAYBE_THOUSANDS.fullmatch(text))


def _column(
    name: str, cells: Sequence[Cell], file_has_commas: bool, source: str, reporter: Reporter
) -> list[str]:
    texts = [cell.text for cell in cells]
    is_decimal = any(map(_ONLY_A_FRACTION.fullmatch, texts)) or (
        file_has_commas
        and any(_is_plainly(_WITH_COMMA, text) for text in texts)
        and not any(map(_LIST.fullmatch, texts))
    )
    for line, text in cells:
        is_unclear = _THOUSANDS.fullmatch(text) or (
            file_has_commas and _MAYBE_THOUSANDS.fullmatch(text)
        )
        if is_unclear and not (is_decimal and _WITH_COMMA.fullmatch(text)):
            raise ConfigError(
                f"{source}, line {line}: {name} is {text}, which can be read in more than one way. "
                "Write it with no mark between thousands, as 1000 or 1.5, and a list as [1,500]."
            )
    first = next((cell for cell in cells if _WITH_COMMA.fullmatch(cell.text)), None)
    if first is None:
        return texts
    where, fraction = f"{source}, line {first.line}: {name}", first.text.replace(",", ".")
    if not is_decimal:
        whole = f"{first.text.replace(',', '')} or " * bool(_MAYBE_THOUSANDS.fullmatch(first.text))
        reporter.warn(f"{where} is the text {first.text}. For a number, write {whole}{fraction}.")
        return texts
    reporter.say(f"{where} has decimal commas, so {first.text} is read as {fraction}.")
    return [text.replace(",", ".") if _WITH_COMMA.fullmatch(text) else text for text in texts]
