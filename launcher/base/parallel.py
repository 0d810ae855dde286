"""Does one task for many items at once, since most of its time is a wait for the store."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

READERS = 32


def in_parallel(task: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """After an error or Ctrl-C, no further item is begun."""
    with ThreadPoolExecutor(READERS) as pool:
        try:
            return list(pool.map(task, items))
        finally:
            pool.shutdown(cancel_futures=True)
