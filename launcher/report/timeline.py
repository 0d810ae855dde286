"""Where each pod's billed time went."""

import enum
from collections import Counter, defaultdict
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


class PodTime(NamedTuple):
    lane: Lane  # its spans do not overlap, so each moment counts once
    guests: list[Lane]  # the runs of a shared pod
    price_per_hour: float

    @property
    def seconds(self) -> dict[Period, float]:
        seconds: dict[Period, float] = defaultdict(float)
        for span in self.lane.spans:
            seconds[span.phase] += span.end_s - span.start_s
        return seconds


class Share(NamedTuple):
    phase: Period
    seconds: float
    cost: float


def pod_times(entries: Sequence[ReportedRun], moment: datetime) -> list[PodTime]:
    """One item for each pod that was rented. A run that is still live counts up to `moment`."""
    by_pod: dict[str, list[ReportedRun]] = {}
    for entry in entries:
        if (entry.shared_pod or entry.run).had_pod:
            by_pod.setdefault(entry.run.pod_run_id, []).append(entry)
    return [_pod_time(together, moment) for together in by_pod.values()]


def shares(pods: Sequence[PodTime]) -> list[Share]:
    """What these pods together spent on each period that took any time."""
    spent = [(pod.seconds, pod.price_per_hour / 3600) for pod in pods]
    found = (
        Share(
            phase,
            sum(seconds[phase] for seconds, _ in spent),
            sum(seconds[phase] * price for seconds, price in spent),
        )
        for phase in Period
    )
    return [share for share in found if share.seconds]


def _pod_time(entries: Sequence[ReportedRun], moment: datetime) -> PodTime:
    shared = entries[0].shared_pod
    pod = shared or entries[0].run
    lanes = [Lane(x.name, _spans(x.run, pod.created_at, moment)) for x in entries]
    spans = [span for lane in lanes for span in lane.spans]
    name, guests = lanes[0].name, []
    if shared:
        own = _spans(shared, shared.created_at, moment)
        spans += [x if x.phase in _PREPARING else x._replace(phase=Period.IDLE) for x in own]
        name = shared.name or shared.pod_name
        guests = sorted((lane for lane in lanes if lane.spans), key=lambda x: x.spans[0].start_s)
    elif pod.held_until and pod.pod_cost and pod.price_per_hour and spans:
        # The end is worked out from the cost, as the hold may have been cut short.
        spans.append(Span(Period.HELD, spans[-1].end_s, 3600 * pod.pod_cost / pod.price_per_hour))
    return PodTime(Lane(name, _each_moment_once(spans)), guests, pod.price_per_hour or 0)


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


def _each_moment_once(spans: Sequence[Span]) -> list[Span]:
    changes: dict[float, Counter[Period]] = defaultdict(Counter)
    for phase, start_s, end_s in (span for span in spans if span.start_s < span.end_s):
        changes[start_s][phase] += 1
        changes[end_s][phase] -= 1
    going_on: Counter[Period] = Counter()
    flat: list[Span] = []
    for start_s, end_s in pairwise(sorted(changes)):
        going_on += changes[start_s]
        phase = min(going_on, key=_PRECEDENCE.index, default=Period.IDLE)
        is_continued = flat and flat[-1].phase == phase
        flat.append(Span(phase, flat.pop().start_s if is_continued else start_s, end_s))
    return flat
