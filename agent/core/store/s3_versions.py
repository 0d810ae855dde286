"""Keeps a bucket with versioning from filling up with what one process writes again and again."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import NamedTuple

from agent.core.store import s3_faults
from agent.core.store.base import Version
from agent.core.store.s3_client import Reply, S3Client
from agent.core.store.s3_documents import Document

_ID = "x-amz-version-id"
_UNVERSIONED = (None, "", "null")


class Written(NamedTuple):
    id: str
    size: int


class OwnVersions:
    """Removes a version once the process that wrote it has replaced or deleted it.

    It knows only the ids that the store gave for this process's own writes, so it cannot remove
    anyone else's version. A failure here never fails the write.
    """

    def __init__(self, client: S3Client, store_prefix: str) -> None:
        self._client, self._prefix = client, store_prefix
        self._lock = threading.Lock()
        self._written: dict[str, list[Written]] = {}
        self._are_kept: bool | None = None  # whether an id really names one version
        self.stuck_bytes = 0

    def of(self, key: str) -> list[Written]:
        """Call it before a write, which replaces only the versions that were complete by then."""
        with self._lock:
            return list(self._written.get(key, ()))

    def after_write(self, key: str, replaced: list[Written], reply: Reply, size: int) -> None:
        if (new := reply.headers.get(_ID)) in _UNVERSIONED or self._are_kept is False:
            return
        with self._lock:
            self._written.setdefault(key, []).append(Written(str(new), size))
        self._remove(key, [old for old in replaced if old.id != new])

    def after_delete(self, key: str, replaced: list[Written], reply: Reply) -> None:
        """The marker stays, since without it an older version would show again."""
        if left_a_marker(reply):
            self._are_kept = True
        self._remove(key, replaced)

    def _remove(self, key: str, versions: list[Written]) -> None:
        for version in versions:
            stuck_bytes = 0
            try:
                if self._is_kept(key, version):
                    self._ask("DELETE", key, version)
            except s3_faults.FAULTS as error:
                status = s3_faults.status_of(error)
                if not 400 <= status < 500 or status in (408, 429):
                    return  # the next write of this key tries again
                stuck_bytes = 0 if status == 404 else version.size
            with self._lock:
                if version in self._written.get(key, ()):
                    self._written[key].remove(version)
                    self.stuck_bytes += stuck_bytes

    def _is_kept(self, key: str, version: Written) -> bool:
        """Asks once whether a replaced version is still there under its id.

        A store may give ids and keep no versions. If it also ignored the id in a request to
        delete, the current object would go.
        """
        if self._are_kept is None:
            try:
                reply = self._ask("HEAD", key, version)
            except s3_faults.FAULTS as error:
                if s3_faults.status_of(error) not in (400, 501):
                    raise
                self._are_kept = False
            else:
                self._are_kept = reply.headers.get(_ID) == version.id
        return self._are_kept

    def _ask(self, method: str, key: str, version: Written) -> Reply:
        return self._client.call(method, self._prefix + key, query={"versionId": version.id})


def left_a_marker(deletion: Reply) -> bool:
    return deletion.headers.get("x-amz-delete-marker") == "true"


def list_versions(client: S3Client, store_prefix: str, start: str) -> list[Version]:
    query = {"versions": "", "prefix": store_prefix + start, "encoding-type": "url"}
    found: list[Version] = []
    while True:
        page = client.call("GET", query=query).document()
        found += _versions_in(page, store_prefix)
        markers = {
            "key-marker": page.fields.get("NextKeyMarker", ""),
            "version-id-marker": page.fields.get("NextVersionIdMarker", ""),
        }
        if not page.is_truncated:
            return [version for version in found if version.key.startswith(start)]
        following = query | {name: at for name, at in markers.items() if at}
        if following == query:
            raise s3_faults.BrokenReplyError
        query = following


def _versions_in(page: Document, store_prefix: str) -> Iterator[Version]:
    for kind in ("Version", "DeleteMarker"):
        for row in page.rows(kind):
            yield Version(
                key=row["Key"].removeprefix(store_prefix),
                id=row["VersionId"],
                size=int(row.get("Size") or 0),
                version=row.get("ETag", ""),
                is_latest=row["IsLatest"] == "true",
                is_marker=kind == "DeleteMarker",
            )
