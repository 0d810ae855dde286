"""A store in an S3 bucket, written for the faults of RunPod's S3 API."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import tenacity
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, ReadTimeoutError

from agent.core.clock import Clock
from agent.core.errors import (
    CorruptObjectError,
    MayflyError,
    MissingObjectError,
    StoreError,
    UploadGoneError,
)
from agent.core.store import s3_faults
from agent.core.store.base import BLOCK_BYTES, Body, Stored, Unfinished, Version
from agent.core.store.s3_client import connect, open_session
from agent.core.store.s3_listing import Listing, Page, as_stored
from agent.core.store.s3_versions import OwnVersions, versions_in
from agent.core.store.store_time import follow_replies

if TYPE_CHECKING:
    from botocore.response import StreamingBody
    from mypy_boto3_s3 import S3Client

    from agent.core.store.address import StoreAddress

T = TypeVar("T")

ATTEMPTS = 7
FIRST_WAIT_S = 0.2
STALL_TIMEOUT_S = 30
# The store assembles or copies a large object before it answers.
ASSEMBLY_TIMEOUT_S = 600
FIRST_BLOCK_BYTES = 64 * 1024
MAX_SINGLE_COPY_BYTES = 5 * 1024**3


class S3Store:
    def __init__(self, address: StoreAddress, clock: Clock, notify: Callable[[str], None]) -> None:
        self._bucket, _, prefix = address.url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/" if prefix.strip("/") else ""
        self.name = f"{address.url} at {address.endpoint}" if address.endpoint else address.url
        self._address, self._clock, self._notify = address, clock, notify
        self._session = open_session(address)
        try:
            self._client = self._connect(STALL_TIMEOUT_S)
        except (BotoCoreError, ValueError) as error:
            raise StoreError(f"{self.name} cannot be opened: {error}") from None
        self._assembly_lock = threading.Lock()
        self._assembly_client: S3Client | None = None
        self._own_versions = OwnVersions(self._client, self._at)
        self._part_bytes: dict[str, dict[int, int]] = {}  # by upload and part

    def get(self, key: str) -> bytes | None:
        def attempt() -> bytes | None:
            try:
                return self._client.get_object(**self._at(key))["Body"].read()
            except ClientError as error:
                if s3_faults.may_mean_missing(error) and not self._find_in_listing(key):
                    return None
                raise

        with contextlib.suppress(MissingObjectError):
            return self._retry(key, attempt)
        return None

    def stat(self, key: str) -> Stored | None:
        def attempt() -> Stored | None:
            try:
                reply = self._client.head_object(**self._at(key))
            except ClientError as error:
                # RunPod answers HEAD with 403 for missing and for existing keys alike.
                if s3_faults.may_mean_missing(error):
                    return self._find_in_listing(key)
                raise
            return as_stored(key, reply["ContentLength"], reply)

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
                    block = body.read(BLOCK_BYTES)

    def put(self, key: str, body: Body, size: int) -> str:
        replaced = self._own_versions.of(key)
        reply = self._send(self._client.put_object, key, body, size)
        self._own_versions.after_write(key, replaced, reply, size)
        return cast(str, reply.get("ETag", ""))

    def copy(self, source: str, target: str) -> None:
        found = self.stat(source)
        if found is None:
            raise MissingObjectError(f"{source} is not in {self.name}.")
        client = self._slow_reply_client()
        large = found.size > MAX_SINGLE_COPY_BYTES
        copy: Callable[..., Any] = client.copy if large else client.copy_object
        replaced = self._own_versions.of(target)
        reply = self._retry(source, lambda: copy(CopySource=self._at(source), **self._at(target)))
        self._own_versions.after_write(target, replaced, reply or {}, found.size)

    def delete(self, key: str) -> bool:
        def attempt() -> Page:
            try:
                return self._client.delete_object(**self._at(key))
            except ClientError as error:
                is_vague = s3_faults.status_of(error) != 403 and s3_faults.may_mean_missing(error)
                if is_vague and not self._find_in_listing(key):
                    return {}
                raise

        replaced = self._own_versions.of(key)
        with contextlib.suppress(MissingObjectError):
            reply = self._retry(key, attempt)
            self._own_versions.after_delete(key, replaced, reply)
            return bool(reply.get("DeleteMarker"))
        return False

    def make_folder(self, key: str) -> None:
        self._retry(key, lambda: self._client.put_object(**self._at(f"{key}/"), Body=b""))

    def walk(self, folder: str) -> Iterator[Stored]:
        return self._list(folder)

    def children(self, folder: str) -> Iterator[Stored]:
        return self._list(folder, Delimiter="/")

    def glance(self, folder: str, most: int) -> list[Stored]:
        start, found = _inside(folder), []
        listing = self._listing(start, functools.partial(self._retried_page, start))
        with contextlib.suppress(StoreError):
            for item in listing.once(most):
                if item.key != start:
                    found.append(item)
        return found[:most]

    def versions(self, start: str) -> list[Version]:
        if not self._may_keep_versions:
            return []
        pages = self._client.get_paginator("list_object_versions")
        where: Any = {"Bucket": self._bucket, "Prefix": self._prefix + start}
        listed = self._retry(start, lambda: list(pages.paginate(**where)))
        found = (version for page in listed for version in versions_in(page, self._prefix))
        return [version for version in found if version.key.startswith(start)]

    def delete_version(self, version: Version) -> None:
        at: Any = self._at(version.key) | {"VersionId": version.id}
        with contextlib.suppress(MissingObjectError):
            self._retry(version.key, lambda: self._client.delete_object(**at))

    def stuck_bytes(self) -> int:
        return self._own_versions.stuck_bytes

    def answers_for(self, absent_key: str) -> dict[str, str]:
        """The status and the code with which each kind of request is answered, for a report."""
        client = self._client
        at: Any = self._at(absent_key)
        requests: dict[str, Callable[[], Any]] = {
            "GET": lambda: client.get_object(**at),
            "HEAD": lambda: client.head_object(**at),
            "a copy": lambda: client.copy_object(CopySource=at, **self._at(f"{absent_key}-copy")),
            "DELETE": lambda: client.delete_object(**at),
        }
        return {name: s3_faults.answer_to(request) for name, request in requests.items()}

    def begin_parts(self, key: str) -> str:
        reply = self._retry(key, lambda: self._client.create_multipart_upload(**self._at(key)))
        return reply["UploadId"]

    def put_part(
        self, key: str, upload_id: str, number: int, offset: int, body: Body, size: int
    ) -> str:
        send = self._client.upload_part
        reply = self._send(send, key, body, size, UploadId=upload_id, PartNumber=number)
        self._part_bytes.setdefault(upload_id, {})[number] = size
        return cast(str, reply.get("ETag", ""))

    def finish_parts(self, key: str, upload_id: str, receipts: Sequence[str]) -> str:
        parts: Any = [{"PartNumber": n, "ETag": tag} for n, tag in enumerate(receipts, 1)]
        replaced = self._own_versions.of(key)
        size = sum(self._part_bytes.pop(upload_id, {}).values())
        reply = self._retry(
            key,
            lambda: self._slow_reply_client().complete_multipart_upload(
                **self._at(key), UploadId=upload_id, MultipartUpload={"Parts": parts}
            ),
        )
        self._own_versions.after_write(key, replaced, reply, size)
        return reply.get("ETag", "")

    def abort_parts(self, key: str, upload_id: str) -> None:
        abort = self._client.abort_multipart_upload
        with contextlib.suppress(UploadGoneError, MissingObjectError):
            self._retry(key, lambda: abort(**self._at(key), UploadId=upload_id))

    def unfinished(self) -> list[Unfinished]:
        # It passes no Prefix, which MinIO would take for a whole key. It reads only one page: the
        # rest shows on a later call, once these are aborted.
        reply = self._retry("", lambda: self._client.list_multipart_uploads(Bucket=self._bucket))
        return [
            Unfinished(u["Key"][len(self._prefix) :], u["UploadId"], u["Initiated"].timestamp())
            for u in reply.get("Uploads", [])
            if u["Key"].startswith(self._prefix)
        ]

    @functools.cached_property
    def _may_keep_versions(self) -> bool:
        """False if the store does not say. What `delete` returns then shows it after all."""

        def attempt() -> bool:
            try:
                return "Status" in self._client.get_bucket_versioning(Bucket=self._bucket)
            except ClientError as error:
                if s3_faults.status_of(error) == 403:  # many keys may not ask
                    return False
                raise

        with contextlib.suppress(StoreError):
            return self._retry("", attempt)
        return False

    def _connect(self, read_timeout_s: float) -> S3Client:
        client = connect(self._session, self._address, read_timeout_s)
        follow_replies(client, self._clock)
        return client

    def _slow_reply_client(self) -> S3Client:
        """Returns a client that waits while the store assembles or copies a large object."""
        with self._assembly_lock:
            self._assembly_client = self._assembly_client or self._connect(ASSEMBLY_TIMEOUT_S)
            return self._assembly_client

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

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

    def _send(self, call: Callable[..., Any], key: str, body: Body, size: int, **more: Any) -> Page:
        def attempt() -> Page:
            body.seek(0)
            try:
                reply = call(**self._at(key), Body=body, ContentLength=size, **more)
            except HTTPClientError as error:
                # botocore wraps an error that reading the body raised. No retry can mend that one.
                if isinstance(cause := error.kwargs.get("error"), MayflyError):
                    raise cause from None
                raise
            return cast(Page, reply)

        return self._retry(key, attempt)

    def _open_range(self, key: str, start: int, end: int) -> tuple[StreamingBody, bytes]:
        try:
            reply = self._client.get_object(**self._at(key), Range=f"bytes={start}-{end - 1}")
        except ClientError as error:
            if s3_faults.may_mean_missing(error) and not self._find_in_listing(key):
                raise MissingObjectError(f"{key} is not in {self.name}.") from None
            raise
        body = reply["Body"]
        if reply.get("ContentLength", end - start) != end - start:
            body.close()
            raise CorruptObjectError(f"{key} in {self.name} does not have the expected size.")
        if not (block := body.read(FIRST_BLOCK_BYTES)):
            raise s3_faults.ShortBodyError
        return body, block

    def _find_in_listing(self, key: str) -> Stored | None:
        """It runs within an attempt, and so makes no retries of its own."""
        ask = functools.partial(self._page, self._client, key, Delimiter="/")
        return next((item for item in self._listing(key, ask).once() if item.key == key), None)

    def _list(self, folder: str, **options: str) -> Iterator[Stored]:
        start, patient_clients = _inside(folder), [self._slow_reply_client]

        def page(**more: str) -> Page:
            try:
                return self._page(self._client, start, **options, **more)
            except ReadTimeoutError:
                if options or not patient_clients:
                    raise
            # RunPod answers only when it has the checksum of every file, which can take minutes.
            self._notify(f"{self.name} is slow to list {start or 'its root'}. Waiting for it.")
            return self._page(patient_clients.pop()(), start, **more)

        listing = self._listing(start, lambda **more: self._retry(folder, lambda: page(**more)))
        return (item for item in listing.patiently(self._clock, self._notify) if item.key != start)

    def _listing(self, start: str, ask: Callable[..., Page]) -> Listing:
        return Listing(ask, self.name, self._prefix, start)

    def _retried_page(self, start: str, **more: str) -> Page:
        return self._retry(start, lambda: self._page(self._client, start, **more))

    def _page(self, client: S3Client, start: str, **more: Any) -> Page:
        try:
            return client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix + start, **more)
        except ClientError as error:
            # A volume's folder may be absent in the way of a file. A bare 404 proves nothing.
            if s3_faults.is_missing(error) and s3_faults.status_of(error) != 404:
                return {}
            raise


def _inside(folder: str) -> str:
    return f"{folder}/" if folder else ""
