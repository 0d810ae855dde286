"""Tells which S3 failures are worth a retry, and explains the others to the user."""

from __future__ import annotations

import http.client
from collections.abc import Callable
from typing import Any

import urllib3.exceptions
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
from botocore.parsers import ResponseParserError

from agent.core.errors import (
    CorruptObjectError,
    MissingObjectError,
    RefusedError,
    StoreError,
    StoreFullError,
    UploadGoneError,
)


class ShortBodyError(Exception):
    """A reply ended before its last byte."""


FAULTS = (
    BotoCoreError,
    ClientError,
    ResponseParserError,
    ShortBodyError,
    http.client.HTTPException,
    urllib3.exceptions.HTTPError,
)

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


def status_of(error: BaseException | None) -> int:
    if not isinstance(error, ClientError):
        return 0
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _code_of(error: BaseException) -> str:
    return error.response.get("Error", {}).get("Code", "") if isinstance(error, ClientError) else ""


def is_missing(error: BaseException) -> bool:
    """RunPod says so with InvalidArgument, a code that also has its usual meaning there."""
    if not isinstance(error, ClientError):
        return False
    if _code_of(error) == "InvalidArgument":
        return "not found" in error.response["Error"].get("Message", "").lower()
    return status_of(error) == 404 and _code_of(error) != "NoSuchBucket"


def may_mean_missing(error: BaseException) -> bool:
    """Whether only a listing can tell. An answer to HEAD has a status and no code."""
    is_vague = status_of(error) == 403 or _code_of(error) in ("400", "InvalidArgument")
    return is_vague and not is_missing(error)


def is_transient(error: BaseException) -> bool:
    if not isinstance(error, ClientError):
        return isinstance(error, FAULTS) and not isinstance(error, ParamValidationError)
    status, code = status_of(error), _code_of(error)
    if code in _FINAL_ADVICE or is_missing(error):
        return False
    # RunPod refuses valid keys now and then, and its proxy answers 520 and 524.
    return (
        (status >= 500 and status != 501)
        or status in (200, 401, 403, 408, 429)
        or code in _TRANSIENT_CODES
    )


def answer_to(request: Callable[[], Any]) -> str:
    try:
        return str(request()["ResponseMetadata"]["HTTPStatusCode"])
    except FAULTS as error:
        return _status_and_code(error) if status_of(error) else type(error).__name__


def _status_and_code(error: BaseException) -> str:
    status, code = status_of(error), _code_of(error)
    return f"{status} {code}".strip() if code != str(status) else code


def explain(error: BaseException, store: str, key: str) -> StoreError:
    """Returns the error to raise.

    Its message uses only the status and the code, because a server's own message can quote the
    access key.
    """
    status, code = status_of(error), _code_of(error)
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
    answer = _status_and_code(error)
    advice = _FINAL_ADVICE.get(code, usual)
    message = f"{store} answered {answer} for {key or 'its listing'}. {advice}".strip()
    if advice == _FULL or status == 507:
        return StoreFullError(message)
    is_refusal = code not in _FINAL_ADVICE and code not in _TRANSIENT_CODES and status in _REFUSALS
    return RefusedError(message) if is_refusal else StoreError(message)
