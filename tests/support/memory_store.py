"""A store in memory. Like a volume, it has a size, and no key is both a file and a folder."""

import itertools
import math

from agent.core.errors import (
    CorruptObjectError,
    MissingObjectError,
    RefusedError,
    StoreFullError,
    UploadGoneError,
)
from agent.core.store.base import BLOCK_BYTES, Stored, Unfinished


class MemoryStore:
    name = "the store"

    def __init__(self):
        self.objects = {}  # by key: the bytes, and their version
        self.capacity = math.inf
        self.bytes_put = {}  # by key
        # Called before and after each write and deletion. They may raise.
        self.before = self.after = lambda verb, key: None
        self._uploads, self._versions = {}, itertools.count()

    def contents(self, prefix=""):
        found = self.objects.items()
        return {
            key.removeprefix(prefix): data for key, (data, _) in found if key.startswith(prefix)
        }

    def get(self, key):
        return self.objects.get(key, (None,))[0]

    def stat(self, key):
        data, version = self.objects.get(key, (None, None))
        return None if data is None else Stored(key, len(data), version, 0)

    def read(self, key, start, length):
        if (data := self.get(key)) is None:
            raise MissingObjectError(f"{key} is not in {self.name}.")
        if len(data) < start + length:
            raise CorruptObjectError(f"{key} is shorter than expected.")
        yield data[start : start + length]

    def put(self, key, body, size):
        self.before("put", key)
        return self._keep(key, self._received(key, body))

    def copy(self, source, target):
        self.before("put", target)
        if (data := self.get(source)) is None:
            raise MissingObjectError(f"{source} is not in {self.name}.")
        self._keep(target, data)

    def delete(self, key):
        self.before("delete", key)
        self.objects.pop(key, None)
        self.after("delete", key)

    def make_folder(self, key):
        """Its folders are only the beginnings of keys."""

    def walk(self, folder):
        prefix = f"{folder}/" if folder else ""
        return iter([self.stat(key) for key in sorted(self.objects) if key.startswith(prefix)])

    def children(self, folder):
        found = {}
        for item in self.walk(folder):
            end = item.key.find("/", len(folder) + 1) + 1
            found[item.key[: end or None]] = Stored(item.key[:end], 0, "", 0) if end else item
        return iter(found.values())

    def begin_parts(self, key):
        self._uploads[upload_id := f"upload-{next(self._versions)}"] = key, {}
        return upload_id

    def put_part(self, key, upload_id, number, offset, body, size):
        self._parts_of(upload_id)[number] = self._received(key, body)
        return str(number)

    def finish_parts(self, key, upload_id, receipts):
        self.before("put", key)
        parts = self._parts_of(upload_id)
        del self._uploads[upload_id]
        return self._keep(key, b"".join(parts[int(number)] for number in receipts))

    def abort_parts(self, key, upload_id):
        self._uploads.pop(upload_id, None)

    def unfinished(self):
        return [Unfinished(key, upload_id, 0) for upload_id, (key, _) in self._uploads.items()]

    def _parts_of(self, upload_id):
        if upload_id not in self._uploads:
            raise UploadGoneError(f"{upload_id} was aborted.")
        return self._uploads[upload_id][1]

    def _received(self, key, body):
        data = b"".join(iter(lambda: body.read(BLOCK_BYTES), b""))
        self.bytes_put[key] = self.bytes_put.get(key, 0) + len(data)
        return data

    def _keep(self, key, data):
        others = list(self.objects)
        if any(other.startswith(f"{key}/") or key.startswith(f"{other}/") for other in others):
            raise RefusedError(f"{key} would be both a file and a folder.")
        if self.capacity < math.inf:
            used = sum(len(self.objects[other][0]) for other in others if other != key)
            if used + len(data) > self.capacity:
                raise StoreFullError(f"{self.name} has no room for {key}.")
        self.objects[key] = data, (version := f"v{next(self._versions)}")
        self.after("put", key)
        return version
