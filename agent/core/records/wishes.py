"""What launchers ask of a run. Each wish has a key of its own, so none overwrites another.

A wish only ever adds: a cancellation, a higher limit, a later time, one more key. So wishes merge
to the same whole in any order. control.json holds that whole, and is all that an old agent reads.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from msgspec.structs import asdict

from agent.core import layout
from agent.core.errors import RecordError
from agent.core.records.run import Control, Outcome, RunRecords, SshRequest
from agent.core.store.base import load


class Wish(Control, kw_only=True):
    """A request to the agent, and what other launchers must know of it."""

    stop_at: datetime | None = None  # the provider's deadline was moved to this
    spare_s: float | None = None  # how long after the run's limit that deadline is to lie
    started_at: datetime | None = None  # `launcher start` asked for the stopped pod
    stops: list[tuple[datetime, datetime]] = []  # from and until when the pod was stopped
    ended: Outcome | None = None
    ended_at: datetime | None = None
    retried_as: str = ""  # the successor, if it is of the same round
    no_retry: bool = False  # no keeper is to go on with the run
    followed_until: datetime | None = None  # somebody reads the log as it grows
    note: str = ""  # why a keeper did not, as a sentence


def merged(*parts: Control | None) -> Wish:
    """The least wish that grants all of these."""
    wishes = [Wish(**asdict(part)) for part in parts if part]

    def most(name: str) -> Any:
        return max(filter(None, (getattr(wish, name) for wish in wishes)), default=None)

    return Wish(
        cancel=any(wish.cancel for wish in wishes),
        max_runtime_s=most("max_runtime_s"),
        max_cost=most("max_cost"),
        hold_until=most("hold_until"),
        ssh=_merged_ssh([wish.ssh for wish in wishes if wish.ssh]),
        successor=most("successor") or "",
        guests=sorted({guest for wish in wishes for guest in wish.guests}),
        stop_at=most("stop_at"),
        spare_s=most("spare_s"),
        started_at=most("started_at"),
        stops=sorted({stop for wish in wishes for stop in wish.stops}),
        ended=min((wish.ended for wish in wishes if wish.ended), key=str, default=None),
        ended_at=most("ended_at"),
        retried_as=most("retried_as") or "",
        no_retry=any(wish.no_retry for wish in wishes),
        followed_until=most("followed_until"),
        note=most("note") or "",
    )


def _merged_ssh(requests: list[SshRequest]) -> SshRequest | None:
    if not requests:
        return None
    return SshRequest(
        keys=sorted({key for request in requests for key in request.keys}),
        members=sorted({member for request in requests for member in request.members}),
        attempt=max(request.attempt for request in requests),
    )


def copied_wishes(records: RunRecords) -> Wish | None:
    """What control.json holds."""
    return load(records.store, records.key("control"), Wish)


class StatedWishes:
    """The wishes in a run's folder. They never change, so each is read once."""

    def __init__(self, records: RunRecords) -> None:
        self._store = records.store
        self.folder = f"{layout.RUNS}/{records.run_id.partition('/')[0]}/wishes"
        self.by_key: dict[str, Wish] = {}

    @property
    def whole(self) -> Wish:
        return merged(*self.by_key.values())

    def refresh(self, skip_unreadable: bool) -> None:
        for key in self._new_keys():
            with contextlib.suppress(*[RecordError] if skip_unreadable else []):
                if wish := load(self._store, key, Wish):
                    self.by_key[key] = wish

    def _new_keys(self) -> Iterable[str]:
        keys = {item.key for item in self._store.children(self.folder)}
        return sorted(key for key in keys - self.by_key.keys() if key.endswith(".json"))
