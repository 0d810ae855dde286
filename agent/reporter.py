"""Keeps the store up to date while a run lives, and hears the launcher's wishes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

import structlog

from agent.records import Launch, Outcome, RunRecords, State, now
from agent.run_log import RunLog
from agent.stopping import CANCELLED, Stop

log = structlog.get_logger()

TICK_S = 2.0
HEARTBEAT_S = 10.0


class Reporter:
    def __init__(
        self, records: RunRecords, pod_id: str, earlier: State | None, run_log: RunLog, stop: Stop
    ) -> None:
        self._records, self._log, self._stop = records, run_log, stop
        self._state = State(
            pod_id=pod_id,
            phase=earlier.phase if earlier else "starting",
            started_at=earlier.started_at if earlier else now(),
            heartbeat_at=now(),
            outcome=earlier.outcome if earlier else None,
        )
        self._launch: Launch | None = None
        self._beat_due = 0.0
        self._failing: set[str] = set()
        self._wake = threading.Event()
        self._writing = threading.Lock()
        self._closed = False
        self._thread = threading.Thread(target=self._keep_reporting, daemon=True)

    def start(self) -> None:
        """Repeatable."""
        if self._thread.ident is None:
            self._thread.start()

    def enter(self, phase: str, outcome: Outcome | None = None) -> None:
        log.info("phase", name=phase)
        self._state.phase, self._state.outcome = phase, outcome
        self._beat_due = 0
        self._wake.set()

    def beat(self) -> None:
        self._beat_due = time.monotonic() + HEARTBEAT_S
        self._state.heartbeat_at, self._state.cost = now(), self.cost()
        try:
            self._records.write(self._state)
        except BaseException:
            self._beat_due = 0
            raise

    def listen(self) -> None:
        control = self._records.control()
        if control and control.cancel:
            self._stop.request(CANCELLED)
        # The pod can be up before the launcher has written down its price.
        if self._launch is None or self._launch.pod_id is None:
            self._launch = self._records.launch()

    def cost(self) -> float | None:
        return self._launch.cost_until(now()) if self._launch else None

    def close(self) -> None:
        """Send the rest of the log. After this the reporter writes nothing."""
        with self._writing:
            self._log.upload(self._records.store, self._records.run_id)
            self._closed = True

    def _keep_reporting(self) -> None:
        while True:
            self._wake.clear()
            with self._writing:
                if self._closed:
                    return
                if time.monotonic() >= self._beat_due:
                    self._try("heartbeat", self.beat)
                self._try(
                    "log", lambda: self._log.upload(self._records.store, self._records.run_id)
                )
            self._try("control", self.listen)
            self._wake.wait(TICK_S)

    def _try(self, name: str, task: Callable[[], None]) -> None:
        try:
            task()
            self._failing.discard(name)
        except Exception as error:
            if name not in self._failing:
                self._failing.add(name)
                log.warning("report_failed", what=name, error=str(error))
