"""The points at which pods differ. The roles that override them are in agent/roles/."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from agent.clouds import own_pod
from agent.core import process_tree
from agent.core.hidden_secrets import revealed
from agent.core.records.run import Outcome, Result, RunRecords, Spec, State
from agent.core.store.base import Store
from agent.core.transfer.progress import Progress
from agent.inputs.gather import gather
from agent.inputs.lent_project import LentProject
from agent.pod.ending import end_pod
from agent.pod.guest_agent import guest_workspace
from agent.pod.history import History
from agent.pod.services import PodServices
from agent.run.cost import CostMeter
from agent.run.environment import job_environment
from agent.run.heartbeat import Heartbeat
from agent.runtime.workspace import Workspace


class Role:
    """The hooks, in the order in which they are first called. Each default suits a single pod."""

    installs = runs_setup = True
    decides_hold = True  # whether this agent's result can keep the pod up after a failure

    def __init__(self, pod: PodServices) -> None:
        self._pod = pod
        self._lent: LentProject | None = None  # set if a guest may get the project after this run

    def start(self) -> None:
        """Begin to listen to the other agents of this pod or cluster. Never blocks."""

    def session_environment(self, store: Store, spec: Spec, run_id: str) -> dict[str, str]:
        """The variables for an SSH session in that run. An empty id means the pod's own run."""
        pod = self._pod
        if run_id and (its_spec := RunRecords(store, run_id).spec()):
            its_spec = revealed(its_spec, pod.env.variables)
            return job_environment(pod.env, its_spec, self._workspace_of(spec, run_id))
        return job_environment(pod.env, spec, pod.workspace)

    def cost_meter(self, records: RunRecords, spec: Spec, state: State) -> CostMeter:
        """What counts the run's age and cost."""
        pod = self._pod
        born_at = min(spec.created_at, state.started_at)  # the launcher's clock may run ahead

        def real_price() -> float | None:
            launch = records.launch()
            price = launch.price_per_hour if launch and launch.pod_id else None
            # The launcher may have died before it could write the price down.
            return own_pod.own_price(pod.env) if price is None else price

        return CostMeter(pod, born_at, real_price)

    def warnings_of_others(self) -> list[str]:
        """Other agents' warnings that belong in this run's records."""
        return []

    def ending_after_restart(self, history: History, ended: Outcome | None) -> Outcome | None:
        """How the run ends without a new attempt, or None to make one. `ended` is the default."""
        return ended

    def check_others(self) -> Outcome | None:
        """A guard that stops this run for another agent's failure."""
        return None

    def fill_project(
        self, store: Store, spec: Spec, progress: Progress, may_install: Callable[[], None]
    ) -> None:
        """Put the code and the inputs in the project directory. Repeatable.

        It may call `may_install` as soon as the requirements can be installed.
        """
        gather(store, spec, (), self._pod.env, self._pod.workspace.project, may_install, progress)
        # After a restart the first note stands, as the project now holds the job's files too.
        if spec.may_take_guests and not (lent := self._project_to_lend(spec)).is_noted:
            lent.note_pull(store)
            self._lent = lent

    def after_setup(self, has_succeeded: bool, own_paths: Sequence[Path]) -> None:
        """Note what is on the disk before the command. It is called also if no `setup` ran."""
        if lent := self._lent:
            if not lent.is_set_up:
                lent.note_setup(is_lasting=has_succeeded and not process_tree.descendants())
            lent.note_paths(own_paths)

    def work_in_place_of_command(self, heartbeat: Heartbeat) -> Outcome | None:
        """After `setup`, do the role's own work and return its outcome. None runs the command."""
        return None

    def await_others_ready(self, spec: Spec, heartbeat: Heartbeat) -> None:
        """Block until the command may start, or raise RunStoppedError."""

    def save_others(self, keep_alive: Callable[[], object]) -> None:
        """Save what other agents left on this disk, or raise StoreError. Repeatable.

        A hook that waits must call `keep_alive` meanwhile, or the save counts as stuck.
        """

    def conclude(self, own: Outcome, keep_alive: Callable[[], object]) -> tuple[Outcome, bool]:
        """The outcome for this agent's result, and whether the others' outputs are complete."""
        return own, True

    def notifies(self, result: Result) -> bool:
        """Whether this agent sends its result to the webhook."""
        return True

    def result_of_whole_run(self, own: Result) -> Result:
        """The result that says whether the pod is held. Blocks until it is known."""
        return own

    def await_others_saved(self) -> None:
        """Block while ending the pod could destroy another agent's results. Repeatable."""

    def end_pod(self) -> None:
        end_pod(self._pod)

    def _workspace_of(self, spec: Spec, run_id: str) -> Workspace:
        """The workspace of another run on this pod. `spec` is the pod's own."""
        return guest_workspace(self._pod, run_id)

    def _project_to_lend(self, spec: Spec) -> LentProject:
        workspace = self._pod.workspace
        return LentProject(workspace.project, spec, job_environment(self._pod.env, spec, workspace))
