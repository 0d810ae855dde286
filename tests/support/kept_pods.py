"""Pods for the keeper's campaign: a model of the agent, which also notes what really happens."""

import contextlib
import math

from agent.core.errors import StoreError
from agent.core.records.budget import Usage, over_budget
from agent.core.records.model import Phase, PodState, Status
from agent.core.records.run import Control, PhaseStart, Result, RunRecords, State
from agent.core.results.as_input import stage_failed
from tests.support.simulated_agent import CANCELLED, SUCCEEDED

BEAT_S = 13  # with the next, the real agent's longest usual gap
CONTROL_S = 4.4


class Job:
    """One of the user's runs, across its attempts."""

    def __init__(self, work_s):
        self.work_s, self.saved_s = work_s, 0.0
        self.trainers = set()


class ModelAgent:
    """It reads its wishes before it trains, saves with each heartbeat, and keeps its limits."""

    def __init__(self, case, pod, run_id, parent=None):
        self.case, self.pod, self.parent = case, pod, parent
        self.clock, self.records = pod.clock, RunRecords(pod.store, run_id)
        self.spec = self.job = self.outcome = self.result = self.member = None
        self.phases, self.done_s, self.beat_at_s = [], 0.0, -math.inf
        self.is_cut_off = False  # from the store
        self.is_alive = True

    def tick(self):
        if self.pod.state != PodState.RUNNING:
            self.die()
        if not self.is_alive:
            return
        self.clock.after(CONTROL_S, self.tick)
        if self.job and self in self.job.trainers:
            self.done_s += CONTROL_S
            if self.done_s >= self.job.work_s:
                self.end(SUCCEEDED)
        if self.phases and not self.outcome:
            self._check_limits()
        try:
            if self.is_cut_off or (self.parent and self.parent.is_cut_off):
                raise StoreError("Cut off.")
            self._talk_to_store()
        except StoreError:
            if not self.parent and (self.outcome or not self.phases):
                self.case.excuse(self.pod, CONTROL_S)  # `spawn` states this beside the worst case

    def end(self, outcome):
        self.outcome = self.outcome or outcome
        if self.member:
            self.member.end(outcome)
        if self.job:
            self.job.trainers.discard(self)

    def die(self):
        self.is_alive = False
        if self.member:
            self.member.die()
        if self.job:
            self.job.trainers.discard(self)

    def _check_limits(self):
        born_at = self.phases[0].began_at if self.parent else self.spec.created_at
        age = Usage((self.clock.now() - born_at).total_seconds())
        if outcome := over_budget(self.spec.limits, self.pod.price_per_hour, age):
            self.end(outcome)

    def _talk_to_store(self):
        is_cancelled = (self.records.control() or Control()).cancel
        if not self.phases and not self._begin(is_cancelled):
            return self._leave()
        if is_cancelled:
            self.end(CANCELLED)
        if self.spec.members and not self.outcome:
            self._run_members()
        if self.outcome and not (self.member and self.member.is_alive):
            return self._finish()
        if self.clock.monotonic() - self.beat_at_s >= BEAT_S:
            self._beat()
        return None

    def _begin(self, is_cancelled):
        """Returns whether the run is this pod's, and is not over."""
        state, self.spec = self.records.state(), self.records.spec()
        self.result = self.records.result()
        if not self.spec or self.result or (state and state.pod_id != self.pod.id):
            return False
        earlier = {i: RunRecords(self.pod.store, i).result() for i in self.spec.after}
        self.phases = [PhaseStart(Phase.TRAINING, self.clock.now())]
        with contextlib.ExitStack() as undo:
            undo.callback(self.phases.clear)
            self._beat()
            undo.pop_all()
        self._check_limits()
        for run_id, result in earlier.items():
            if not (result and result.status == Status.SUCCEEDED):
                self.end(stage_failed(run_id))
        if not (is_cancelled or self.outcome or self.spec.members):
            self.job = self.case.job_of(self.spec)
            self.done_s = self.job.saved_s
            self.case.note_training(self)
        return True

    def _run_members(self):
        if self.member and self.member.is_alive:
            return None
        ended = self.case.ended_on(self.pod)
        waiting = [m for m in self.spec.members if m.run_id not in ended]
        ids = {member.run_id for member in waiting}
        if not (ready := [member for member in waiting if ids.isdisjoint(member.after)]):
            self.member = None
            return self.end(SUCCEEDED)
        self.member = ModelAgent(self.case, self.pod, ready[0].run_id, self)
        return self.member.tick()

    def _beat(self):
        began_at = self.phases[0].began_at
        self.records.write(
            State(
                pod_id=self.pod.id,
                phase=Phase.TRAINING,
                started_at=began_at,
                heartbeat_at=self.clock.now(),
                phases=self.phases,
                warnings=[],
            )
        )
        self.beat_at_s = self.clock.monotonic()
        if self.job:
            self.job.saved_s = max(self.job.saved_s, self.done_s)

    def _finish(self):
        status, reason = self.outcome.status, self.outcome.reason
        self._beat()
        self.records.write(
            Result(
                status=status,
                reason=reason,
                outputs_complete=True,
                finished_at=self.clock.now(),
                phases=self.phases,
                warnings=[],
            )
        )
        self._leave()

    def _leave(self):
        self.die()
        if self.parent:
            self.case.ended_on(self.pod).add(self.records.run_id)
        elif self.pod.can_end_itself:
            self.pod.delete(by="itself")
