"""Where each pod's billed time went."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from agent.core.records.run import now
from launcher.report.gathering import Entry
from launcher.runs.status import RunStatus

_PREPARING = ("boot", "starting", "pulling", "setup", "waiting", "ready")
PHASES = (*_PREPARING, "training", "saving", "held", "idle")
# When runs share a pod side by side, a moment counts for the first of these that one is in.
_PRECEDENCE = ("training", "saving", *reversed(_PREPARING), "held", "idle")


class Span(NamedTuple):
    phase: str
    start_s: float  # since the pod was asked for
    end_s: float


class Lane(NamedTuple):
    name: str
    spans: list[Span]
    is_guest: bool = False  # a run on the shared pod above it


class PodTime(NamedTuple):
    lanes: list[Lane]
    seconds: dict[str, float]  # by phase, each moment once
    price_per_hour: float


def pod_times(entries: Sequence[Entry]) -> list[PodTime]:
    by_pod: dict[str, list[Entry]] = {}
    for entry in entries:
        by_pod.setdefault(entry.run.shared_pod or entry.run.run_id, []).append(entry)
    return [_pod_time(together) for together in by_pod.values()]


def _pod_time(entries: Sequence[Entry]) -> PodTime:
    shared = entries[0].shared_pod
    pod = shared or entries[0].run
    lanes = [Lane(x.name, _spans(x.run, pod.created_at), bool(shared)) for x in entries]
    if shared:
        own = _spans(shared, shared.created_at)
        own = [span if span.phase in _PREPARING else span._replace(phase="idle") for span in own]
        lanes.sort(key=lambda lane: lane.spans[0].start_s if lane.spans else float("inf"))
        guests = [span for lane in lanes for span in lane.spans]  # drawn over the idle time
        lanes.insert(0, Lane(shared.name or shared.pod_name, own + guests))
    elif pod.held_until and pod.cost and pod.price_per_hour and (spans := lanes[0].spans):
        # The cost knows whether the hold was cut short.
        spans.append(Span("held", spans[-1].end_s, 3600 * pod.cost / pod.price_per_hour))
    seconds = _each_moment_once([span for lane in lanes for span in lane.spans])
    return PodTime(lanes, seconds, pod.price_per_hour or 0)


def _spans(run: RunStatus, origin: datetime) -> list[Span]:
    starts = [(str(phase.name), phase.began_at) for phase in run.phases]
    if not run.shared_pod:
        starts.insert(0, ("boot", run.created_at))
    spans, reached_s = [], 0.0
    for (phase, start), (_, end) in pairwise([*starts, ("", run.finished_at or now())]):
        # The pod's clock need not agree with the launcher's.
        start_s = max(reached_s, (start - origin) / timedelta(seconds=1))
        reached_s = max(start_s, (end - origin) / timedelta(seconds=1))
        spans.append(Span(phase if phase in PHASES else "idle", start_s, reached_s))
    return spans


def _each_moment_once(spans: Sequence[Span]) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for start_s, end_s in pairwise(sorted({edge for span in spans for edge in span[1:]})):
        during = (span.phase for span in spans if span.start_s <= start_s and end_s <= span.end_s)
        seconds[min(during, key=_PRECEDENCE.index, default="idle")] += end_s - start_s
    return seconds
