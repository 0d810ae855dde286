"""Decides when a changed file is due to be uploaded while the job runs."""

from __future__ import annotations

import math
from typing import NamedTuple

from agent.core.results import names
from agent.core.transfer.hashing import CHUNK_BYTES
from agent.sync.activity import FileActivity

MIN_GAP_S = 5.0
MAX_SMALL_GAP_S = 30.0
LARGE_GAP_S = 60.0  # at 16 MiB; it grows with the square root of the size


class Timing(NamedTuple):
    moment: float
    run_age_s: float
    sent_at: float | None
    is_database: bool = False
    is_in_pieces: bool = False
    waits_s: float = 0  # how long it waits for the rest of its save before it goes alone


def is_due(seen: FileActivity, timing: Timing) -> bool:
    path, size = seen.source.entry.path, seen.source.entry.size
    if timing.sent_at is None and size < CHUNK_BYTES and (timing.is_database or names.is_log(path)):
        return size > 0 or seen.settled
    # The gap grows with the run's age: early results come quickly, and a long run stays cheap.
    gap_s = min(max(MIN_GAP_S, timing.run_age_s / 4), MAX_SMALL_GAP_S)
    if size >= CHUNK_BYTES and (timing.sent_at is not None or names.has_data_format(path)):
        gap_s = LARGE_GAP_S * math.sqrt(size / CHUNK_BYTES)
    unsent_s = timing.moment - (seen.began if timing.sent_at is None else timing.sent_at)
    if not seen.settled or names.is_temporary(path):
        return min(unsent_s, timing.moment - seen.began) >= gap_s
    quiet_s = timing.moment - seen.since
    if quiet_s < timing.waits_s and unsent_s < gap_s + timing.waits_s:
        return False
    is_growing = timing.is_in_pieces or names.is_log(path)
    is_slow = timing.is_database or (is_growing and quiet_s < 2 * MIN_GAP_S)
    return timing.sent_at is None or unsent_s >= (gap_s if is_slow else MIN_GAP_S)
