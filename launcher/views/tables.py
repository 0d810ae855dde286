"""Prints tables, and lets the user pick rows from one. A cell is plain text, never markup."""

import re
import shutil
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import click
from rich.cells import cell_len
from rich.console import Console
from rich.style import Style
from rich.table import Table
from rich.text import Text

from launcher.base.errors import ConfigError
from launcher.terminal.output import echo, say

T = TypeVar("T")

PAGE_ROWS = 15
MAX_WRAPPED_ROWS = 200  # rich takes a millisecond to lay out each
_DISPENSABLE = ("MBIT/S", "CUDA", "N", "STOCK", "ID", "REGION")  # columns, the least useful first


def print_table(
    headers: Sequence[str], rows: Sequence[Sequence[str | Text]], err: bool = False
) -> None:
    if len(rows) > MAX_WRAPPED_ROWS:
        echo(_unwrapped([[Text(header, style="bold") for header in headers], *rows]), err=err)
        return
    table = Table(box=None, pad_edge=False, header_style="bold")
    for number, header in enumerate(headers):
        table.add_column(header, no_wrap=number == 0, overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    console = Console(width=None if (sys.stderr if err else sys.stdout).isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    echo("\n".join(line.rstrip() for line in captured.get().splitlines()), err=err)


def _unwrapped(rows: Sequence[Sequence[str | Text]]) -> str:
    texts = [[" ".join(str(cell).splitlines()) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]

    def padded(cell: str | Text, text: str, width: int) -> str:
        shown = Style.parse(str(cell.style)).render(text) if isinstance(cell, Text) else text
        return shown + " " * (width - cell_len(text))

    lines = ("  ".join(map(padded, *row, widths)) for row in zip(rows, texts, strict=True))
    return "\n".join(line.rstrip() for line in lines)


def print_fitted(headers: Sequence[str], rows: Sequence[Sequence[str]], err: bool = False) -> None:
    """Like `print_table`, but drops columns on a narrow terminal so that no row wraps."""
    widths = {
        h: max(map(len, cells)) + 2 for h, *cells in zip(headers, headers, *rows, strict=True)
    }
    for header in _DISPENSABLE if (sys.stderr if err else sys.stdout).isatty() else ():
        if sum(widths.values()) > shutil.get_terminal_size().columns:
            widths.pop(header, None)
    kept = [number for number, header in enumerate(headers) if header in widths]
    print_table([*widths], [[row[number] for number in kept] for row in rows], err)


def pick(
    items: Sequence[T], headers: Sequence[str], row: Callable[[T], Sequence[str]], several: bool
) -> list[T]:
    """Shows the items on stderr, a page at a time, and returns those that the user chooses."""
    if not items:
        raise ConfigError("There is nothing to pick from. Loosen the filters.")
    page, pages = 0, range(0, len(items), PAGE_ROWS)
    what = "Numbers, in order of preference" if several else "Its number"
    printed = None
    while True:
        if page != printed:
            shown, printed = list(enumerate(items, 1))[pages[page] : pages[page] + PAGE_ROWS], page
            print_fitted(("#", *headers), [(str(n), *row(item)) for n, item in shown], err=True)
        question = f"Page {page + 1} of {len(pages)}. {what}; n or p to turn, q to quit"
        answer = click.prompt(question, err=True).strip().lower()
        words = re.split(r"[\s,]+", answer)
        if answer == "q":
            raise click.Abort
        if answer in ("n", "p"):
            page = (page + (1 if answer == "n" else -1)) % len(pages)
        elif all(w.isdecimal() and 1 <= int(w) <= len(items) for w in words) and (
            several or len(words) == 1
        ):
            return [items[int(word) - 1] for word in dict.fromkeys(words)]
        else:
            say(f"{answer!r} is not a number from 1 to {len(items)}.")
