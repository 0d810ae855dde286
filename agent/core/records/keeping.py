"""What a keeper must know of a run, beyond its settings. It is part of the launch record."""

from __future__ import annotations

from datetime import datetime

import msgspec


class Keeping(msgspec.Struct, kw_only=True, frozen=True):
    """A *round* is all that one typed `spawn` or `resume` leads to. Limits and money span it."""

    round: str
    pool: float  # the round's worst case in dollars, within its budget
    share: float  # of the pool, for all the attempts at this run
    funds: float  # of the pool, held for this attempt
    max_price: float  # the highest hourly price that was shown
    batch: str  # queued runs with the same batch get one pod
    out_of: int = 1  # the number of runs in the launch
    keeper: str = ""  # the run of the keeper's own pod, if one was asked for
    retries_left: int = 0
    is_retry: bool = False  # an earlier attempt of this round had a pod
    spent: float = 0  # in dollars, by the earlier attempts of this round
    spent_s: float = 0
    picked: tuple[tuple[str, str], ...] = ()  # the cloud and the GPU of each offer from `--pick`
    largest_vram_gb: int = 0  # among the GPUs that were named
    # The driver and the cards that the job needs, which only the user's project can tell.
    gpu_needs: tuple[str | None, float, float | None, str] | None = None
    is_queued: bool = False  # no pod has been asked for
    waiting_since: datetime | None = None  # the first try that found no pod to rent
