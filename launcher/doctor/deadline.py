"""Tries the provider's deadline on a pod that idles: moving it, and seeing it stop the pod."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from agent.core.records.model import Phase, PodState, Reason
from launcher.base.errors import ProviderError
from launcher.base.text import duration
from launcher.doctor.findings import Finding
from launcher.runs.fleet import Fleet

MOVES, STOPS = "live stopAt move", "live stopAt stop"
LEAD_S = 30.0  # from the move to the deadline. A container that was killed misses two beats.
SILENT_S = 25.0
STOPS_WITHIN_S = 120.0  # RunPod promises about 90
JOB_STARTS_WITHIN_S = 120.0
POLL_S = 1.5
_LATER = timedelta(minutes=2)
_EARLY = timedelta(seconds=2)  # a deadline is rounded, and no two clocks quite agree

_LONG_ENOUGH = "Give spawn a --max-runtime and a --max-cost that are high enough from the start."
NO_BACKSTOP = (
    "Do not use --detach: nothing else ends a pod whose agent never starts. `launcher reap` finds "
    "such pods."
)


def check_deadline(fleet: Fleet, run_id: str) -> Iterator[Finding]:
    pod, clock = _IdlePod(fleet, run_id), fleet.clock
    if not (pod.stop_at and pod.comes_to(pod.is_working, JOB_STARTS_WITHIN_S)):
        yield _not_seen("the second pod did not begin its job, or got no stopAt")
        return
    if refusal := pod.move_deadline(pod.stop_at + _LATER):
        yield Finding(MOVES, "warning", f"`launcher extend` cannot work. {refusal}", _LONG_ENOUGH)
        yield _not_seen("it cannot be moved")
        return
    due = clock.now() + timedelta(seconds=LEAD_S)
    refusal = pod.move_deadline(due)
    was_restarted = pod.comes_to(
        lambda: not pod.is_working() and clock.now() < due - _EARLY, LEAD_S
    )
    has_stopped = not (was_restarted or refusal) and pod.comes_to(pod.is_down, STOPS_WITHIN_S)
    if was_restarted or pod.was_started_again():
        detail = "Moving stopAt restarts the container, so `launcher extend` would interrupt a job."
        yield Finding(MOVES, "warning", detail, _LONG_ENOUGH)
        yield _not_seen("the restart ended the run first")
        return
    yield Finding(MOVES, "ok", "stopAt can be moved, and the job runs on undisturbed.")
    if refusal:
        yield _not_seen(f"it cannot be brought forward. {refusal.rstrip('.')}")
    elif has_stopped:
        late = duration(max(0, (clock.now() - due).total_seconds()))
        yield Finding(STOPS, "ok", f"The pod was stopped within {late} of its stopAt.")
    else:
        detail = f"The pod still ran {duration(STOPS_WITHIN_S)} after its stopAt."
        yield Finding(STOPS, "warning", detail, NO_BACKSTOP)


def _not_seen(why: str) -> Finding:
    return Finding(STOPS, "warning", f"stopAt was not seen to stop a pod: {why}.", NO_BACKSTOP)


class _IdlePod:
    def __init__(self, fleet: Fleet, run_id: str) -> None:
        launch = fleet.launch(run_id)
        self._clock, self._records = fleet.clock, fleet.records(run_id)
        self._provider, self._id = fleet.provider_of(launch), launch.pod_id or ""
        self.stop_at = launch.stop_at

    def comes_to(self, condition: Callable[[], bool], within_s: float) -> bool:
        deadline = self._clock.monotonic() + within_s
        while not condition():
            if self._clock.monotonic() >= deadline:
                return False
            self._clock.sleep(POLL_S)
        return True

    def move_deadline(self, stop_at: datetime) -> str:
        """Returns why it did not move, or "" if it did. The reply alone could be an echo."""
        try:
            self._provider.move_deadline(self._id, stop_at)
            pod = self._provider.get(self._id)
        except ProviderError as error:
            return str(error)
        if pod and not (pod.stop_at and abs(pod.stop_at - stop_at) <= _EARLY):
            return "The new stopAt was accepted, but the pod does not show it."
        return ""

    def is_working(self) -> bool:
        state = self._records.state()
        return bool(
            state
            and (state.phase, state.attempt) == (Phase.TRAINING, 1)
            and (self._clock.now() - state.heartbeat_at).total_seconds() < SILENT_S
            and not self._records.result()
            and self._state() == PodState.RUNNING
        )

    def is_down(self) -> bool:
        """An agent that is told to shut down deletes its pod, so a stop may leave none."""
        return self._state().is_down

    def was_started_again(self) -> bool:
        """The run allows no restart, so that is what a second agent ends it for."""
        result = self._records.result()
        return bool(result and result.reason == Reason.CRASH_LOOP)

    def _state(self) -> PodState:
        pod = self._provider.get(self._id)
        return pod.state if pod else PodState.GONE
