"""Where each pod's billed time went."""

import enum
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from agent.core.records.model import Phase
from launcher.api.report_data import ReportedRun
from launcher.runs.status import RunStatus


class Period(enum.StrEnum):
    """What a pod's time is spent on: a run's phases, and three that no run reports."""

    BOOT = "boot"  # from the request for the pod until its agent starts
    STARTING = Phase.STARTING.value
    PULLING = Phase.PULLING.value
    SETUP = Phase.SETUP.value
    WAITING = Phase.WAITING.value
    READY = Phase.READY.value
    TRAINING = Phase.TRAINING.value
    SAVING = Phase.SAVING.value
    HELD = "held"  # kept after a failure, for debugging
    IDLE = "idle"

    @classmethod
    def of(cls, phase: Phase) -> "Period":
        """A phase that this version does not know counts as idle time."""
        return next((period for period in cls if period.value == phase), cls.IDLE)


_PREPARING = list(Period)[: list(Period).index(Period.TRAINING)]
# When runs share a pod side by side, a moment counts for the first of these that any run is in.
_PRECEDENCE = (Period.TRAINING, Period.SAVING, *reversed(_PREPARING), Period.HELD, Period.IDLE)


class Span(NamedTuple):
    phase: Period
    start_s: float  # since the pod was asked for
    end_s: float


class Lane(NamedTuple):
    name: str
    spans: list[Span]
    is_guest: bool = False  # a run on the shared pod above it


class PodTime(NamedTuple):
    lanes: list[Lane]
    seconds: dict[Period, float]  # each moment counts once
    price_per_hour: float


def pod_times(entries: Sequence[ReportedRun], moment: datetime) -> list[PodTime]:
    """One item for each pod. A run that is still live counts up to `moment`."""
    by_pod: dict[str, list[ReportedRun]] = {}
    for entry in entries:
        by_pod.setdefault(entry.run.pod_run_id, []).append(entry)
    return [_pod_time(together, moment) for together in by_pod.values()]


def _pod_time(entries: Sequence[ReportedRun], moment: datetime) -> PodTime:
    shared = entries[0].shared_pod
    pod = shared or entries[0].run
    lanes = [Lane(x.name, _spans(x.run, pod.created_at, moment), bool(shared)) for x in entries]
    if shared:
        own = _spans(shared, shared.created_at, moment)
        own = [
            span if span.phase in _PREPARING else span._replace(phase=Period.IDLE) for span in own
        ]
        lanes.sort(key=lambda lane: lane.spans[0].start_s if lane.spans else float("inf"))
        guests = [span for lane in lanes for span in lane.spans]  # drawn over the idle time
        lanes.insert(0, Lane(shared.name or shared.pod_name, own + guests))
    elif pod.held_until and pod.cost and pod.price_per_hour and (spans := lanes[0].spans):
        # The end is worked out from the cost, as the hold may have been cut short.
        spans.append(Span(Period.HELD, spans[-1].end_s, 3600 * pod.cost / pod.price_per_hour))
    seconds = _each_moment_once([span for lane in lanes for span in lane.spans])
    return PodTime(lanes, seconds, pod.price_per_hour or 0)


def _spans(run: RunStatus, origin: datetime, moment: datetime) -> list[Span]:
    starts = [(Period.of(Phase(phase.name)), phase.began_at) for phase in run.phases]
    if not run.shared_pod:
        starts.insert(0, (Period.BOOT, run.created_at))
    spans, reached_s = [], 0.0
    for (phase, start), (_, end) in pairwise([*starts, (Period.IDLE, run.finished_at or moment)]):
        # The pod's clock need not agree with the launcher's.
        start_s = max(reached_s, (start - origin) / timedelta(seconds=1))
        reached_s = max(start_s, (end - origin) / timedelta(seconds=1))
        spans.append(Span(phase, start_s, reached_s))
    return spans


def _each_moment_once(spans: Sequence[Span]) -> dict[Period, float]:
    seconds: dict[Period, float] = defaultdict(float)
    for start_s, end_s in pairwise(sorted({edge for span in spans for edge in span[1:]})):
        during = (span.phase for span in spans if span.start_s <= start_s and end_s <= span.end_s)
        seconds[min(during, key=_PRECEDENCE.index, default=Period.IDLE)] += end_s - start_s
    return seconds
