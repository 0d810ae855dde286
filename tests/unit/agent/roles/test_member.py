"""One run of a shared pod leaves the pod's own business to the pod's own agent."""

from datetime import timedelta

import pytest

from agent.core.records import pod_env


@pytest.fixture
def member(agent, monkeypatch, tmp_path):
    monkeypatch.setattr("agent.roles.member.await_stop_request", lambda stop: None)
    (shared := tmp_path / "shared/project").mkdir(parents=True)
    agent.env |= {pod_env.SHARED_PROJECT: str(shared), pod_env.PRICE: "36"}
    agent.pull = agent.setup_s = None  # either would crash the run
    return agent


def test_a_member_neither_pulls_nor_sets_up_nor_holds_nor_ends_the_pod(member):
    member.spawn({"setup": "make"}, keep_on_failure_s=900)
    member.job_s, member.exit_code = 5, 3
    result = member.run()
    assert (result.reason, result.held_until, member.ended_at) == ("exit_code", None, None)
    assert (member.outputs(), len(member.notices)) == ({"model": b"weights"}, 1)


def test_a_member_pays_from_its_own_start_at_the_price_that_it_was_given(member):
    member.spawn({"created_at": member.clock.now() - timedelta(hours=1)})
    member.job_s, member.cloud_price = 100, 72
    assert member.run().cost == pytest.approx(1)
