"""Starts an agent for each member of a shared pod, so each has its own guards and records."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import threading
from collections.abc import Callable
from functools import partial

import msgspec
import structlog

from agent.core import handover, process_tree
from agent.core.errors import StoreError
from agent.core.own_programs import agent_command
from agent.core.records import pod_env
from agent.core.records.model import Reason, Status
from agent.core.records.pod_env import EXIT_DONE
from agent.core.records.run import Member, Outcome, Result, RunRecords, Spec
from agent.core.store.base import Store
from agent.pod.history import start_patience_s
from agent.pod.services import PodServices
from agent.pod.turns import Turns
from agent.runtime.retry import retry_store
from agent.runtime.stop import INTERRUPTED, Stop
from agent.runtime.workspace import Workspace

log = structlog.get_logger()

MAX_RESTARTS = 3  # of an agent that has crashed or frozen, to save what there is
FROZEN_AFTER_S = 120.0
LAST_TRY_S = 5


class MemberAgents:
    def __init__(self, pod: PodServices, store: Store, spec: Spec) -> None:
        self._store, self._spec, self._env = store, spec, pod.env
        self._workspace, self._stop, self._scheduler = pod.workspace, pod.stop, pod.scheduler
        self._agents: set[subprocess.Popen[bytes]] = set()
        self._begun: set[str] = set()  # the members that were started since the pod last did
        self._failed: list[str] = []
        self._halt: Outcome | None = None  # why no further run starts
        self._lock = threading.Lock()

    def run_all(self, price_per_hour: float) -> Outcome:
        """Run the members, `lanes` at a time. Return once every agent has exited."""
        turns = Turns(self._spec.members)

        def work(lane: int) -> None:
            env = {pod_env.PRICE: str(price_per_hour / self._spec.lanes), **self._gpus_of(lane)}
            while not self._halt:
                with turns.take() as member:
                    if member is None or self._halt:
                        return
                    self._run(member, env)

        lanes = [self._scheduler.submit(partial(work, n)) for n in range(self._spec.lanes)]
        told: tuple[Outcome | None, bool] = (None, False)
        while not all(lane.done() for lane in lanes):
            if (news := (self._why_stop(), self._stop.signalled)) != told:
                told = news
                self._stop_agents(news[0] or INTERRUPTED)
            self._scheduler.pause()
        for lane in lanes:
            lane.result()
        if self._halt or not self._failed:
            return self._halt or Outcome(Status.SUCCEEDED, exit_code=0)
        return Outcome.failed(Reason.RUN_FAILED, f"These runs failed: {', '.join(self._failed)}.")

    def save_leftovers(self, keep_alive: Callable[[], object]) -> None:
        """Try again to save the runs whose agent died or gave up. StoreError if any is left."""
        for member in self._spec.members:
            if (workspace := self.workspace_of(member)).is_unsaved:
                is_cut_off = member.run_id not in self._begun and not workspace.recall_outcome()
                if is_cut_off and (reason := self._why_stop()):  # its agent did not crash
                    workspace.remember_outcome(reason)
                env = {pod_env.AGENT_EXIT: "137", pod_env.UPLOAD_TIMEOUT: str(LAST_TRY_S)}
                self._run_agent(member, env, keep_alive)
        if left := [m.run_id for m in self._spec.members if self.workspace_of(m).is_unsaved]:
            raise StoreError(f"The store does not take the results of {', '.join(left)}.")

    def remove_saved_workspaces(self) -> None:
        for workspace in map(self.workspace_of, self._spec.members):
            if not workspace.is_unsaved:
                workspace.remove()

    def workspace_of(self, member: Member) -> Workspace:
        project, isolate = self._workspace.project, self._spec.isolate
        return Workspace(self._env.work_dir, member.run_id, member.lineage, project, isolate)

    def _why_stop(self) -> Outcome | None:
        return self._stop.outcome

    def _inherited(self) -> dict[str, str]:
        """The variables that every member's agent starts from."""
        return self._env.without_keys

    def _gpus_of(self, lane: int) -> dict[str, str]:
        if self._spec.lanes == 1:
            return {}
        each = self._spec.processes or 1
        given = self._env.get("CUDA_VISIBLE_DEVICES").split(",")
        if len(given) < each * self._spec.lanes:
            given = [str(index) for index in range(each * self._spec.lanes)]
        return {"CUDA_VISIBLE_DEVICES": ",".join(given[lane * each : (lane + 1) * each])}

    def _run(self, member: Member, env: dict[str, str]) -> None:
        workspace = self.workspace_of(member)
        try:
            result = self._result_of(member)
            if result is None or workspace.is_unsaved:  # else it ended before a restart
                log.info("run_started", run=member.run_id)
                self._begun.add(member.run_id)
                code = self._run_agent(member, env)
                for _ in range(MAX_RESTARTS):
                    if code not in (None, EXIT_DONE):
                        code = self._run_agent(member, env | {pod_env.AGENT_EXIT: str(code)})
                if code is None:
                    return
                result = None if workspace.is_unsaved else self._result_of(member)
                if not (result or workspace.is_unsaved) and self._is_of_another_pod(member):
                    log.warning("run_skipped", run=member.run_id, why="another pod has it")
                    return
        except StoreError:
            result = None
        log.info("run_ended", run=member.run_id, status=result.status if result else "unsaved")
        if result is None:
            detail = f"The pod gave up, since {member.run_id} could not be saved."
            self._halt = self._halt or Outcome.failed(Reason.STORE_UNREACHABLE, detail)
        elif result.status == Status.FAILED:
            self._failed.append(member.run_id)
            if self._spec.fail_fast:
                detail = f"The pod started no more runs after {member.run_id} had failed."
                self._halt = self._halt or Outcome.failed(Reason.FAIL_FAST, detail)
        is_kept = result is None or (
            result.status == Status.FAILED and self._spec.limits.keep_on_failure_s
        )
        if not is_kept:
            workspace.remove()  # the next run needs the room

    def _result_of(self, member: Member) -> Result | None:
        records = RunRecords(self._store, member.run_id)
        return retry_store(records.result, self._scheduler.clock, start_patience_s(self._env))

    def _is_of_another_pod(self, member: Member) -> bool:
        records = RunRecords(self._store, member.run_id)
        state = retry_store(records.state, self._scheduler.clock, start_patience_s(self._env))
        return state is not None and state.pod_id != self._env.pod_id

    def _run_agent(
        self, member: Member, env: dict[str, str], keep_alive: Callable[[], object] = lambda: 0
    ) -> int | None:
        """Return the agent's exit code, or None if the pod starts no more runs."""
        pulse, pulse_to = os.pipe()
        variables = {
            **self._inherited(),
            pod_env.RUN_ID: member.run_id,
            pod_env.LINEAGE: member.lineage,
            pod_env.SHARED_PROJECT: str(self._workspace.project),
            pod_env.OWN_COPY: "1" if self._spec.isolate else "",
            pod_env.HAS_NEIGHBOURS: "1" if self._spec.lanes > 1 else "",
            pod_env.PULSE_FD: str(pulse_to),
            pod_env.AGENT_EXIT: "",
            pod_env.GPUS: "",
            # If this agent dies, the next one finds and ends the member's agent by this mark.
            "MAYFLY_OUTPUT_DIR": str(self._workspace.output),
            **env,
        }
        with open(pulse, "rb", buffering=0) as signs_of_life:
            with open(pulse_to, "wb"), self._lock:
                if self._halt and pod_env.AGENT_EXIT not in env:
                    return None
                with handover.pipe_of(self._env.key_variables) as keys:
                    variables[handover.VARIABLE] = str(keys)
                    agent = subprocess.Popen(
                        agent_command(),
                        env=variables,
                        stdin=subprocess.PIPE,
                        bufsize=0,
                        pass_fds=[pulse_to, keys],
                    )
                self._agents.add(agent)
            while select.select([signs_of_life], [], [], FROZEN_AFTER_S)[0]:
                if not signs_of_life.read(4096):
                    break
                keep_alive()
            else:  # no pulse for too long, so it is frozen
                agent.kill()
        with self._lock:
            self._agents.remove(agent)
        agent.communicate()
        return process_tree.as_in_shell(agent.returncode)

    def _stop_agents(self, outcome: Outcome) -> None:
        with self._lock:
            self._halt = outcome
            for agent in self._agents:
                with contextlib.suppress(OSError):
                    if self._stop.signalled:
                        agent.send_signal(signal.SIGTERM)
                    elif agent.stdin:
                        agent.stdin.write(msgspec.json.encode(outcome) + b"\n")


def await_stop_request(stop: Stop) -> None:
    """In a member's agent, wait for the pod's own agent to say on stdin why the run must stop."""
    if line := os.read(0, 65536).partition(b"\n")[0]:
        stop.request(msgspec.json.decode(line, type=Outcome))
