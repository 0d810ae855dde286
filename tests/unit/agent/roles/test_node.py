"""One real node in simulated time, among others that exist only as records in the store."""

from datetime import timedelta

import pytest

from agent.core import layout
from agent.core.records import pod_env
from agent.core.records.model import Phase, Reason, Status
from agent.core.records.run import Outcome, Result, RunRecords, State
from agent.pod.cluster import first_cause
from tests.support.in_process_agent import RUN_ID, refuse

UPLOAD_TIMEOUT_S = 100
SUCCEEDED = Outcome(Status.SUCCEEDED, exit_code=0)
STALLED = Outcome.failed(Reason.STALL, "It stalled.")


class Peer:
    """Writes a heartbeat every 9 s, until it has a result or `is_silent` is set."""

    def __init__(self, agent, node):
        self._clock, self.is_silent = agent.clock, False
        self._records = RunRecords(agent.store, layout.node(RUN_ID, node))
        now = agent.clock.now()
        self.state = State(pod_id="peer", phase=Phase.TRAINING, started_at=now, heartbeat_at=now)
        self._clock.after(0, self._beat)

    def at(self, seconds, **fields):
        for name, value in fields.items():
            target = self if name == "is_silent" else self.state
            self._clock.after(seconds, lambda t=target, n=name, v=value: setattr(t, n, v))

    def saves(self, seconds, outcome, **fields):
        def write():
            self.is_silent = True
            ending = {"status": outcome.status, "reason": outcome.reason, "detail": outcome.detail}
            now = self._clock.now()
            self._records.write(Result(**ending, outputs_complete=True, finished_at=now, **fields))

        self._clock.after(seconds, write)

    def _beat(self):
        if not self.is_silent:
            self.state.heartbeat_at = self._clock.now()
            self._records.write(self.state)
        self._clock.after(9, self._beat)


def as_node(agent, node, nodes=2, **limits):
    """Returns the other nodes."""
    agent.spawn({"nodes": nodes}, start_timeout_s=200, **limits)
    agent.env |= {
        pod_env.NODES: str(nodes),
        "NODE_RANK": str(node),
        pod_env.UPLOAD_TIMEOUT: str(UPLOAD_TIMEOUT_S),
    }
    return [Peer(agent, other) for other in range(nodes) if other != node]


@pytest.mark.parametrize(("node", "ready"), [(0, Phase.WAITING), (1, Phase.TRAINING)])
def test_no_node_trains_until_the_others_have_set_up(agent, node, ready):
    (peer,) = as_node(agent, node)
    peer.state.phase = Phase.SETUP if node == 0 else Phase.WAITING
    peer.at(300, phase=ready)
    peer.saves(330, SUCCEEDED)
    agent.job_s = 1
    assert agent.run().status == "succeeded"
    assert agent.job_starts == [pytest.approx(305, abs=6)]


def test_a_node_that_never_starts_ends_the_cluster(agent):
    (peer,) = as_node(agent, 0)
    peer.is_silent = True
    assert (agent.run().reason, agent.job_starts) == ("node_lost", [])
    assert agent.ended_at == pytest.approx(200, abs=2)


def test_one_nodes_stall_ends_all_and_the_cluster_waits_for_its_slow_save(agent):
    (peer,) = as_node(agent, 0)
    peer.at(50, outcome=STALLED)
    peer.saves(400, STALLED, warnings=["Odd."])
    result = agent.run()
    assert (result.reason, result.detail) == ("stall", "Node 1: It stalled.")
    assert (result.outputs_complete, agent.outputs()) == (True, {"model": b"weights"})
    assert "Node 1: Odd." in result.warnings
    assert (agent.job_ended_at, agent.ended_at) == (
        pytest.approx(55, abs=6),
        pytest.approx(401, abs=1),
    )
    assert [notice.reason for notice in agent.notices] == ["stall"]


def test_a_failure_ends_all_even_after_node_0_has_succeeded(agent):
    first, second = as_node(agent, 2, nodes=3)
    failed = Outcome.failed(Reason.EXIT_CODE, exit_code=3)
    first.at(10, outcome=SUCCEEDED)
    second.saves(60, failed)
    first.saves(80, failed)
    assert (agent.run().reason, agent.job_ended_at) == ("node_failed", pytest.approx(61, abs=2))
    assert (agent.ended_at, agent.notices) == (pytest.approx(81, abs=2), [])


def test_node_0_reports_a_failure_that_comes_after_its_own_success(agent):
    second, third = as_node(agent, 0, nodes=3)
    agent.job_s = 5
    second.saves(60, Outcome.failed(Reason.EXIT_CODE, "It exited."), exit_code=3)
    third.saves(50, Outcome.failed(Reason.NODE_FAILED))
    result = agent.run()
    assert (result.status, result.exit_code, result.detail) == ("failed", 3, "Node 1: It exited.")


@pytest.mark.parametrize(("nodes_down", "noticed_s"), [({1}, 12), (set(), 600)])
def test_a_silent_node_is_lost_sooner_if_the_cloud_says_so(agent, nodes_down, noticed_s):
    (peer,) = as_node(agent, 0)
    peer.at(20, is_silent=True)
    agent.clock.after(20, lambda: agent.nodes_down.update(nodes_down))
    result = agent.run()
    assert (result.reason, result.outputs_complete) == ("node_lost", False)
    assert agent.ended_at == pytest.approx(20 + noticed_s, abs=11)


@pytest.mark.parametrize(
    ("store_fails", "limit_s", "ended_at_s"),
    [(True, 3600, 501), (True, 200, 200 + UPLOAD_TIMEOUT_S), (False, 3600, 20 + UPLOAD_TIMEOUT_S)],
)
def test_a_finished_node_waits_out_an_outage_for_as_long_as_node_0_may_work(
    agent, store_fails, limit_s, ended_at_s
):
    (first,) = as_node(agent, 1, max_runtime_s=limit_s)
    agent.job_s = 1
    first.at(20, is_silent=True)
    if store_fails:
        agent.clock.after(20, lambda: setattr(agent.store, "before", refuse))
    agent.clock.after(499, lambda: setattr(agent.store, "before", lambda *_: None))
    first.saves(500, SUCCEEDED)
    agent.run()
    assert agent.ended_at == pytest.approx(ended_at_s, abs=2)


def test_a_signal_does_not_cut_short_the_wait_for_the_others(agent):
    (first,) = as_node(agent, 1)
    agent.clock.after(20, lambda: agent.pod.stop.on_signal())
    first.saves(200, STALLED)
    assert (agent.run().reason, agent.ended_at) == ("interrupted", pytest.approx(201, abs=2))


def test_another_node_is_held_for_as_long_as_node_0_says(agent):
    (first,) = as_node(agent, 1, keep_on_failure_s=900)
    agent.job_s, agent.exit_code = 5, 1
    first.saves(20, STALLED, held_until=agent.clock.now() + timedelta(seconds=200))
    assert (agent.run().held_until, agent.ended_at) == (None, pytest.approx(200))


@pytest.mark.parametrize(("pod_id", "reason"), [("pod", "node_lost"), ("of-another-cluster", None)])
def test_a_node_that_finds_its_state_in_the_store_never_trains(agent, pod_id, reason):
    (first,) = as_node(agent, 1, max_restarts=3)
    first.saves(50, STALLED)
    now = agent.clock.now()
    earlier = State(pod_id=pod_id, phase=Phase.TRAINING, started_at=now, heartbeat_at=now)
    RunRecords(agent.store, layout.node(RUN_ID, 1)).write(earlier)
    result = agent.run()
    assert (result and result.reason, agent.job_starts) == (reason, [])
    assert agent.ended_at == pytest.approx(51 if reason else 0, abs=2)


def test_a_node_that_cannot_read_the_store_leaves_the_others_their_time(agent):
    as_node(agent, 0)[0].is_silent = True
    agent.env[pod_env.UPLOAD_TIMEOUT] = "300"
    agent.store.get = refuse
    agent.start()
    assert agent.ended_at == pytest.approx(300, abs=1)


def test_the_cause_is_the_failure_that_is_least_likely_an_echo():
    reasons = [Reason.NODE_FAILED, Reason.EXIT_CODE, Reason.CUDA_OOM]
    outcomes = {node: Outcome.failed(reason, "Why.") for node, reason in enumerate(reasons)}
    assert first_cause(outcomes) == Outcome.failed(Reason.CUDA_OOM, "Node 2: Why.")
    assert first_cause(outcomes | {2: SUCCEEDED}).reason == "exit_code"
