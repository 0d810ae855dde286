"""Keeps the store up to date while a run lives, and hears the launcher's wishes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path

import structlog
from msgspec.structs import replace

from agent.clouds import own_pod
from agent.core.records import pod_env
from agent.core.records.budget import age_clock
from agent.core.records.model import Phase
from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Control, Outcome, PhaseStart, RunRecords, Spec, State, now
from agent.guards.gpu import visible_gpus
from agent.logs.run_log import RunLog
from agent.metrics.recorder import Recorder
from agent.runtime.background import Tolerant, keep_doing
from agent.runtime.run_warnings import Warnings
from agent.runtime.stop import CANCELLED, Stop

log = structlog.get_logger()

TICK_S = 2.5
HEARTBEAT_S = 9.0
NEW_FOR_S = 10.0
LAST_LOG_S = 15.0


class Reporter:
    def __init__(
        self,
        records: RunRecords,
        pod: PodEnv,
        spec: Spec,
        earlier: State | None,
        run_log: RunLog,
        metrics_file: Path,
        stop: Stop,
        on_control: Callable[[Control], None],
    ) -> None:
        self._on_control = on_control
        stop_on_nan, own_gpus = spec.limits.stop_on_nan, visible_gpus(pod.variables)
        self.metrics = Recorder(records, metrics_file, run_log.masker, stop_on_nan, own_gpus)
        self._records, self._pod, self._log, self._stop = records, pod, run_log, stop
        first = State(pod_id=pod.pod_id, phase=Phase.STARTING, started_at=now(), heartbeat_at=now())
        self.state = replace(earlier) if earlier else first
        born_at = self.state.started_at if pod.is_member else spec.created_at
        self.age_s = age_clock(born_at, self.state.started_at)
        self.warnings = Warnings(self.state.warnings or (), run_log.masker, self._beat_soon)
        self.control = Control()
        self.price_per_hour = float(pod.get(pod_env.PRICE) or 0)
        self._price_is_real = pod.is_member or not self.price_per_hour
        self._beat_due = 0.0
        self._wake, self._closed = threading.Event(), threading.Event()
        self._writing = threading.Lock()
        self._thread = threading.Thread(target=self._keep_reporting, daemon=True)

    def start(self) -> None:
        """Repeatable."""
        if self._thread.ident is None:
            self._thread.start()
            keep_doing("control", self.listen, TICK_S, self._closed)
            keep_doing("price", self.learn_price, TICK_S, self._closed)

    def enter(self, phase: Phase, outcome: Outcome | None = None) -> None:
        log.info("phase", name=phase)
        self.state.phase, self.state.outcome = phase, outcome
        self.state.phases = [*self.state.phases, PhaseStart(phase, now())]
        self._beat_soon()

    def _beat_soon(self) -> None:
        self._beat_due = 0
        self._wake.set()

    def beat(self) -> None:
        self._beat_due = time.monotonic() + HEARTBEAT_S
        state = self.state
        state.heartbeat_at, state.cost, state.progress = now(), self.cost(), self._log.progress
        state.metrics = self.metrics.summary or state.metrics
        state.warnings = self.warnings.sentences
        try:
            self._records.write(state)
        except BaseException:
            self._beat_due = 0
            raise

    def listen(self) -> None:
        self.control = self._records.control() or self.control
        if self.control.cancel:
            self._stop.request(CANCELLED)
        self._on_control(self.control)

    def cost(self) -> float:
        return round(self.price_per_hour * self.age_s() / 3600, 6)

    def finish_metrics(self) -> None:
        """Curves are never worth a run's result, nor a pod's time while the store is retried."""
        if self.state.job_started:
            finishing = self._stop.in_background(Tolerant("metrics", self.metrics.finish))
            wait([finishing], 1 if self._stop.signalled else LAST_LOG_S)

    def close(self) -> None:
        """Send the rest of the log if that can be done soon: the result has its last lines too."""
        self._closed.set()

        def finish() -> None:
            with self._writing:
                self._send_log(final=True)

        wait([self._stop.in_background(Tolerant("log", finish))], LAST_LOG_S)

    def learn_price(self) -> None:
        """What the provider charges for this pod can differ from its catalogue."""
        if self._price_is_real:
            return
        launch = self._records.launch()
        price = launch.price_per_hour if launch and launch.pod_id else None
        # The launcher may have died before it could write the price down.
        if price is None and self._pod.provider == "runpod" and self._pod.nodes == 1:
            price = own_pod.own_price(self._pod)
        if price:
            self.price_per_hour, self._price_is_real = price, True

    def _send_log(self, final: bool = False) -> None:
        self._log.upload(self._records.store, self._records.run_id, final)

    def _keep_reporting(self) -> None:
        beat, send_log = Tolerant("heartbeat", self.beat), Tolerant("log", self._send_log)
        began = time.monotonic()
        while True:
            self._wake.clear()
            with self._writing:
                if self._closed.is_set():
                    return
                if time.monotonic() >= self._beat_due:
                    beat()
                send_log()
            # Each request costs CPU, and it is a new run whose log people watch closely.
            self._wake.wait(TICK_S if time.monotonic() - began < NEW_FOR_S else 2 * TICK_S)
