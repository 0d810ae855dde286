"""The role of a shared pod's own agent."""

from __future__ import annotations

from collections.abc import Callable

from agent.core.records.model import Phase, Reason
from agent.core.records.run import Outcome, Result, Spec
from agent.core.store.base import Store
from agent.pod.services import PodServices
from agent.pod.shared_pod import MemberAgents
from agent.run.heartbeat import Heartbeat
from agent.run.role import Role
from agent.runtime.background import Tolerant
from agent.runtime.workspace import Workspace


class SharedRole(Role):
    """It pulls and sets up once, and runs the pod's members in place of a command."""

    def __init__(self, pod: PodServices, store: Store, spec: Spec) -> None:
        super().__init__(pod)
        self._agents = MemberAgents(pod, store, spec)

    def work_in_place_of_command(self, heartbeat: Heartbeat) -> Outcome:
        self._pod.workspace.keep_setup_warnings(heartbeat.warnings.sentences)
        heartbeat.enter(Phase.TRAINING)
        Tolerant("price", heartbeat.meter.learn_price)()  # the members cannot learn it later
        return self._agents.run_all(heartbeat.meter.price_per_hour)

    def save_others(self, keep_alive: Callable[[], object]) -> None:
        self._agents.save_leftovers(keep_alive)

    def notifies(self, result: Result) -> bool:
        """Each member has told the webhook of itself, so only the pod's own trouble is news."""
        return result.reason not in (None, Reason.RUN_FAILED)

    def end_pod(self) -> None:
        if not self._pod.env.is_rented:
            self._agents.remove_saved_workspaces()
        super().end_pod()

    def _workspace_of(self, spec: Spec, run_id: str) -> Workspace:
        member = next((member for member in spec.members if member.run_id == run_id), None)
        return self._agents.workspace_of(member) if member else super()._workspace_of(spec, run_id)
