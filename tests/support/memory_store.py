"""A store in memory, held to the same contract as the real ones."""

import itertools
import math
import threading

from agent.core.clock import SYSTEM_CLOCK
from agent.core.errors import (
    CorruptObjectError,
    MissingObjectError,
    RefusedError,
    StoreFullError,
    UploadGoneError,
)
from agent.core.store.base import BLOCK_BYTES, Stored, Unfinished


class MemoryStore:
    """Safe to share between threads. Its objects get their mtimes from `clock`.

    Like a volume, it has a capacity, and no key is both a file and a folder.
    """

    name = "the store"

    def __init__(self, clock=SYSTEM_CLOCK):
        self.objects = {}  # by key: the bytes, and their version
        self.capacity = math.inf
        self.bytes_put = {}  # by key
        # Called before and after each write and deletion, with no lock held. They may raise.
        self.before = self.after = lambda verb, key: None
        self._clock, self._lock, self._serials = clock, threading.RLock(), itertools.count()
        self._mtimes = {}  # by version
        self._folders = {}  # those that `make_folder` made, by key
        self._uploads = {}  # by id: what `unfinished` says of it, and its parts by number

    def contents(self, prefix=""):
        with self._lock:
            found = list(self.objects.items())
        return {
            key.removeprefix(prefix): data for key, (data, _) in found if key.startswith(prefix)
        }

    def get(self, key):
        return self.objects.get(key, (None,))[0]

    def stat(self, key):
        data, version = self.objects.get(key, (None, None))
        if data is None:
            return None
        return Stored(key, len(data), version, self._mtimes.get(version, 0))

    def read(self, key, start, length):
        data = self._existing(key)
        if len(data) < start + length:
            raise CorruptObjectError(f"{key} is shorter than expected.")
        yield data[start : start + length]

    def put(self, key, body, size):
        self.before("put", key)
        return self._keep(key, self._received(key, body))

    def copy(self, source, target):
        self.before("put", target)
        self._keep(target, self._existing(source))

    def delete(self, key):
        self.before("delete", key)
        with self._lock:
            self.objects.pop(key, None)
            self._folders.pop(key, None)
        self.after("delete", key)
        return False

    def make_folder(self, key):
        with self._lock:
            self._folders[f"{key}/"] = Stored(f"{key}/", 0, "", self._clock.time())

    def walk(self, folder):
        prefix = f"{folder}/" if folder else ""
        with self._lock:
            found = [self.stat(key) for key in self.objects if key.startswith(prefix)]
            found += [item for key, item in self._folders.items() if key.startswith(prefix)]
        return iter(sorted(item for item in found if item.key != prefix))

    def children(self, folder):
        found = {}
        for item in self.walk(folder):
            end = item.key.find("/", len(folder) + 1) + 1
            found[item.key[: end or None]] = Stored(item.key[:end], 0, "", 0) if end else item
        return iter(found.values())

    def glance(self, folder, most):
        return list(self.walk(folder))[:most]

    def versions(self, start):
        return []

    def stuck_bytes(self):
        return 0

    def begin_parts(self, key):
        with self._lock:
            upload_id = f"upload-{next(self._serials)}"
            self._uploads[upload_id] = Unfinished(key, upload_id, self._clock.time()), {}
        return upload_id

    def put_part(self, key, upload_id, number, offset, body, size):
        data = self._received(key, body)
        with self._lock:
            self._parts_of(upload_id)[number] = data
        return str(number)

    def finish_parts(self, key, upload_id, receipts):
        self.before("put", key)
        with self._lock:
            parts = self._parts_of(upload_id)
            del self._uploads[upload_id]
        return self._keep(key, b"".join(parts[int(number)] for number in receipts))

    def abort_parts(self, key, upload_id):
        with self._lock:
            self._uploads.pop(upload_id, None)

    def unfinished(self):
        with self._lock:
            return [upload for upload, _ in self._uploads.values()]

    def _existing(self, key):
        if (data := self.get(key)) is None:
            raise MissingObjectError(f"{key} is not in {self.name}.")
        return data

    def _parts_of(self, upload_id):
        if upload_id not in self._uploads:
            raise UploadGoneError(f"{upload_id} was aborted.")
        return self._uploads[upload_id][1]

    def _received(self, key, body):
        data = b"".join(iter(lambda: body.read(BLOCK_BYTES), b""))
        with self._lock:
            self.bytes_put[key] = self.bytes_put.get(key, 0) + len(data)
        return data

    def _keep(self, key, data):
        with self._lock:
            as_folder = f"{key}/"
            above = (key[:end] for end, letter in enumerate(key) if letter == "/")
            if any(parent in self.objects for parent in above) or any(
                other.startswith(as_folder) for other in (*self.objects, *self._folders)
            ):
                raise RefusedError(f"{key} would be both a file and a folder.")
            if self.capacity < math.inf:
                used = sum(len(held) for other, (held, _) in self.objects.items() if other != key)
                if used + len(data) > self.capacity:
                    raise StoreFullError(f"{self.name} has no room for {key}.")
            version = f"v{next(self._serials)}"
            self._mtimes[version] = self._clock.time()
            self.objects[key] = data, version
        self.after("put", key)
        return version
