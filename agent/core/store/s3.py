"""A store in an S3 bucket, written for the faults of RunPod's S3 API."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import tenacity
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.errors import (
    CorruptObjectError,
    MayflyError,
    MissingObjectError,
    StoreError,
    UploadGoneError,
)
from agent.core.store import s3_faults
from agent.core.store.base import BLOCK_BYTES, Body, Stored, Unfinished
from agent.core.store.s3_client import connect, open_session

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
RUNPOD_STAGING = ".s3compat_uploads/"


class S3Store:
    def __init__(self, address: StoreAddress, clock: Clock = SYSTEM_CLOCK) -> None:
        self._bucket, _, prefix = address.url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/" if prefix.strip("/") else ""
        self.name = f"{address.url} at {address.endpoint}" if address.endpoint else address.url
        self._address, self._clock = address, clock
        self._session = open_session(address)
        try:
            self._client = self._connect(STALL_TIMEOUT_S)
        except (BotoCoreError, ValueError) as error:
            raise StoreError(f"{self.name} cannot be opened: {error}") from None
        self._assembly_lock = threading.Lock()
        self._assembly_client: S3Client | None = None

    def get(self, key: str) -> bytes | None:
        def attempt() -> bytes | None:
            try:
                return self._client.get_object(**self._at(key))["Body"].read()
            except ClientError as error:
                if s3_faults.status_of(error) == 403 and not self._find_in_listing(key):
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
                if s3_faults.status_of(error) == 403:
                    return self._find_in_listing(key)
                raise
            return _stored(key, reply["ContentLength"], reply)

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
        return self._send(self._client.put_object, key, body, size)

    def copy(self, source: str, target: str) -> None:
        found = self.stat(source)
        if found is None:
            raise MissingObjectError(f"{source} is not in {self.name}.")
        client = self._slow_reply_client()
        large = found.size > MAX_SINGLE_COPY_BYTES
        copy: Callable[..., object] = client.copy if large else client.copy_object
        self._retry(source, lambda: copy(CopySource=self._at(source), **self._at(target)))

    def delete(self, key: str) -> None:
        with contextlib.suppress(MissingObjectError):
            self._retry(key, lambda: self._client.delete_object(**self._at(key)))

    def make_folder(self, key: str) -> None:
        self._retry(key, lambda: self._client.put_object(**self._at(f"{key}/"), Body=b""))

    def walk(self, folder: str) -> Iterator[Stored]:
        return self._list(folder)

    def children(self, folder: str) -> Iterator[Stored]:
        return self._list(folder, Delimiter="/")

    def begin_parts(self, key: str) -> str:
        reply = self._retry(key, lambda: self._client.create_multipart_upload(**self._at(key)))
        return reply["UploadId"]

    def put_part(
        self, key: str, upload_id: str, number: int, offset: int, body: Body, size: int
    ) -> str:
        send = self._client.upload_part
        return self._send(send, key, body, size, UploadId=upload_id, PartNumber=number)

    def finish_parts(self, key: str, upload_id: str, receipts: Sequence[str]) -> str:
        parts: Any = [{"PartNumber": n, "ETag": tag} for n, tag in enumerate(receipts, 1)]
        reply = self._retry(
            key,
            lambda: self._slow_reply_client().complete_multipart_upload(
                **self._at(key), UploadId=upload_id, MultipartUpload={"Parts": parts}
            ),
        )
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

    def _connect(self, read_timeout_s: float) -> S3Client:
        return connect(self._session, self._address, read_timeout_s)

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

    def _send(self, call: Callable[..., Any], key: str, body: Body, size: int, **more: Any) -> str:
        def attempt() -> str:
            body.seek(0)
            try:
                reply = call(**self._at(key), Body=body, ContentLength=size, **more)
            except HTTPClientError as error:
                # botocore wraps an error that reading the body raised. No retry can mend that one.
                if isinstance(cause := error.kwargs.get("error"), MayflyError):
                    raise cause from None
                raise
            return cast(str, reply.get("ETag", ""))

        return self._retry(key, attempt)

    def _open_range(self, key: str, start: int, end: int) -> tuple[StreamingBody, bytes]:
        try:
            reply = self._client.get_object(**self._at(key), Range=f"bytes={start}-{end - 1}")
        except ClientError as error:
            if s3_faults.status_of(error) == 403 and not self._find_in_listing(key):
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
        full = self._prefix + key
        page = self._client.list_objects_v2(Bucket=self._bucket, Prefix=full)
        found = (_stored(key, o["Size"], o) for o in page.get("Contents", []) if o["Key"] == full)
        return next(found, None)

    def _list(self, folder: str, **options: Any) -> Iterator[Stored]:
        start = f"{folder}/" if folder else ""
        options.update(Bucket=self._bucket, Prefix=self._prefix + start)
        tokens: set[str] = set()
        seen = {start}
        while True:
            page = self._retry(folder, lambda: self._client.list_objects_v2(**options))
            cut, before = len(self._prefix), len(seen)
            for item in (
                *(Stored(p["Prefix"][cut:], 0, "", 0) for p in page.get("CommonPrefixes", [])),
                *(_stored(o["Key"][cut:], o["Size"], o) for o in page.get("Contents", [])),
            ):
                if item.key not in seen:
                    seen.add(item.key)
                    if not item.key.startswith(RUNPOD_STAGING):
                        yield item
            if not page.get("IsTruncated"):
                return
            token = page.get("NextContinuationToken")
            only_repeats = bool(tokens and page.get("Contents")) and len(seen) == before
            if not token or token in tokens or only_repeats:
                raise StoreError(
                    f"{self.name} repeats a page when listing {start or 'its root'}, so the list "
                    "would be incomplete. RunPod does this past about 10,000 files: name a "
                    "smaller folder, or send the tree with `launcher upload`, which needs no list."
                )
            tokens.add(token)
            options["ContinuationToken"] = token


def _stored(key: str, size: int, reply: Mapping[str, Any]) -> Stored:
    modified = reply.get("LastModified")
    return Stored(key, size, reply.get("ETag", ""), modified.timestamp() if modified else 0)
