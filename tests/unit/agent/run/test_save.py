"""How long a pod tries to save, and what becomes of it when it cannot."""

import pytest

from agent.core.records import pod_env
from agent.sync.syncer import Syncer
from tests.support.in_process_agent import refuse
from tests.support.scheduler import hang


@pytest.fixture
def saving(agent, monkeypatch):
    """Its job ends at 10 s. Set `fault` to what happens instead of storing the job's files."""
    finish = Syncer.finish
    monkeypatch.setattr(Syncer, "finish", lambda *args: (agent.fault or finish)(*args))
    agent.env[pod_env.UPLOAD_TIMEOUT] = "600"
    agent.job_s, agent.fault = 10, refuse
    return agent


def test_a_store_that_recovers_in_time_gets_the_results_despite_limit_and_signal(saving):
    saving.spawn(max_runtime_s=100)
    saving.clock.after(50, lambda: saving.pod.stop.on_signal())
    saving.clock.after(590, lambda: setattr(saving, "fault", None))
    assert (saving.run().status, saving.outputs()) == ("succeeded", {"model": b"weights"})
    assert 590 <= saving.ended_at <= 605


@pytest.mark.parametrize("fault", [refuse, hang])
@pytest.mark.parametrize(("keeps_disk", "fate"), [("", "is lost"), ("1", "stopped with its disk")])
def test_after_the_timeout_the_result_says_what_became_of_the_files(
    saving, fault, keeps_disk, fate
):
    saving.fault, saving.env[pod_env.KEEPS_DISK] = fault, keeps_disk
    result = saving.run()
    assert (result.reason, result.outputs_complete) == ("upload_failed", False)
    assert (saving.ended_at, saving.kept_disk) == (pytest.approx(610, abs=1), bool(keeps_disk))
    assert fate in result.detail
    assert [notice.reason for notice in saving.notices] == ["upload_failed"]


def test_a_stopped_pod_saves_when_it_is_started_again(saving):
    saving.env[pod_env.KEEPS_DISK] = "1"
    saving.run()
    saving.fault = None
    assert (saving.run().status, saving.outputs()) == ("succeeded", {"model": b"weights"})
    assert (len(saving.job_starts), saving.kept_disk) == (1, False)


def test_a_stored_result_is_not_replaced_because_its_confirmation_was_lost(saving):
    saving.fault = None
    saving.store.after = lambda verb, key: key.endswith("result.json") and refuse()
    result = saving.run()
    assert (result.status, result.outputs_complete) == ("succeeded", True)
