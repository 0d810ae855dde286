"""Lets one of several rivals go ahead, in a store that has no locks.

Each rival writes a claim under a name of its own, and then lists the claims. It goes ahead only if
it sees no other. Two cannot both do so, because whichever lists later sees the other's claim. When
claims meet, all but the lowest are withdrawn, so that one rival gets through.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from agent.core import layout
from agent.core.clock import Clock
from agent.core.store.base import Store, put_bytes

RETRY_S = 0.5


class Claim:
    def __init__(self, store: Store, folder: str, name: str, expires_s: float = math.inf) -> None:
        """A rival's claim stops counting after `expires_s`, since that rival may have died."""
        self._store, self._folder, self._expires_s = store, folder, expires_s
        self._key = f"{folder}/{layout.component(name)}"

    def win(self, is_decided: Callable[[], bool], clock: Clock, patience_s: float) -> bool:
        """Whether the caller may go ahead. If not, its claim is withdrawn.

        `is_decided` says whether a winner has left its mark. A winner must keep its claim until
        it has.
        """
        give_up_at = clock.monotonic() + patience_s
        while True:
            put_bytes(self._store, self._key, b"claim\n")
            rivals = self._rivals()
            if is_decided() or (rivals and clock.monotonic() >= give_up_at):
                self.withdraw()
                return False
            if not rivals:
                return True
            if min(rivals) < self._key:
                self.withdraw()
            clock.sleep(RETRY_S)

    def withdraw(self) -> None:
        self._store.delete(self._key)

    def _rivals(self) -> list[str]:
        """Ages are measured against the claim just written, so only the store's clock counts."""
        written_at = {claim.key: claim.mtime for claim in self._store.children(self._folder)}
        now = written_at.pop(self._key, -math.inf)
        return [key for key, then in written_at.items() if now - then < self._expires_s]
