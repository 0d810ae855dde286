"""Follows what launchers ask of the run, at one request a look."""

from __future__ import annotations

import contextlib

from agent.core.errors import StoreError
from agent.core.records.run import RunRecords
from agent.core.records.wishes import StatedWishes, Wish, copied_wishes, merged

LIST_EVERY = 15  # looks, which makes a minute at most
LOOK_FOR_GUESTS_S = 0.5  # somebody waits at a terminal


class WishReader:
    """It forgets nothing, since control.json can lack a wish while two launchers write it.

    If one of them dies just then, the gap stays. So once there is a control.json, a look now and
    then goes to the wishes themselves.
    """

    def __init__(self, records: RunRecords) -> None:
        self._records, self._stated = records, StatedWishes(records)
        self._known: Wish | None = None
        self._looks = 0

    def read(self) -> Wish:
        is_first, self._looks = self._known is None, self._looks + 1
        is_time_to_list = self._looks % LIST_EVERY == 0
        if (is_first or not is_time_to_list) and (control := copied_wishes(self._records)):
            self._known = merged(self._known, control)
        if self._known and (is_first or is_time_to_list):
            with contextlib.suppress(StoreError):  # the pod's key may not be allowed to list
                self._stated.refresh(skip_unreadable=True)
            self._known = merged(self._known, self._stated.whole)
        return self._known or Wish()
