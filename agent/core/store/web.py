"""Files on the web as a read-only store, so that they download like any others."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import requests
import tenacity
import urllib3.exceptions

from agent import USER_AGENT
from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.errors import CorruptObjectError, MissingObjectError, StoreError
from agent.core.store.base import CONNECTIONS, RECEIVED_BYTES, Stored

T = TypeVar("T")

ATTEMPTS = 7
FIRST_WAIT_S = 0.3
TIMEOUT_S = (10, 30)


class Link(NamedTuple):
    url: str
    token: str = ""


class Probe(NamedTuple):
    size: int | None
    version: str
    has_ranges: bool


class _TransientError(Exception):
    pass


class Web:
    """Keys are URLs without their credentials, and only keys appear in errors."""

    name = "the web"

    def __init__(self, links: Mapping[str, Link], clock: Clock = SYSTEM_CLOCK) -> None:
        self._links, self._clock = links, clock
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))

    def probe(self, key: str) -> Probe:
        """Asks for the first byte.

        It cannot use HEAD, since a signed URL allows only one method.
        """
        with self.retrying(key, lambda: self._get(key, "bytes=0-0")) as reply:
            version = reply.headers.get("ETag") or reply.headers.get("Last-Modified", "")
            if total := re.search(r"/(\d+)$", reply.headers.get("Content-Range", "")):
                return Probe(int(total[1]), version, True)
            length = reply.headers.get("Content-Length") if reply.status_code == 200 else None
            return Probe(int(length) if length else None, version, False)

    def stat(self, key: str) -> Stored | None:
        found = self.probe(key)
        return Stored(key, found.size or 0, found.version, 0)

    def read(self, key: str, start: int, length: int) -> Iterator[bytes]:
        end = start + length

        def open_range() -> tuple[requests.Response, Iterator[bytes], bytes]:
            reply = self._get(key, f"bytes={start}-{end - 1}")
            if not reply.headers.get("Content-Range", "").startswith(f"bytes {start}-{end - 1}/"):
                reply.close()
                raise CorruptObjectError(f"{key} did not give the bytes that were asked for.")
            blocks = _blocks(reply)
            if not (first := next(blocks, b"")):
                raise _TransientError("an empty reply")
            return reply, blocks, first

        while start < end:
            reply, blocks, block = self.retrying(key, open_range)
            with reply, contextlib.suppress(*_FAULTS):
                while block:
                    start += len(block)
                    yield block
                    block = next(blocks, b"")

    def read_whole(self, key: str) -> Iterator[bytes]:
        """Reads from a server that has no ranges.

        It tries once: wrap its consumer in `retrying`.
        """
        with self._get(key, None) as reply:
            yield from _blocks(reply)

    def retrying(self, key: str, call: Callable[[], T]) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_FAULTS)
            & tenacity.retry_if_not_exception_type((requests.exceptions.SSLError, ValueError)),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=tenacity.wait_random_exponential(FIRST_WAIT_S),
            sleep=self._clock.sleep,
            reraise=True,
        )
        try:
            return retrying(call)
        except _FAULTS as error:
            why = str(error) if isinstance(error, _TransientError) else type(error).__name__
            raise StoreError(f"{key} cannot be downloaded ({why}). Check the URL.") from None

    def _get(self, key: str, byte_range: str | None) -> requests.Response:
        link = self._links[key]
        headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
        if byte_range:
            headers["Range"] = byte_range
        if link.token:  # requests drops it at a redirect to another host
            headers["Authorization"] = f"Bearer {link.token}"
        reply = self._session.get(link.url, headers=headers, stream=True, timeout=TIMEOUT_S)
        if reply.ok or reply.status_code == 416:  # an empty file has no byte 0
            return reply
        reply.close()
        if reply.status_code >= 500 or reply.status_code in (408, 429):
            raise _TransientError(f"status {reply.status_code}")
        advice = "Check the URL" if reply.status_code == 404 else "Check that it may be read"
        raise MissingObjectError(f"{key} answered {reply.status_code}. {advice}.")


_FAULTS = (requests.RequestException, urllib3.exceptions.HTTPError, _TransientError)


def _blocks(reply: requests.Response) -> Iterator[bytes]:
    """Yields the bytes undecoded, since some servers label a .gz file with Content-Encoding."""
    reply.raw.enforce_content_length = True
    return iter(reply.raw.stream(RECEIVED_BYTES, decode_content=False))
