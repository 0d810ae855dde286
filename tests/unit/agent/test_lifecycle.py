"""When a pod ends, and what is in the store by then."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from agent.core.records import pod_env
from agent.core.store.base import put_bytes
from tests.support.in_process_agent import refuse
from tests.support.scheduler import hang


def test_the_pod_ends_after_its_outputs_and_its_result_are_stored(agent):
    agent.job_s = 60
    result = agent.run()
    assert (result.status, result.outputs_complete, agent.kept_disk) == ("succeeded", True, False)
    assert {"runs/run/result.json", "models/A/run/model"} <= agent.stored_at_end.keys()
    assert [phase.name for phase in result.phases] == ["starting", "pulling", "training", "saving"]
    assert [notice.status for notice in agent.notices] == ["succeeded"]
    assert agent.ended_at == pytest.approx(60, abs=1)


def test_a_crash_leaves_the_pod_to_a_restarted_agent_that_saves_the_results(agent, monkeypatch):
    agent.job_s = 5
    with monkeypatch.context() as patch:
        patch.setattr("agent.run.run.Saver", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            agent.run()
    assert agent.ended_at is None

    agent.env[pod_env.AGENT_EXIT] = "1"
    assert (agent.run().status, agent.outputs()) == ("succeeded", {"model": b"weights"})
    assert (len(agent.job_starts), agent.kept_disk) == (1, False)


def test_a_bug_during_the_work_is_an_outcome_and_the_pod_ends(agent):
    agent.pull = lambda progress: 1 / 0
    assert (agent.run().reason, agent.kept_disk) == ("agent_crashed", False)


def test_a_restart_after_the_end_trains_writes_and_tells_nothing(agent):
    agent.job_s = 5
    agent.run()
    before, agent.ended_at = dict(agent.store.objects), None
    agent.run()
    assert (agent.store.objects, len(agent.job_starts), len(agent.notices)) == (before, 1, 1)
    assert agent.ended_at is not None


def test_a_second_pod_for_the_same_run_ends_and_touches_nothing(agent):
    agent.kill(5, wipe_disk=True)
    agent.run()
    before, agent.env["RUNPOD_POD_ID"] = dict(agent.store.objects), "another"
    agent.run()
    assert (agent.store.objects, agent.notices, agent.ended_at) == (before, [], pytest.approx(5))


@pytest.mark.parametrize(("fault", "after_s"), [(refuse, 120), (hang, 240)])
def test_a_pod_that_cannot_read_the_store_tells_the_webhook_and_ends(agent, fault, after_s):
    agent.store.get = fault
    agent.start()
    assert [notice.reason for notice in agent.notices] == ["store_unreachable"]
    assert agent.ended_at == pytest.approx(after_s)


def test_a_pod_with_unsaved_results_waits_longer_for_the_store_and_keeps_its_disk(agent):
    agent.env[pod_env.KEEPS_DISK] = "1"
    agent.kill(5)
    agent.run()
    agent.store.get = refuse
    agent.start()
    assert (agent.ended_at, agent.kept_disk) == (pytest.approx(1805, abs=15), True)


def test_a_bad_spec_ends_the_pod_even_if_the_store_refuses_the_result(agent):
    put_bytes(agent.store, agent.records.key("spec"), b"junk")
    agent.store.before = refuse
    assert (agent.run(), agent.ended_at) == (None, 0)
    assert [notice.reason for notice in agent.notices] == ["bad_spec"]


def test_a_container_that_keeps_dying_is_given_up(agent):
    agent.spawn(max_restarts=1)
    for _ in range(2):
        agent.kill(20, wipe_disk=True)
        assert agent.run() is None
    assert (agent.run().reason, len(agent.job_starts)) == ("crash_loop", 2)


@pytest.fixture
def failing(agent):
    agent.spawn(keep_on_failure_s=900)
    agent.job_s, agent.exit_code = 10, 1
    return agent


def test_a_failed_pod_is_held_until_its_deadline_even_if_the_store_hangs(failing):
    failing.clock.after(20, lambda: setattr(failing.store, "get", hang))
    failing.start()
    assert failing.ended_at == pytest.approx(910)


def test_down_ends_a_hold(failing):
    failing.control(100, cancel=True)
    failing.run()
    assert failing.ended_at == pytest.approx(100, abs=6)


def test_a_signal_ends_a_hold(failing):
    failing.clock.after(100, lambda: failing.pod.stop.on_signal())
    failing.run()
    assert failing.ended_at == pytest.approx(100, abs=1)


def test_an_extended_hold_survives_a_restart_after_its_first_deadline(failing):
    failing.control(100, hold_until=failing.clock.now() + timedelta(seconds=1200))
    failing.kill(1000)
    failing.run()
    failing.run()
    assert failing.ended_at == pytest.approx(1200)


def test_a_hold_ends_when_the_money_does(failing):
    spec = failing.records.spec()
    failing.records.write(replace(spec, limits=replace(spec.limits, max_cost=1)))
    failing.env[pod_env.PRICE] = "12"
    assert failing.run().reason == "exit_code"
    assert failing.ended_at == pytest.approx(300)
