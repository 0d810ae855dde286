"""Tells which S3 failures are worth a retry, and explains the others to the user."""

from __future__ import annotations

import http.client
from collections.abc import Mapping

import urllib3.exceptions

from agent.core.errors import (
    CorruptObjectError,
    MissingObjectError,
    RefusedError,
    StoreError,
    StoreFullError,
    UploadGoneError,
)


class BrokenReplyError(Exception):
    """A reply ended before its last byte, or cannot be read."""


class ReplyError(Exception):
    """The store answered with an error. An answer to HEAD has a status and no code."""

    def __init__(self, status: int, fields: Mapping[str, str]) -> None:
        self.status, self.code = status, fields.get("Code", "")
        self.says_not_found = "not found" in fields.get("Message", "").lower()
        super().__init__(f"{status} {self.code}".strip())


FAULTS = (BrokenReplyError, ReplyError, http.client.HTTPException, urllib3.exceptions.HTTPError)

_CHECK_KEYS = "Check the S3 access key and secret; RunPod's are not its API key."
_FULL = "The store is full. Free space with `launcher rm`, or grow the volume."
_FINAL_ADVICE = {
    "InvalidAccessKeyId": _CHECK_KEYS,
    "SignatureDoesNotMatch": _CHECK_KEYS,
    "ExpiredToken": "The temporary AWS credentials have expired. Use long-lived keys.",
    "RequestTimeTooSkewed": "This machine's clock is wrong. Set it.",
    "NoSuchBucket": "Check the bucket or volume id, and that the endpoint is its data centre's.",
    "AuthorizationHeaderMalformed": "Check the region.",
    "QuotaExceeded": _FULL,
    "InsufficientStorage": _FULL,
    "XMinioStorageFull": _FULL,
}
_TRANSIENT_CODES = ("RequestTimeout", "IncompleteBody", "BadDigest")
_REFUSALS = (400, 403, 405, 409, 413, 414, 415, 422)


def status_of(error: BaseException) -> int:
    return error.status if isinstance(error, ReplyError) else 0


def is_missing(error: BaseException) -> bool:
    """RunPod says so with InvalidArgument, a code that also has its usual meaning there."""
    if not isinstance(error, ReplyError):
        return False
    if error.code == "InvalidArgument":
        return error.says_not_found
    return error.status == 404 and error.code != "NoSuchBucket"


def may_mean_missing(error: ReplyError) -> bool:
    """Whether only a listing can tell."""
    is_bare_400 = error.status == 400 and not error.code
    is_vague = error.status == 403 or is_bare_400 or error.code == "InvalidArgument"
    return is_vague and not is_missing(error)


def is_transient(error: BaseException) -> bool:
    if not isinstance(error, ReplyError):
        return isinstance(error, FAULTS)
    if error.code in _FINAL_ADVICE or is_missing(error):
        return False
    # RunPod refuses valid keys now and then, and its proxy answers 520 and 524.
    return (
        (error.status >= 500 and error.status != 501)
        or error.status in (200, 401, 403, 408, 429)
        or error.code in _TRANSIENT_CODES
    )


def explain(error: BaseException, store: str, key: str) -> StoreError:
    """Returns the error to raise.

    Its message uses only the status and the code, because a server's own message can quote the
    access key.
    """
    status, code = status_of(error), error.code if isinstance(error, ReplyError) else ""
    if code in ("NoSuchUpload", "InvalidPart"):
        return UploadGoneError(f"{store} lost the multipart upload of {key}.")
    if is_missing(error):
        return MissingObjectError(f"{key} is not in {store}.")
    if status == 416:
        return CorruptObjectError(f"{key} in {store} is shorter than expected.")
    if not status:
        return StoreError(
            f"No whole answer from {store} for {key or 'its listing'} ({type(error).__name__}). "
            "Check the endpoint and the network, then try again."
        )
    usual = _CHECK_KEYS if status in (401, 403) else "Try again later." if status >= 500 else ""
    advice = _FINAL_ADVICE.get(code, usual)
    message = f"{store} answered {error} for {key or 'its listing'}. {advice}".strip()
    if advice == _FULL or status == 507:
        return StoreFullError(message)
    is_refusal = code not in _FINAL_ADVICE and code not in _TRANSIENT_CODES and status in _REFUSALS
    return RefusedError(message) if is_refusal else StoreError(message)
