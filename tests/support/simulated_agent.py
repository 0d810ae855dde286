"""The records that an agent would write, on a FakeClock. It runs no job and saves no file."""

import contextlib
from datetime import timedelta

from agent.core import layout
from agent.core.errors import StoreError
from agent.core.records.model import Phase, PodState, Reason, Status
from agent.core.records.run import Control, Outcome, PhaseStart, Result, RunRecords, State

BEAT_S = 5
SUCCEEDED = Outcome(Status.SUCCEEDED, exit_code=0)
FAILED = Outcome.failed(Reason.EXIT_CODE, "The command exited with code 1.", 1)
CANCELLED = Outcome(Status.CANCELLED, Reason.CANCELLED, "Cancelled.")


class SimulatedAgent:
    """It trains until the test calls `finish` or the launcher cancels it.

    The first agent of a pod starts `others`: a shared pod's members, or a cluster's other nodes.
    """

    def __init__(self, pod, run_id):
        self.pod, self.clock, self.records = pod, pod.clock, RunRecords(pod.store, run_id)
        self.is_frozen = False  # a frozen agent reads and writes nothing
        self.saving_s = 1  # how long it saves once it is cancelled
        self.warnings, self.phases, self.result = [], [], None
        self.others = {}  # by run id
        self._spec = self.records.spec()

    def start(self):
        self.enter(Phase.TRAINING)
        if self is self.pod.agent:
            for node in range(1, self._spec.nodes):
                self._start_other(layout.node(self.records.run_id, node))
        self._tick()

    def enter(self, phase):
        self.phases.append(PhaseStart(phase, self.clock.now()))
        self._beat()

    def finish(self, outcome=SUCCEEDED, outputs_complete=True):
        hold_s = self._spec.limits.keep_on_failure_s if outcome.status == Status.FAILED else 0
        self.result = Result(
            pod_id=self.pod.id,
            status=outcome.status,
            reason=outcome.reason,
            detail=outcome.detail,
            exit_code=outcome.exit_code,
            outputs_complete=outputs_complete,
            finished_at=self.clock.now(),
            held_until=self.clock.now() + timedelta(seconds=hold_s) if hold_s else None,
            phases=self.phases,
            warnings=self.warnings,
        )
        self.records.write(self.result)
        self._end_pod_if_done(Control())

    def _tick(self):
        if self.pod.state != PodState.RUNNING:
            return
        self.clock.after(BEAT_S, self._tick)
        if self.is_frozen:
            return
        with contextlib.suppress(StoreError):
            control = self.records.control() or Control()
            if self.result:
                self._end_pod_if_done(control)
            elif control.cancel and self.phases[-1].name != Phase.SAVING:
                self.enter(Phase.SAVING)
                self.clock.after(self.saving_s, self._finish_cancelled)
            else:
                self._beat()
                if self._spec.members and not control.cancel:
                    self._run_members()

    def _beat(self):
        state = State(
            pod_id=self.pod.id,
            phase=self.phases[-1].name,
            started_at=self.phases[0].began_at,
            heartbeat_at=self.clock.now(),
            phases=self.phases,
            warnings=self.warnings,
        )
        self.records.write(state)

    def _finish_cancelled(self):
        if self.pod.state == PodState.RUNNING and not (self.is_frozen or self.result):
            for member in self._working() if self._spec.members else ():
                member.finish(CANCELLED)
            self.finish(CANCELLED)

    def _run_members(self):
        for member in self._spec.members:
            control = RunRecords(self.pod.store, member.run_id).control()
            is_waiting = member.run_id not in self.others and not (control and control.cancel)
            earlier = [self.others.get(run_id) for run_id in member.after]
            is_in_turn = all(agent and agent.result for agent in earlier)
            if is_waiting and is_in_turn and len(self._working()) < self._spec.lanes:
                self._start_other(member.run_id)
        if not self._working():
            self.finish()

    def _start_other(self, run_id):
        self.others[run_id] = SimulatedAgent(self.pod, run_id)
        self.others[run_id].start()

    def _working(self):
        return [other for other in self.others.values() if not other.result]

    def _end_pod_if_done(self, control):
        if self is not self.pod.agent or not self.pod.can_end_itself:
            return
        held_until = self.result.held_until and (control.hold_until or self.result.held_until)
        is_held = held_until and held_until > self.clock.now() and not control.cancel
        if not (is_held or self._working()):
            self.pod.delete(by="itself")
