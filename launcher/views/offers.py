"""Offers and templates as tables, and choosing from them."""

import re
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

import click
import msgspec

from launcher.base.console import say
from launcher.base.errors import ConfigError
from launcher.providers.offers import Offer, Template
from launcher.providers.regions import continent_of
from launcher.views.status import print_table

T = TypeVar("T")

PAGE_ROWS = 15
OFFER_HEADERS = (
    *("PROVIDER", "GPU", "N", "VRAM", "$/H", "DLPERF"),
    *("RELIAB", "MBIT/S", "CUDA", "STOCK", "REGION"),
)
_DISPENSABLE = ("MBIT/S", "CUDA", "N", "STOCK", "ID", "REGION")
TEMPLATE_HEADERS = ("ID", "PROVIDER", "NAME", "IMAGE")


class Region(msgspec.Struct):
    """One item of `offers --regions --json`."""

    region: str
    continent: str | None
    offers: int
    from_price_per_hour: float


def offer_row(offer: Offer) -> tuple[str, ...]:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    regions = " ".join(offer.regions[:4]) + (f" +{n}" if (n := len(offer.regions) - 4) > 0 else "")
    return (
        *(offer.provider, offer.gpu, str(offer.gpu_count), f"{offer.vram_gb} GB"),
        *(f"{offer.price_per_hour:.3f}", shown(offer.dlperf, ".0f")),
        *(shown(offer.reliability, ".1%"), shown(offer.bandwidth_mbps, ".0f")),
        *(offer.cuda or "-", offer.stock or "-", regions or "-"),
    )


def template_row(template: Template) -> tuple[str, ...]:
    return template.id, template.provider, template.name, template.image


def regions_of(offers: Sequence[Offer]) -> list[Region]:
    counts = Counter(code for offer in offers for code in offer.regions)
    return [
        Region(
            code, continent_of(code), n, min(o.price_per_hour for o in offers if code in o.regions)
        )
        for code, n in counts.most_common()
    ]


def print_fitted(headers: Sequence[str], rows: Sequence[Sequence[str]], err: bool = False) -> None:
    """On a narrow terminal, the columns that matter least give way, so that no row wraps."""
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
    """On stderr, a page at a time."""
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
