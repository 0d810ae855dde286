"""The summary of a run's metrics that is sent with every heartbeat."""

from __future__ import annotations

import msgspec


class Divergence(msgspec.Struct, frozen=True):
    """From this point on, a loss or the metric that judges the run was never finite again."""

    metric: str
    axis: str  # "step", "epoch" or "trial"; or "", if `at` is the point's number
    at: float


class Summary(msgspec.Struct, kw_only=True):
    """JSON has no NaN, so such a value is the text "nan", "inf" or "-inf"."""

    latest: dict[str, float | str] = {}
    left_out: int = 0  # metrics that `latest` has no room for
    non_finite: list[str] = []  # metrics that were ever NaN or infinite
    headline: str | None = None  # a key of `latest`
    history: list[float | None] = []  # of the headline; None where it was not finite
    score: float | None = None  # the best value so far of the metric that the run is judged by
    score_metric: str | None = None
    goal: str | None = None  # "min" or "max"
    diverged: Divergence | None = None
    unit: str = "step"  # or "epoch" or "trial": what `step` and `total` count
    step: float | None = None
    total: float | None = None
    eta_s: float | None = None
    gpu_percent: float | None = None
    gpu_memory_bytes: float | None = None
    unreadable_lines: int = 0
