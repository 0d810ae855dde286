"""Sends one signed request to a bucket. It makes no retries.

boto3 is not used for this: importing it and making a client take longer than most commands, and
its CPU time for each request bounds a transfer. docs/performance.md has the figures.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import ssl
import urllib.request
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit
from xml.etree.ElementTree import ParseError

import certifi
import urllib3
from urllib3.util.ssl_ import create_urllib3_context

from agent import USER_AGENT
from agent.core.clock import Clock
from agent.core.store.address import StoreAddress
from agent.core.store.base import CONNECTIONS, Body
from agent.core.store.s3_documents import Document, timestamp
from agent.core.store.s3_faults import BrokenReplyError, ReplyError
from agent.core.store.s3_signing import Signer

CONNECT_TIMEOUT_S = 10
_MAY_NAME_ANOTHER_REGION = (301, 302, 307, 400)
_UNSIGNED_HEADERS = {"user-agent": USER_AGENT, "accept-encoding": "identity"}


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    data: bytes

    def document(self) -> Document:
        """A copy or an assembly can fail after the status 200 was sent."""
        try:
            document = Document(self.data)
        except ParseError:
            raise BrokenReplyError from None
        if document.kind.lower() in ("error", "html"):
            raise ReplyError(self.status, document.fields)
        return document


class _Route(NamedTuple):
    signer: Signer
    pool: urllib3.HTTPConnectionPool
    before_path: str  # a proxy for plain HTTP is given the whole URL


class S3Client:
    """Keys are the bucket's own, and "" is the bucket. The clock is set by the replies' dates."""

    def __init__(self, address: StoreAddress, clock: Clock, timeout_s: float) -> None:
        self._address, self._clock, self._timeout_s = address, clock, timeout_s
        self._route = _route_to(address, address.region or "us-east-1")

    def call(self, method: str, key: str = "", **request: Any) -> Reply:
        """Like `open`, and reads the whole reply."""
        reply = self.open(method, key, **request)
        return Reply(reply.status, reply.headers, reply.read())

    def open(
        self,
        method: str,
        key: str,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: Body | None = None,
        size: int = 0,
        timeout_s: float = 0,
        may_move: bool = True,
    ) -> urllib3.BaseHTTPResponse:
        """Returns a success with its body unread, or raises one of `s3_faults.FAULTS`."""
        signer, pool, before_path = self._route
        path, sent = signer.sign(method, key, query or {}, headers or {})
        if method in ("PUT", "POST"):
            sent["content-length"] = str(size)
        if body:
            body.seek(0)
        read_s, asked_at = timeout_s or self._timeout_s, self._clock.time()
        reply = pool.urlopen(
            method,
            before_path + path,
            body,  # type: ignore[arg-type]  # it needs only `read`
            sent | _UNSIGNED_HEADERS,
            retries=False,
            redirect=False,
            assert_same_host=False,
            timeout=urllib3.Timeout(connect=min(CONNECT_TIMEOUT_S, read_s), read=read_s),
            preload_content=False,
            decode_content=False,
            enforce_content_length=True,
        )
        # A server's error may be the page of some proxy, whose clock is not the store's.
        if reply.status < 500 and (date := timestamp(reply.headers.get("Date", ""))):
            self._clock.hear(date, asked_at)
        if reply.status < 300:
            return reply
        said: Mapping[str, str] = {}
        with contextlib.suppress(ParseError):
            said = Document(reply.read()).fields
        home = reply.headers.get("x-amz-bucket-region") or said.get("Region", "")
        is_elsewhere = home != signer.region and re.fullmatch(r"[\w-]+", home, re.ASCII)
        if may_move and is_elsewhere and reply.status in _MAY_NAME_ANOTHER_REGION:
            self._route = _route_to(self._address, home)
            return self.open(method, key, query, headers, body, size, timeout_s, may_move=False)
        raise ReplyError(reply.status, said)


def _route_to(address: StoreAddress, region: str) -> _Route:
    signer = Signer(address, region)
    scheme, host = urlsplit(signer.origin)[:2]
    options: dict[str, Any] = {"maxsize": CONNECTIONS}
    if scheme == "https":
        own = os.getenv("AWS_CA_BUNDLE") or address.ca_bundle or os.getenv("REQUESTS_CA_BUNDLE")
        options["ssl_context"] = _tls_context(own or certifi.where())
    proxy = urllib.request.getproxies().get(scheme)
    if not proxy or urllib.request.proxy_bypass(host):
        return _Route(signer, urllib3.PoolManager(**options).connection_from_url(signer.origin), "")
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = unquote(urllib3.util.parse_url(proxy).auth or "")
    options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=login or None)
    pool = urllib3.ProxyManager(proxy, **options).connection_from_url(signer.origin)
    return _Route(signer, pool, signer.origin if scheme == "http" else "")


@functools.cache
def _tls_context(authorities: str) -> ssl.SSLContext:
    """All connections share it, since reading the certificates takes longer than a handshake."""
    context = create_urllib3_context()
    if os.path.isdir(authorities):
        context.load_verify_locations(capath=authorities)
    else:
        context.load_verify_locations(authorities)
    return context
