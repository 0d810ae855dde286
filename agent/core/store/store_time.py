"""Sets a clock by the store, which is the one thing that the launcher and its pods all see."""

from __future__ import annotations

import contextlib
import os
import tempfile
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent.core.clock import Clock

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_ASKED_AT = "mayfly_asked_at"


def follow_replies(client: S3Client, clock: Clock) -> None:
    """Every reply has a Date header, so this costs no request."""

    def before(context: dict[str, Any], **_: object) -> None:
        context[_ASKED_AT] = clock.time()

    def after(http_response: Any, context: dict[str, Any], **_: object) -> None:
        # A server's error may be the page of some proxy, whose clock is not the store's.
        if http_response.status_code < 500:
            with contextlib.suppress(KeyError, TypeError, ValueError):
                date = parsedate_to_datetime(http_response.headers["Date"])
                clock.hear(date.timestamp(), context[_ASKED_AT])

    client.meta.events.register("before-call.s3", before, unique_id="mayfly-time-asked")
    client.meta.events.register("after-call.s3", after, unique_id="mayfly-time-heard")


def ask_folder(folder: Path, clock: Clock) -> None:
    """A network volume's server stamps a file that is written through the mount."""
    asked_at = clock.time()
    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"\n")
        os.fsync(file.fileno())
        clock.hear(os.fstat(file.fileno()).st_mtime, asked_at)
