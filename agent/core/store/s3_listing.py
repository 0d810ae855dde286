"""Lists an S3 folder whole, though RunPod may ignore the prefix or repeat a page."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from agent.core.clock import Clock
from agent.core.errors import StoreError
from agent.core.store.base import Stored
from agent.core.store.s3_documents import Document, timestamp

# RunPod repeats a page while it computes the checksums of files that were written on the mount.
PAUSES_S = (0.25, 1, 2, 4, 8, 15, 30, 30, 30, 30, 30)
NOTIFY_FROM_PAUSE_S = 4
RUNPOD_STAGING = ".s3compat_uploads/"


class RepeatedPageError(StoreError):
    """A listing does not get past one of its pages."""


@dataclass
class Listing:
    """The keys that begin with `start`. Like `start`, they lack the store's own prefix."""

    ask: Callable[[str], Document]  # takes the continuation token, or "" for the first page
    store_name: str
    store_prefix: str
    start: str

    def patiently(self, clock: Clock, notify: Callable[[str], None]) -> Iterator[Stored]:
        """Yields each key once. While a page repeats, it pauses and lists again."""
        seen: set[str] = set()
        pauses = iter(PAUSES_S)
        while True:
            before = len(seen)
            try:
                for item in self.once():
                    if item.key not in seen:
                        seen.add(item.key)
                        yield item
                return
            except RepeatedPageError:
                if len(seen) > before:
                    pauses = iter(PAUSES_S)
                if (pause_s := next(pauses, None)) is None:
                    raise
            if pause_s == NOTIFY_FROM_PAUSE_S:
                notify(f"{self.store_name} is not ready to list {self._what}. Waiting for it.")
            clock.sleep(pause_s)

    def once(self, most_keys: float = float("inf")) -> Iterator[Stored]:
        """Asks for no further page once it has seen `most_keys`, wanted or not."""
        wanted, cut = self.store_prefix + self.start, len(self.store_prefix)
        tokens: set[str] = set()
        seen: set[str] = set()
        page = self.ask("")
        while True:
            before = len(seen)
            for item in _items(page):
                is_wanted = item.key.startswith(wanted) and not item.key.startswith(RUNPOD_STAGING)
                if is_wanted and item.key not in seen:
                    yield item._replace(key=item.key[cut:])
                seen.add(item.key)
            if not page.is_truncated or len(seen) >= most_keys:
                return
            token = page.fields.get("NextContinuationToken")
            only_repeats = tokens and len(seen) == before and page.rows("Contents")
            if not token or token in tokens or only_repeats:
                raise RepeatedPageError(
                    f"{self.store_name} repeats a page when listing {self._what}, so the list "
                    "would be incomplete. RunPod does this while it computes checksums, and past "
                    "about 10,000 files: try again in some minutes, name a smaller folder, or "
                    "send the tree with `launcher upload`, which needs no list."
                )
            tokens.add(token)
            page = self.ask(token)

    @property
    def _what(self) -> str:
        return self.start or "its root"


def _items(page: Document) -> Iterator[Stored]:
    for folder in page.rows("CommonPrefixes"):
        yield Stored(folder["Prefix"], 0, "", 0)
    for row in page.rows("Contents"):
        modified = timestamp(row.get("LastModified", ""))
        yield Stored(row["Key"], int(row["Size"]), row.get("ETag", ""), modified)
