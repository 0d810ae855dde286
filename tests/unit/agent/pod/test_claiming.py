"""Of several pods that start with one run, one gets it."""

import pytest

from agent.core import layout
from agent.core.errors import RefusedError
from agent.core.records.model import Phase
from agent.core.records.run import RunRecords, State
from agent.core.store.base import put_bytes
from agent.pod.history import claim_run
from tests.support.clock import FakeClock
from tests.support.interleaving import STORE_CALLS, Interleaving
from tests.support.memory_store import MemoryStore


def pods_that_get_the_run(seed, **faults):
    clock = FakeClock()
    records, winners = RunRecords(MemoryStore(clock), "run"), []

    def start(pod_id):
        if not records.state() and claim_run(records, pod_id, clock):
            winners.append(pod_id)
            now = clock.now()
            records.write(
                State(pod_id=pod_id, phase=Phase.STARTING, started_at=now, heartbeat_at=now)
            )

    mix = Interleaving(seed, clock).switch_at(records.store, STORE_CALLS)
    vars(mix).update(faults)
    mix.run(*(lambda pod_id=pod_id: start(pod_id) for pod_id in "abc"))
    return len(winners)


def test_exactly_one_of_three_pods_gets_the_run():
    assert {pods_that_get_the_run(seed) for seed in range(200)} == {1}


def test_no_hang_or_death_lets_two_get_it():
    faults = {"stall_chance": 0.1, "stall_s": 3600, "death_chance": 0.03}
    assert {pods_that_get_the_run(seed, **faults) for seed in range(200)} == {0, 1}


@pytest.mark.parametrize("rival", ["a-lower-id", "z-higher-id"])
def test_a_pod_that_meets_a_standing_claim_ends_before_setup(agent, rival):
    agent.spawn({"setup": "install"})
    put_bytes(agent.store, f"{layout.claims('run', 'pod')}/{rival}", b"claim")
    assert agent.run() is None
    assert (agent.records.state(), agent.job_ended_at) == (None, None)
    assert agent.ended_at <= 61


def test_a_store_that_refuses_claims_does_not_keep_a_run_from_training(agent):
    def refuse_claims(verb, key):
        if "/claims/" in key:
            raise RefusedError("Denied.")

    agent.store.before, agent.job_s = refuse_claims, 1
    assert agent.run().status == "succeeded"
