"""Reads points from a table, as a spreadsheet or pandas saves it, or as it is typed."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence

from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.launch.parameters import MAX_RUNS, MODEL, Point, check_names
from launcher.launch.search.decimal_commas import Cell, with_decimal_points

_DELIMITERS = ",;\t|"
# Before the header there may be empty rows, comments, and Excel's note of the delimiter.
_PREAMBLE = re.compile(r'(?:(?:(?:[^\S\n]|[,;|"])*+|[ "]*(?:#|sep=).*)(?:\n|\Z))*+', re.I)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_FORMULA_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")

Row = tuple[int, list[str]]  # its line and its cells


def csv_points(text: str, source: str, reporter: Reporter) -> list[tuple[int, Point]]:
    """Returns each point with its line."""
    preamble = found[0] if (found := _PREAMBLE.match(text)) else ""
    text = text[len(preamble) :]
    # No name has one of these in it, so the header shows which is the delimiter.
    delimiter = max(_DELIMITERS, key=text.partition("\n")[0].count)
    rows = _rows(text, delimiter, preamble.count("\n"), source, reporter)
    header_line, header = next(rows, (0, []))
    # A header that comes again is from files that were joined.
    body = list(itertools.islice((row for row in rows if row[1] != header), MAX_RUNS + 1))
    named = {index: name for index, name in enumerate(header) if name}
    _check_header(list(named.values()), body, f"{source}, line {header_line}: ")
    for line, cells in body:
        _check_row(cells, header, delimiter, f"{source}, line {line}: ")
    columns = {name: [Cell(line, cells[n]) for line, cells in body] for n, name in named.items()}
    values = with_decimal_points(columns, delimiter, source, reporter)
    for name, texts in values.items():
        _warn_of_odd_cell(name, texts, body, source, reporter)
    return [(line, {name: values[name][n] for name in values}) for n, (line, _) in enumerate(body)]


def _rows(
    text: str, delimiter: str, lines_before: int, source: str, reporter: Reporter
) -> Iterator[Row]:
    """The rows that hold something, without their empty cells at the end."""
    # The strict reader finds a quote that is never closed, but takes no space after one that is.
    blank = rf"[^\S\n{re.escape(delimiter)}]"
    text = re.sub(rf'"{blank}++(?=[{re.escape(delimiter)}\n]|\Z)', '"', text)
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while (index := reader.line_num) < len(lines):
        line = lines_before + index + 1
        try:
            cells = [cell.strip().lstrip("\ufeff") for cell in next(reader)]
        except csv.Error as error:
            raise ConfigError(
                f"{source}, line {line}: {error}. Close each quote, and write a quote inside a "
                'quoted cell as "".'
            ) from None
        while cells and not cells[-1]:
            cells.pop()
        if lines[index].lstrip().startswith("#") and not _FORMULA_ERROR.fullmatch(cells[0]):
            reporter.warn(f"{source}, line {line} is skipped as a comment. Quote a value with a #.")
        elif cells and not re.fullmatch(r"[-=_]{3,}", "".join(cells)):  # or is a ruled line
            yield line, cells


def _check_header(names: Sequence[str], body: Sequence[Row], where: str) -> None:
    is_title = len(names) == 1 and body and len(body[0][1]) > 1 and body[0][1][0][:1].isalpha()
    if is_title or any(_NUMBER.fullmatch(name.replace(",", ".")) for name in names):
        raise ConfigError(
            f"{where}the first row must be a header that names each column, such as lr,width. "
            "Add one, or remove what is above it."
        )
    check_names((name for name in names if name != MODEL), where)
    if names.count(MODEL) > 1:
        raise ConfigError(f"{where}{MODEL} is given twice. Give each parameter once.")


def _warn_of_odd_cell(
    name: str, texts: Sequence[str], body: Sequence[Row], source: str, reporter: Reporter
) -> None:
    """It may be a note such as n/a, or a value that the script knows, such as auto."""
    odd = [index for index, text in enumerate(texts) if not _NUMBER.fullmatch(text)]
    if 0 < len(odd) <= len(texts) / 2:
        reporter.warn(
            f"{source}, line {body[odd[0]][0]}: {name} is {texts[odd[0]]!r:.40}, among numbers. "
            "The job gets it as it is, so check that it is meant."
        )


def _check_row(cells: Sequence[str], header: Sequence[str], delimiter: str, where: str) -> None:
    for index, (name, cell) in enumerate(itertools.zip_longest(header, cells)):
        is_row_number = index == 0 and cell.isdigit()  # pandas gives that column no name
        if cell and not name and not is_row_number:
            fix = ", write decimals with a point" if delimiter == "," else ""
            raise ConfigError(
                f"{where}{cell!r:.40} is in column {index + 1}, which has no name. Name it in the "
                f"header{fix}, or quote a value that holds {delimiter!r}."
            )
        if name and not cell:
            raise ConfigError(
                f"{where}there is no value for {name}. Fill it in, or remove its row or column."
            )
        if name and _FORMULA_ERROR.fullmatch(cell):
            raise ConfigError(f"{where}{name} is {cell}, a spreadsheet's error. Mend its formula.")
