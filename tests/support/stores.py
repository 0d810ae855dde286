"""An empty store of each kind, for the suites that hold them all to one contract."""

import pytest

from agent.core.store.directory import DirectoryStore
from agent.core.store.opening import open_store
from tests.support.memory_store import MemoryStore

STORE_KINDS = ["directory", "s3", "memory"]
SMALLEST_PART_BYTES = 5 * 1024 * 1024  # S3's, for every part but the last


def new_store(kind, request):
    """Only S3 asks for the fixture that starts a server."""
    fixture = request.getfixturevalue
    if kind == "s3":
        return open_store(fixture("s3").address(fixture("bucket")))
    return DirectoryStore(fixture("tmp_path") / "store") if kind == "directory" else MemoryStore()


def skip_on_moto(request, why):
    if "s3" in request.fixturenames and not request.getfixturevalue("s3").is_minio:
        pytest.skip(why)
