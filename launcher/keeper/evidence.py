"""Makes sure that a pod is lost before anything is done about it.

A provider's API can be wrong, and a heartbeat stops whenever the store does. So a pod counts as
lost only when, at several looks in a row, its provider shows it down, its heartbeats stand still,
and the store takes the keeper's own writes. Those looks span more than one heartbeat.
"""

from typing import NamedTuple

from agent.core.records.model import Status
from launcher.keeper.view import Attempt, GroupView
from launcher.runs.down import record_ending
from launcher.runs.fleet import Fleet

SPAN_S = 15.0
LOOKS = 4


class _Doubt(NamedTuple):
    signs: object  # what the provider and the heartbeats said
    since_s: float
    looks: int


class Doubts:
    """Of one group. They are only what this keeper has seen: a new one merely looks again."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._by_pod: dict[str, _Doubt] = {}

    def __bool__(self) -> bool:
        return bool(self._by_pod)

    def forget(self) -> None:
        """Call it when a look has failed."""
        self._by_pod = {}

    def weigh(self, view: GroupView) -> bool:
        """Call it after a write to the store. Returns whether it has recorded a loss."""
        now_s, earlier, self._by_pod = self._fleet.clock.monotonic(), self._by_pod, {}
        is_news = False
        for pod in in_doubt(view):
            signs = pod.run.pod_state, [a.run.heartbeat_at for a in (pod, *view.served_by(pod))]
            doubt = earlier.get(pod.id)
            if doubt is None or doubt.signs != signs:
                doubt = _Doubt(signs, now_s, 0)
            if doubt.looks + 1 >= LOOKS and now_s - doubt.since_s >= SPAN_S:
                record_ending(self._fleet, pod.id, None, pod.run.finished_at)
                is_news = True
            else:
                self._by_pod[pod.id] = doubt._replace(looks=doubt.looks + 1)
        return is_news


def in_doubt(view: GroupView) -> list[Attempt]:
    lost = (pod for pod in view.pods if pod.run.status == Status.LOST)
    return [pod for pod in lost if not view.has_surely_ended(pod)]
