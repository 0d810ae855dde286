"""A store in an S3 bucket, written for the faults of RunPod's S3 API."""

from __future__ import annotations

import contextlib
import functools
import io
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from html import escape
from typing import Any, TypeVar
from urllib.parse import quote

import tenacity
import urllib3

from agent.core.clock import Clock
from agent.core.errors import CorruptObjectError, MissingObjectError, StoreError, UploadGoneError
from agent.core.store import s3_faults
from agent.core.store.address import StoreAddress
from agent.core.store.base import RECEIVED_BYTES, Body, Stored, Unfinished, Version
from agent.core.store.s3_client import Reply, S3Client
from agent.core.store.s3_documents import Document, timestamp
from agent.core.store.s3_faults import ReplyError
from agent.core.store.s3_listing import Listing
from agent.core.store.s3_versions import OwnVersions, left_a_marker, list_versions

T = TypeVar("T")

ATTEMPTS = 7
FIRST_WAIT_S = 0.2
STALL_TIMEOUT_S = 30
# The store assembles or copies a large object before it answers.
ASSEMBLY_TIMEOUT_S = 600
FIRST_BLOCK_BYTES = 64 * 1024
MAX_SINGLE_COPY_BYTES = 5 * 1024**3
COPIED_PART_BYTES = 256 * 1024**2  # as the largest chunk, so 10,000 parts hold any file
COPY_WORKERS = 10


class S3Store:
    def __init__(self, address: StoreAddress, clock: Clock, notify: Callable[[str], None]) -> None:
        self._bucket, self._prefix = address.bucket_and_prefix
        self.name = f"{address.url} at {address.endpoint}" if address.endpoint else address.url
        self._clock, self._notify = clock, notify
        if re.search(r"[^!-~]", address.access_key + address.session_token):
            raise StoreError(f"The key to {self.name} has a space or an odd character in it.")
        if not re.fullmatch(r"[\w-]*", address.region, re.ASCII):  # it shares the key's header
            raise StoreError(f"{address.region!r} is no region. Check the one for {self.name}.")
        try:
            self._client = S3Client(address, clock, STALL_TIMEOUT_S)
        except (OSError, ValueError) as error:  # its message can quote a proxy's password
            raise StoreError(
                f"{self.name} cannot be opened ({type(error).__name__}). Check the endpoint, and "
                "AWS_CA_BUNDLE, the AWS profile's ca_bundle, REQUESTS_CA_BUNDLE and HTTPS_PROXY "
                "if they are set."
            ) from None
        self._own_versions = OwnVersions(self._client, self._prefix)
        self._part_bytes: dict[str, dict[int, int]] = {}  # by upload and part

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(MissingObjectError):
            return self._retry(key, lambda: self._open(key).read())
        return None

    def stat(self, key: str) -> Stored | None:
        def attempt() -> Stored | None:
            try:
                said = self._call("HEAD", key).headers
            except ReplyError as error:
                # RunPod answers HEAD with 403 for missing and for existing keys alike.
                if s3_faults.may_mean_missing(error):
                    return self._find_in_listing(key)
                raise
            if not (size := said.get("Content-Length")):
                return self._find_in_listing(key)
            modified = timestamp(said.get("Last-Modified", ""))
            return Stored(key, int(size), said.get("ETag", ""), modified)

        with contextlib.suppress(MissingObjectError):
            return self._retry(key, attempt)
        return None

    def read(self, key: str, start: int, length: int) -> Iterator[bytes]:
        end = start + length
        while start < end:
            # A reply that delivers any bytes before it breaks off starts the count of attempts
            # afresh.
            body, block = self._retry(key, functools.partial(self._open_range, key, start, end))
            with contextlib.closing(body), contextlib.suppress(*s3_faults.FAULTS):
                while block:
                    start += len(block)
                    yield block
                    block = body.read(RECEIVED_BYTES)

    def put(self, key: str, body: Body, size: int) -> str:
        replaced = self._own_versions.of(key)
        reply = self._retry(key, lambda: self._call("PUT", key, body=body, size=size))
        self._own_versions.after_write(key, replaced, reply, size)
        return reply.headers.get("ETag", "")

    def copy(self, source: str, target: str) -> None:
        found = self.stat(source)
        if found is None:
            raise MissingObjectError(f"{source} is not in {self.name}.")
        if found.size > MAX_SINGLE_COPY_BYTES:
            return self._copy_in_parts(found, target)
        replaced = self._own_versions.of(target)
        reply, _ = self._await("PUT", target, about=source, headers=self._copying(source))
        return self._own_versions.after_write(target, replaced, reply, found.size)

    def delete(self, key: str) -> bool:
        def attempt() -> Reply:
            try:
                return self._call("DELETE", key)
            except ReplyError as error:
                if error.status != 403:
                    self._raise_if_missing(key, error)
                raise

        replaced = self._own_versions.of(key)
        with contextlib.suppress(MissingObjectError):
            reply = self._retry(key, attempt)
            self._own_versions.after_delete(key, replaced, reply)
            return left_a_marker(reply)
        return False

    def make_folder(self, key: str) -> None:
        self._retry(key, lambda: self._call("PUT", f"{key}/"))

    def walk(self, folder: str) -> Iterator[Stored]:
        return self._list(folder, is_deep=True)

    def children(self, folder: str) -> Iterator[Stored]:
        return self._list(folder, is_deep=False)

    def glance(self, folder: str, most: int) -> list[Stored]:
        start, found = _inside(folder), []
        listing = self._listing(start, lambda at: self._retry(start, lambda: self._page(start, at)))
        with contextlib.suppress(StoreError):
            for item in listing.once(most):
                if item.key != start:
                    found.append(item)
        return found[:most]

    def versions(self, start: str) -> list[Version]:
        if not self._may_keep_versions:
            return []
        return self._retry(start, lambda: list_versions(self._client, self._prefix, start))

    def delete_version(self, version: Version) -> None:
        query = {"versionId": version.id}
        with contextlib.suppress(MissingObjectError):
            self._retry(version.key, lambda: self._call("DELETE", version.key, query=query))

    def stuck_bytes(self) -> int:
        return self._own_versions.stuck_bytes

    def answers_for(self, absent_key: str) -> dict[str, str]:
        """The status and the code with which each kind of request is answered, for a report."""

        def answer(method: str, key: str = absent_key, **request: Any) -> str:
            try:
                return str(self._call(method, key, **request).status)
            except s3_faults.FAULTS as error:
                return str(error) if isinstance(error, ReplyError) else type(error).__name__

        return {
            "GET": answer("GET"),
            "HEAD": answer("HEAD"),
            "a copy": answer("PUT", f"{absent_key}-copy", headers=self._copying(absent_key)),
            "DELETE": answer("DELETE"),
        }

    def begin_parts(self, key: str) -> str:
        def attempt() -> str:
            begun = self._call("POST", key, query={"uploads": ""}).document()
            if not (upload_id := begun.fields.get("UploadId")):
                raise s3_faults.BrokenReplyError
            return upload_id

        return self._retry(key, attempt)

    def put_part(
        self, key: str, upload_id: str, number: int, offset: int, body: Body, size: int
    ) -> str:
        query = {"uploadId": upload_id, "partNumber": str(number)}
        reply = self._retry(key, lambda: self._call("PUT", key, query=query, body=body, size=size))
        self._part_bytes.setdefault(upload_id, {})[number] = size
        return reply.headers.get("ETag", "")

    def finish_parts(self, key: str, upload_id: str, receipts: Sequence[str]) -> str:
        parts = "".join(
            f"<Part><PartNumber>{n}</PartNumber><ETag>{escape(tag, quote=False)}</ETag></Part>"
            for n, tag in enumerate(receipts, 1)
        )
        data = (
            '<CompleteMultipartUpload xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
            f"{parts}</CompleteMultipartUpload>"
        ).encode()
        replaced = self._own_versions.of(key)
        size = sum(self._part_bytes.pop(upload_id, {}).values())
        request = {"query": {"uploadId": upload_id}, "body": io.BytesIO(data), "size": len(data)}
        reply, etag = self._await("POST", key, about=key, **request)
        self._own_versions.after_write(key, replaced, reply, size)
        return etag

    def abort_parts(self, key: str, upload_id: str) -> None:
        with contextlib.suppress(UploadGoneError, MissingObjectError):
            self._retry(key, lambda: self._call("DELETE", key, query={"uploadId": upload_id}))

    def unfinished(self) -> list[Unfinished]:
        # It passes no prefix, which MinIO would take for a whole key. It reads only one page: the
        # rest shows on a later call, once these are aborted.
        page = self._retry("", lambda: self._client.call("GET", query={"uploads": ""}).document())
        return [
            Unfinished(row["Key"][len(self._prefix) :], row["UploadId"], started)
            for row in page.rows("Upload")
            if row["Key"].startswith(self._prefix) and (started := timestamp(row["Initiated"]))
        ]

    @functools.cached_property
    def _may_keep_versions(self) -> bool:
        """False if the store does not say. What `delete` returns then shows it after all."""

        def attempt() -> bool:
            try:
                reply = self._client.call("GET", query={"versioning": ""})
            except ReplyError as error:
                if error.status == 403:  # many keys may not ask
                    return False
                raise
            return "Status" in reply.document().fields

        with contextlib.suppress(StoreError):
            return self._retry("", attempt)
        return False

    def _call(self, method: str, key: str, **request: Any) -> Reply:
        return self._client.call(method, self._prefix + key, **request)

    def _retry(self, key: str, call: Callable[[], T]) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(s3_faults.is_transient),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=tenacity.wait_random_exponential(FIRST_WAIT_S, min=FIRST_WAIT_S / 2),
            sleep=self._clock.sleep,
            reraise=True,
        )
        try:
            return retrying(call)
        except s3_faults.FAULTS as error:
            raise s3_faults.explain(error, self.name, key) from None

    def _await(self, method: str, key: str, about: str, **request: Any) -> tuple[Reply, str]:
        """Waits while the store assembles or copies an object. Returns the new ETag too."""

        def attempt() -> tuple[Reply, str]:
            reply = self._call(method, key, timeout_s=ASSEMBLY_TIMEOUT_S, **request)
            return reply, reply.document().fields.get("ETag", "")

        return self._retry(about, attempt)

    def _copying(self, source: str) -> dict[str, str]:
        return {"x-amz-copy-source": quote(f"{self._bucket}/{self._prefix}{source}")}

    def _copy_in_parts(self, source: Stored, target: str) -> None:
        def copy_part(number: int, start: int) -> str:
            last = min(start + COPIED_PART_BYTES, source.size) - 1
            query = {"uploadId": upload_id, "partNumber": str(number)}
            span = self._copying(source.key) | {"x-amz-copy-source-range": f"bytes={start}-{last}"}
            return self._await("PUT", target, about=source.key, query=query, headers=span)[1]

        upload_id, starts = self.begin_parts(target), range(0, source.size, COPIED_PART_BYTES)
        try:
            with ThreadPoolExecutor(COPY_WORKERS) as pool:
                receipts = list(pool.map(copy_part, range(1, len(starts) + 1), starts))
            self.finish_parts(target, upload_id, receipts)
        except BaseException:
            self.abort_parts(target, upload_id)
            raise

    def _open(self, key: str, **headers: str) -> urllib3.BaseHTTPResponse:
        try:
            return self._client.open("GET", self._prefix + key, headers=headers)
        except ReplyError as error:
            self._raise_if_missing(key, error)
            raise

    def _open_range(self, key: str, start: int, end: int) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        body = self._open(key, range=f"bytes={start}-{end - 1}")
        if body.length_remaining not in (None, end - start):
            body.close()
            raise CorruptObjectError(f"{key} in {self.name} does not have the expected size.")
        if not (block := body.read(FIRST_BLOCK_BYTES)):
            raise s3_faults.BrokenReplyError
        return body, block

    def _raise_if_missing(self, key: str, error: ReplyError) -> None:
        if s3_faults.may_mean_missing(error) and not self._find_in_listing(key):
            raise MissingObjectError(f"{key} is not in {self.name}.") from None

    def _find_in_listing(self, key: str) -> Stored | None:
        """It runs within an attempt, and so makes no retries of its own."""
        listing = self._listing(key, lambda token: self._page(key, token, is_deep=False))
        return next((item for item in listing.once() if item.key == key), None)

    def _list(self, folder: str, is_deep: bool) -> Iterator[Stored]:
        start, long_waits_s = _inside(folder), [ASSEMBLY_TIMEOUT_S] * is_deep

        def page(token: str) -> Document:
            try:
                return self._page(start, token, is_deep)
            except urllib3.exceptions.ReadTimeoutError:
                if not long_waits_s:
                    raise
            # RunPod answers only when it has the checksum of every file, which can take minutes.
            self._notify(f"{self.name} is slow to list {start or 'its root'}. Waiting for it.")
            return self._page(start, token, is_deep, long_waits_s.pop())

        listing = self._listing(start, lambda token: self._retry(folder, lambda: page(token)))
        return (item for item in listing.patiently(self._clock, self._notify) if item.key != start)

    def _listing(self, start: str, ask: Callable[[str], Document]) -> Listing:
        return Listing(ask, self.name, self._prefix, start)

    def _page(self, start: str, token: str, is_deep: bool = True, timeout_s: float = 0) -> Document:
        query = {"list-type": "2", "prefix": self._prefix + start, "encoding-type": "url"}
        query |= {} if is_deep else {"delimiter": "/"}
        query |= {"continuation-token": token} if token else {}
        try:
            return self._client.call("GET", query=query, timeout_s=timeout_s).document()
        except ReplyError as error:
            # A volume's folder may be absent in the way of a file. A bare 404 proves nothing.
            if s3_faults.is_missing(error) and error.status != 404:
                return Document(b"")
            raise


def _inside(folder: str) -> str:
    return f"{folder}/" if folder else ""
