"""A pod's own keys to the store, and how they reach it without being readable on the way.

The pod's variables hold its first key and a `Ticket`. All its keys are in a `KeyRing`, which the
launcher seals with the ticket's secret and stores. To renew them, it stores another ring.
"""

from __future__ import annotations

import base64
import hmac
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import msgspec
from blake3 import blake3

from agent.core import layout
from agent.core.codec import Record
from agent.core.errors import RecordError
from agent.core.store.address import StoreAddress

_TAG_BYTES = 32


class Access(msgspec.Struct, frozen=True):
    """Each pattern is one key of the store, or ends with * and stands for all that begin so."""

    writes: tuple[str, ...] = ()  # these can also be read
    reads: tuple[str, ...] = ()

    def may_write(self, key: str) -> bool:
        return _matches(key, self.writes)

    def may_read(self, key: str) -> bool:
        return _matches(key, self.writes + self.reads)


class Key(msgspec.Struct, frozen=True):
    access: Access
    access_key: str
    secret_key: str
    session_token: str

    def __repr__(self) -> str:
        return f"Key({self.access})"

    def at(self, address: StoreAddress) -> StoreAddress:
        return replace(
            address,
            access_key=self.access_key,
            secret_key=self.secret_key,
            session_token=self.session_token,
        )


class KeyRing(msgspec.Struct, frozen=True):
    """One key may not do: a policy has a limit of size, and R2's keys only read or also write."""

    keys: list[Key]
    expires_at: datetime
    reachable_until: datetime  # until when a pod with this ring can get a newer one
    url: str = ""  # reads the sealed ring without a key, where such a URL outlasts the keys


class Ticket(msgspec.Struct, frozen=True, array_like=True):
    pod_run_id: str
    secret: bytes
    url: str = ""

    def pack(self) -> str:
        return base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).decode()

    @classmethod
    def unpack(cls, text: str) -> Ticket:
        return msgspec.msgpack.decode(base64.urlsafe_b64decode(text), type=cls)


class KeyRecord(Record, kw_only=True):
    """When the pod's keys expire. Without `sealed`, they are the user's own temporary keys."""

    expires_at: datetime
    reachable_until: datetime  # of the ring that the pod was created with
    sealed: bytes = b""
    access: Access = Access()
    proof: str = ""  # that the launcher chose `access`, and the pod has not widened it


class KeyTaken(Record, kw_only=True):
    """The agent has put a renewed ring on its disk."""

    reachable_until: datetime


def key_record(pod_run_id: str) -> str:
    return layout.record(pod_run_id, "key")


def key_taken(pod_run_id: str) -> str:
    return layout.record(pod_run_id, "key-taken")


def seal(ring: KeyRing, secret: bytes) -> bytes:
    """Encrypts and authenticates. The tag is also the nonce, so no key stream is used twice."""
    plain = msgspec.json.encode(ring)
    tag = _tag(plain, secret)
    return tag + _ciphered(plain, tag, secret)


def unseal(sealed: bytes, secret: bytes) -> KeyRing:
    tag = sealed[:_TAG_BYTES]
    plain = _ciphered(sealed[_TAG_BYTES:], tag, secret)
    if not hmac.compare_digest(tag, _tag(plain, secret)):
        raise RecordError("The pod's sealed keys are damaged, or were made for another pod.")
    return msgspec.json.decode(plain, type=KeyRing)


def _tag(plain: bytes, secret: bytes) -> bytes:
    return blake3(b"tag " + plain, key=secret).digest(_TAG_BYTES)


def _ciphered(data: bytes, tag: bytes, secret: bytes) -> bytes:
    """Keyed BLAKE3 gives output of any length, so the agent needs no further library."""
    stream = blake3(b"stream " + tag, key=secret).digest(len(data))
    mixed = int.from_bytes(data, "big") ^ int.from_bytes(stream, "big")
    return mixed.to_bytes(len(data), "big")


def _matches(key: str, patterns: Sequence[str]) -> bool:
    return any(key.startswith(p[:-1]) if p.endswith("*") else key == p for p in patterns)
