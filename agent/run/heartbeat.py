"""Keeps the run's state and log in the store up to date, and reads the launcher's requests."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable, Iterable

import structlog
from msgspec.structs import replace

from agent.core import codec
from agent.core.records.log import PROMPT_UPLOADS
from agent.core.records.model import Phase
from agent.core.records.run import Outcome, PhaseStart, RunRecords, SshRequest, State
from agent.core.records.wishes import Wish
from agent.core.store.base import put_bytes
from agent.metrics.recorder import Recorder
from agent.pod.services import PodServices
from agent.pod.wish_reader import LOOK_FOR_GUESTS_S, WishReader
from agent.run.cost import CostMeter
from agent.runtime.background import Tolerant
from agent.runtime.run_warnings import Warnings
from agent.runtime.stop import CANCELLED, RESUME_ADVICE

log = structlog.get_logger()

# A week is long, and each of these is a request. docs/performance.md adds them up.
WATCHED_TICK_S = 2.5  # while the run is new, or somebody follows its log
TICK_S, LOOK_S = 4.25, 4.0
HEARTBEAT_S = 9.0  # or a tick later, which must be sooner than a keeper takes a pod for lost
UNWATCHED_LOG_S = 60.0  # for a job that keeps printing
NEW_FOR_S = 10.0
LAST_UPLOAD_S = 15.0


class Heartbeat:
    """Once started, it works in the background, so a store that hangs holds up nothing else."""

    def __init__(
        self,
        pod: PodServices,
        records: RunRecords,
        state: State,
        meter: CostMeter,
        metrics: Recorder,
        warnings_of_others: Callable[[], Iterable[str]],
        on_ssh_request: Callable[[SshRequest | None], None],
    ) -> None:
        self._pod, self._records, self._on_ssh_request = pod, records, on_ssh_request
        self.state, self.meter, self.metrics = state, meter, metrics
        earlier = state.warnings or []
        if pod.workspace.is_unsaved:  # what had not reached the store is on the disk to send again
            earlier = [each for each in earlier if each not in state.passing_warnings]
        self.warnings = Warnings(earlier, pod.log.masker, self._beat_soon, warnings_of_others)
        self.control, self._wishes = Wish(), WishReader(records)
        self._beat_due = -math.inf
        self._is_started = False
        self._new_until = self._log_due = -math.inf
        self._hurry, self._closed = threading.Event(), threading.Event()
        self._writing = threading.Lock()

    def start(self, is_awaiting_guests: bool = False) -> None:
        """Repeatable."""
        if self._is_started:
            return
        self._is_started = True
        clock, scheduler = self._pod.clock, self._pod.scheduler
        beat, send_log = Tolerant("heartbeat", self.beat), Tolerant("log", self._send_log)
        self._new_until = clock.monotonic() + NEW_FOR_S

        def tick() -> None:
            with self._writing:
                if not self._closed.is_set():
                    if clock.monotonic() >= self._beat_due:
                        beat()
                    send_log()

        def pauses_s(unwatched_s: float) -> Iterable[float]:
            return iter(lambda: WATCHED_TICK_S if self._is_watched else unwatched_s, None)

        ticks_s = itertools.chain([0], pauses_s(TICK_S))
        scheduler.repeat("heartbeat", tick, ticks_s, self._closed, self._hurry)
        looks_s = LOOK_FOR_GUESTS_S if is_awaiting_guests else pauses_s(LOOK_S)
        scheduler.repeat("control", self.read_control, looks_s, self._closed)
        scheduler.repeat("price", self.meter.learn_price, WATCHED_TICK_S, self._closed)

    def enter(self, phase: Phase, outcome: Outcome | None = None) -> None:
        log.info("phase", name=phase)
        self.state.phase, self.state.outcome = phase, outcome
        self.state.phases = [*self.state.phases, PhaseStart(phase, self._pod.clock.now())]
        self._beat_soon()

    def beat(self) -> None:
        """Write the state now. If that fails, the next tick tries again."""
        state, clock = self.state, self._pod.clock
        has_news, self._beat_due = self._beat_due == -math.inf, clock.monotonic() + HEARTBEAT_S
        state.heartbeat_at, state.cost = clock.now(), self.meter.cost()
        state.progress = self._pod.log.masker.mask(self.metrics.progress(self._pod.log.progress))
        state.metrics = self.metrics.summary or state.metrics
        state.warnings, state.passing_warnings = self.warnings.sentences, self.warnings.passing
        try:
            if has_news:
                self._records.write(state)
            else:  # it is not read back, since the next beat mends a loss
                key = self._records.key("state")
                put_bytes(self._records.store, key, codec.encode(state, key))
        except BaseException:
            self._beat_due = -math.inf
            raise

    def read_control(self) -> None:
        """Act on what `launcher down`, `extend` and `ssh` have asked for."""
        was_watched, self.control = self._is_watched, self._wishes.read()
        if self._is_watched and not was_watched:
            self._hurry.set()
        if self.control.cancel:
            self._pod.stop.request(_cancellation(self.control))
        self._on_ssh_request(self.control.ssh)
        if self.control.guests:
            self._pod.scheduler.wake()

    def finish_metrics(self) -> None:
        """Store the last metrics if that can be done soon. They must never delay the result."""
        if self.state.job_started:
            scheduler = self._pod.scheduler
            finishing = scheduler.submit(Tolerant("metrics", self.metrics.finish))
            scheduler.wait(finishing, 1 if self._pod.stop.signalled else LAST_UPLOAD_S)

    def close(self) -> None:
        """Send the rest of the log if that can be done soon. The result has its last lines too."""
        self._closed.set()

        def finish() -> None:
            with self._writing:
                self._send_log(final=True)

        scheduler = self._pod.scheduler
        scheduler.wait(scheduler.submit(Tolerant("log", finish)), LAST_UPLOAD_S)

    @property
    def _is_watched(self) -> bool:
        clock, until = self._pod.clock, self.control.followed_until
        return clock.monotonic() < self._new_until or bool(until and clock.now() < until)

    def _beat_soon(self) -> None:
        self._beat_due = -math.inf
        self._hurry.set()

    def _send_log(self, final: bool = False) -> None:
        """Unwatched, it earns one upload each UNWATCHED_LOG_S, and can save some up."""
        now_s, records = self._pod.clock.monotonic(), self._records
        self._log_due = max(self._log_due, now_s - PROMPT_UPLOADS * UNWATCHED_LOG_S)
        may_wait = now_s < self._log_due and not self._is_watched
        if self._pod.log.upload(records.store, records.run_id, final, may_wait):
            self._log_due = min(self._log_due, now_s) + UNWATCHED_LOG_S


def _cancellation(wishes: Wish) -> Outcome:
    if wishes.successor:
        return replace(CANCELLED, detail=f"Stopped because {wishes.successor} took its place.")
    if wishes.started_at:
        detail = f"Its pod was stopped, and `launcher start` saved what it held. {RESUME_ADVICE}"
        return replace(CANCELLED, detail=detail)
    return CANCELLED
