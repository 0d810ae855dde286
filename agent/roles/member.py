"""The role of an agent that does one run of a shared pod."""

from __future__ import annotations

from collections.abc import Callable

from agent.core.records.model import is_as_intended
from agent.core.records.run import RunRecords, Spec, State
from agent.core.results.as_input import stage_failed
from agent.core.store.base import Store
from agent.core.transfer.progress import Progress
from agent.inputs.gather import entries_in, gather
from agent.inputs.own_copy import make_own_copy
from agent.pod.shared_pod import await_stop_request
from agent.run.cost import CostMeter
from agent.run.role import Role
from agent.runtime.stop import RunStoppedError


class MemberRole(Role):
    """The pod's own agent has pulled and set up already, and it holds and ends the pod."""

    installs = runs_setup = False
    decides_hold = False

    def start(self) -> None:
        self._pod.scheduler.submit(lambda: await_stop_request(self._pod.stop))

    def cost_meter(self, records: RunRecords, spec: Spec, state: State) -> CostMeter:
        """A member pays from its own start, at the share of the real price that it was given."""
        return CostMeter(self._pod, state.started_at)

    def warnings_of_others(self) -> list[str]:
        return self._pod.workspace.setup_warnings()

    def fill_project(
        self, store: Store, spec: Spec, progress: Progress, may_install: Callable[[], None]
    ) -> None:
        for run_id in spec.after:
            result = RunRecords(store, run_id).result()
            if not (result and is_as_intended(result.status, result.reason)):
                raise RunStoppedError(stage_failed(run_id))
        workspace = self._pod.workspace
        if (shared := workspace.shared_project) and workspace.project != shared:  # --isolate
            code = entries_in(store, spec.manifests[:1])
            make_own_copy(shared, workspace.project, code, progress)
            workspace.link_neighbours()
        if own := spec.own_inputs:
            env, project = self._pod.env, workspace.project
            gather(store, own, spec.run_inputs, env, project, may_install, progress)

    def end_pod(self) -> None:
        """Leave the pod, and this run's directories, to the pod's own agent."""
