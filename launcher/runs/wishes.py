"""States a wish for a run, so that no other launcher's wish is lost.

The wish goes to a key of its own, and is then copied with all the others into control.json and
launch.json. Two launchers can overwrite each other's copies. But each looks again after it has
written, so the one that writes last mends them.
"""

import contextlib
import secrets

from msgspec.structs import replace

from agent.core import codec
from agent.core.errors import RecordError, StoreError
from agent.core.records.run import Launch, RunRecords
from agent.core.records.wishes import StatedWishes, Wish, copied_wishes, merged
from agent.core.store.base import put_bytes, save

MAX_ROUNDS = 20


def read_wishes(records: RunRecords) -> Wish:
    """All that has been asked of the run. RecordError if some of it cannot be read."""
    control, stated = copied_wishes(records), StatedWishes(records)
    stated.refresh(skip_unreadable=False)
    return merged(control, stated.whole)


def state_wish(records: RunRecords, wish: Wish) -> Wish:
    """Add a wish to the run's, and return them all. Repeatable.

    Another's record that cannot be read does not stop it, so a run can always be cancelled.
    """
    stated = StatedWishes(records)
    stated.refresh(skip_unreadable=True)
    # An old launcher's wish is only in control.json, where the next copy could overwrite it.
    wish = merged(wish, _control(records))
    if merged(stated.whole, wish) != stated.whole:
        key = f"{stated.folder}/{secrets.token_hex(8)}.json"
        save(records.store, key, wish)
        stated.by_key[key] = wish
    return _copy_until_settled(records, stated)


def write_launch(records: RunRecords, launch: Launch) -> None:
    """Write the record of a run that is being created, and keep what was wished meanwhile."""
    records.write(launch)
    stated = StatedWishes(records)
    stated.refresh(skip_unreadable=True)
    if stated.by_key:
        _copy_until_settled(records, stated)


def _copy_until_settled(records: RunRecords, stated: StatedWishes) -> Wish:
    for _ in range(MAX_ROUNDS):
        control = _control(records)
        whole = merged(stated.whole, control)
        stale: dict[str, Wish | Launch] = {}
        if whole != merged(control):
            stale["control"] = whole
        concerns_launch = whole.stop_at or whole.hold_until or whole.stops or whole.ended_at
        concerns_keeper = whole.retried_as or whole.no_retry
        launch = _launch(records) if concerns_launch or concerns_keeper or whole.guests else None
        if launch and (granted := _granted(launch, whole)) != launch:
            stale["launch"] = granted
        if not stale:
            return whole
        for name, record in stale.items():  # the next round confirms them
            put_bytes(records.store, records.key(name), codec.encode(record, records.key(name)))
        stated.refresh(skip_unreadable=True)
    raise StoreError(f"{records.key('control')} does not keep what is written. Try again.")


def _granted(launch: Launch, wish: Wish) -> Launch:
    return replace(
        launch,
        stop_at=max(filter(None, (launch.stop_at, wish.stop_at)), default=None),
        held_until=max(filter(None, (launch.held_until, wish.hold_until)), default=None),
        stops=sorted({*launch.stops, *wish.stops}),
        ended=launch.ended or wish.ended,
        ended_at=max(filter(None, (launch.ended_at, wish.ended_at)), default=None),
        guests=sorted({*launch.guests, *wish.guests}),
        retried_as=wish.retried_as,
        no_retry=wish.no_retry,
        note=wish.note,
    )


def _control(records: RunRecords) -> Wish | None:
    with contextlib.suppress(RecordError):
        return copied_wishes(records)
    return None


def _launch(records: RunRecords) -> Launch | None:
    """One that cannot be read is left as it is."""
    with contextlib.suppress(RecordError):
        return records.launch()
    return None
