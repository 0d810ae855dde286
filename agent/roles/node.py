"""The roles of a cluster's nodes. Each node does the run, and one node's failure ends them all."""

from __future__ import annotations

from collections.abc import Callable

from agent.core.records.model import Phase, Reason
from agent.core.records.run import Outcome, Result, Spec
from agent.pod.cluster import Cluster
from agent.pod.history import History
from agent.pod.services import PodServices
from agent.run.heartbeat import Heartbeat
from agent.run.role import Role
from agent.runtime.stop import RESUME_ADVICE

RESTARTED = Outcome.failed(Reason.NODE_LOST, f"Its container died. {RESUME_ADVICE}")


class _NodeRole(Role):
    def __init__(self, pod: PodServices, history: History | None) -> None:
        super().__init__(pod)
        self._history, self._cluster = history, Cluster(pod)

    def start(self) -> None:
        if history := self._history:
            spec = history.spec if isinstance(history.spec, Spec) else None
            self._cluster.watch(history.records.store, spec)

    def ending_after_restart(self, history: History, ended: Outcome | None) -> Outcome | None:
        """A restarted node never trains again, because the others cannot take it back."""
        if history.state and (ended is None or ended.reason == Reason.CRASH_LOOP):
            return RESTARTED
        return ended

    def check_others(self) -> Outcome | None:
        return self._cluster.check()

    def await_others_ready(self, spec: Spec, heartbeat: Heartbeat) -> None:
        heartbeat.enter(Phase.WAITING)
        self._cluster.await_ready(spec.limits.start_timeout_s)

    def result_of_whole_run(self, own: Result) -> Result:
        self._cluster.await_saved()
        return self._cluster.result_of(0) or own

    def await_others_saved(self) -> None:
        """Deleting the cluster takes every node's disk."""
        self._cluster.await_saved()


class FirstNodeRole(_NodeRole):
    """Node 0. Its records and its result speak for every node."""

    def warnings_of_others(self) -> list[str]:
        return self._cluster.warnings()

    def conclude(self, own: Outcome, keep_alive: Callable[[], object]) -> tuple[Outcome, bool]:
        self._cluster.await_saved(keep_alive)
        return self._cluster.conclude(own)


class OtherNodeRole(_NodeRole):
    """Any other node. It leaves the hold and the webhook to node 0."""

    decides_hold = False

    def notifies(self, result: Result) -> bool:
        return False
