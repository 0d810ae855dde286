"""Keeps a bucket with versioning from filling up with what one process writes again and again."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from agent.core.store import s3_faults
from agent.core.store.base import Version

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_UNVERSIONED = (None, "", "null")


class Written(NamedTuple):
    id: str
    size: int


class OwnVersions:
    """Removes a version once the process that wrote it has replaced or deleted it.

    It knows only the ids that the store gave for this process's own writes, so it cannot remove
    anyone else's version. A failure here never fails the write.
    """

    def __init__(self, client: S3Client, at: Callable[[str], dict[str, Any]]) -> None:
        self._client, self._at = client, at
        self._lock = threading.Lock()
        self._written: dict[str, list[Written]] = {}
        self._are_kept: bool | None = None  # whether an id really names one version
        self.stuck_bytes = 0

    def of(self, key: str) -> list[Written]:
        """Call it before a write, which replaces only the versions that were complete by then."""
        with self._lock:
            return list(self._written.get(key, ()))

    def after_write(
        self, key: str, replaced: list[Written], reply: Mapping[str, Any], size: int
    ) -> None:
        if (new := reply.get("VersionId")) in _UNVERSIONED or self._are_kept is False:
            return
        with self._lock:
            self._written.setdefault(key, []).append(Written(str(new), size))
        self._remove(key, [old for old in replaced if old.id != new])

    def after_delete(self, key: str, replaced: list[Written], reply: Mapping[str, Any]) -> None:
        """The marker stays, since without it an older version would show again."""
        if reply.get("DeleteMarker"):
            self._are_kept = True
        self._remove(key, replaced)

    def _remove(self, key: str, versions: list[Written]) -> None:
        for version in versions:
            stuck_bytes = 0
            try:
                if self._is_kept(key, version):
                    self._client.delete_object(**self._at(key), VersionId=version.id)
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
                reply = self._client.head_object(**self._at(key), VersionId=version.id)
            except s3_faults.FAULTS as error:
                if s3_faults.status_of(error) not in (400, 501):
                    raise
                self._are_kept = False
            else:
                self._are_kept = reply.get("VersionId") == version.id
        return self._are_kept


def versions_in(page: Mapping[str, Any], store_prefix: str) -> Iterator[Version]:
    for item in (*page.get("Versions", []), *page.get("DeleteMarkers", [])):
        yield Version(
            key=item["Key"].removeprefix(store_prefix),
            id=item["VersionId"],
            size=item.get("Size", 0),
            version=item.get("ETag", ""),
            is_latest=item["IsLatest"],
            is_marker="Size" not in item,
        )
