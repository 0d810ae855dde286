"""Opens the store with the pod's own keys, and takes up those that the launcher has renewed."""

from __future__ import annotations

import contextlib
import os
import threading
from datetime import timedelta

import requests

from agent import USER_AGENT
from agent.core import codec
from agent.core.errors import RecordError, StoreError
from agent.core.keyed_store import KeyedStore
from agent.core.records.model import Reason
from agent.core.records.pod_key import (
    Key,
    KeyRecord,
    KeyRing,
    KeyTaken,
    Ticket,
    key_record,
    key_taken,
    unseal,
)
from agent.core.records.run import Outcome
from agent.core.store.address import POD_KEY
from agent.core.store.base import Store, save
from agent.pod.services import PodServices
from agent.runtime.stop import RESUME_ADVICE

LOOK_EVERY_S, NEAR_EXPIRY_LOOK_S = 600.0, 20.0
NEAR_EXPIRY = timedelta(hours=1)
URL_TIMEOUT_S = 15
# The launcher leaves more than this beyond a run's limit, so only a surprise gets this far.
LAST_SAVE = timedelta(minutes=20)
EXPIRING = Outcome.failed(
    Reason.MAX_RUNTIME, f"Stopped to save, before the pod's store key expires. {RESUME_ADVICE}"
)


def open_pod_store(pod: PodServices) -> Store:
    own = OwnKeys(pod)
    pod.refresh_keys = own.refresh
    pod.stop.guard(own.check_expiry)
    pod.scheduler.repeat("store_key", own.refresh, iter(own.pause_s, None), threading.Event())
    return own.store


class OwnKeys:
    """The keys are first read when `store` is first used, so an outage is met as any other."""

    def __init__(self, pod: PodServices) -> None:
        self._env, self._clock = pod.env, pod.clock
        self._ticket = Ticket.unpack(pod.env.get(POD_KEY))
        # The key in the pod's variables may have expired by the time that it starts again.
        self._file = pod.env.work_dir / f"{self._ticket.pod_run_id}.key"
        self._ring: KeyRing | None = None
        self._has_looked = False
        self._reported: KeyRing | None = None
        self._lock = threading.RLock()
        self.store = KeyedStore(pod.env.store, self._keys, pod.clock)
        with contextlib.suppress(OSError, RecordError):
            self._ring = unseal(self._file.read_bytes(), self._ticket.secret)

    def refresh(self) -> None:
        with self._lock:
            record = self._read_record()
            ring = unseal(record.sealed, self._ticket.secret)
            if self._ring is None or ring.expires_at >= self._ring.expires_at:
                self._ring = ring
            self._has_looked = True
            is_renewed = ring.reachable_until > record.reachable_until
            if is_renewed and ring == self._ring != self._reported and not self._env.is_member:
                with contextlib.suppress(OSError, StoreError):  # the next look tries again
                    self._keep(record.sealed, ring)

    def pause_s(self) -> float:
        """A new key is urgent only when the old one, or the way to the new one, is running out."""
        until = self._ring and min(self._ring.expires_at, self._ring.reachable_until)
        is_urgent = not until or until - self._clock.now() < NEAR_EXPIRY
        return NEAR_EXPIRY_LOOK_S if is_urgent else LOOK_EVERY_S

    def check_expiry(self) -> Outcome | None:
        ring = self._ring if self._has_looked else None
        return EXPIRING if ring and self._clock.now() > ring.expires_at - LAST_SAVE else None

    def _keys(self) -> list[Key]:
        if not self._has_looked:
            try:
                self.refresh()
            except (StoreError, RecordError) as error:
                if self._ring is None:
                    raise StoreError(f"The pod's store keys cannot be read. {error}") from None
                self._has_looked = True
        assert self._ring
        return self._ring.keys

    def _read_record(self) -> KeyRecord:
        name, ring = key_record(self._ticket.pod_run_id), self._ring
        data = _download(ring.url if ring else self._ticket.url)
        if data is None:
            address = ring.keys[0].at(self._env.store) if ring else self._env.store
            data = self.store.opened(address).get(name)
        if data is None:
            raise RecordError(f"{name} is not in the store.")
        return codec.decode(data, KeyRecord, name)

    def _keep(self, sealed: bytes, ring: KeyRing) -> None:
        """Puts the ring on the disk, and then tells the launcher that a restart would have it."""
        staged = self._file.with_suffix(".new")
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.write_bytes(sealed)
        os.replace(staged, self._file)
        taken = KeyTaken(reachable_until=ring.reachable_until)
        save(self.store, key_taken(self._ticket.pod_run_id), taken)
        self._reported = ring


def _download(url: str) -> bytes | None:
    if url:
        with contextlib.suppress(requests.RequestException):
            reply = requests.get(url, headers={"User-Agent": USER_AGENT}, timeout=URL_TIMEOUT_S)
            return reply.content if reply.ok else None
    return None
