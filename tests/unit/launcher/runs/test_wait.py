import pytest

from agent.core import layout
from agent.core.errors import StoreError
from agent.core.records.log import PROMPT_FOR_S
from agent.core.store.base import put_bytes
from launcher.base.errors import WaitTimeoutError
from launcher.runs.wait import SELF_TERMINATION_S, wait_for_pods_to_go, wait_for_runs
from launcher.runs.wishes import read_wishes
from tests.support.simulated_agent import FAILED


def test_it_returns_once_every_run_has_ended_however_it_ended(world):
    first, second = runs = world.spawn_all("A", "B")
    world.clock.after(10, world.agent(first).finish)
    world.clock.after(60, world.pod(second).delete)
    ended = wait_for_runs(world.fleet, runs, None)
    assert [run.status for run in ended] == ["succeeded", "lost"]


def test_a_timeout_ends_the_wait_and_not_the_run(world):
    run = world.spawn()
    with pytest.raises(WaitTimeoutError, match="1 run had not ended in 30s"):
        wait_for_runs(world.fleet, [run], None, timeout_s=30)
    assert world.status(run).status == "running"


def test_it_outlasts_an_outage_and_shows_the_whole_log_and_each_warning_once(world):
    run, log = world.spawn(), []
    agent = world.agent(run)

    def fail(key):
        raise StoreError("The store is down.")

    def finish():
        put_bytes(world.store, layout.log_segment(run.run_id, 1), b"one\ntwo\n")
        agent.finish()

    put_bytes(world.store, layout.log_segment(run.run_id, 1), b"one\n")
    agent.warnings = ["The job has left out some files: 1."]
    world.clock.after(
        8, lambda: setattr(agent, "warnings", ["The job has left out some files: 2."])
    )
    world.clock.after(14, lambda: setattr(world.store, "get", fail))
    world.clock.after(18, lambda: delattr(world.store, "get"))
    world.clock.after(20, finish)

    assert wait_for_runs(world.fleet, [run], log.append)[0].status == "succeeded"
    assert log == [b"one\n", b"two\n"]
    assert "Still waiting" in world.reporter.text
    assert world.reporter.text.count("left out") == 1


@pytest.mark.parametrize(("is_saved", "pod_state"), [(True, "gone"), (False, "running")])
def test_a_pod_that_cannot_end_itself_is_deleted_only_if_it_has_saved(world, is_saved, pod_state):
    world.cloud.pods_can_end_themselves = False
    run = world.spawn()
    world.agent(run).finish(outputs_complete=is_saved)
    began = world.clock.monotonic()
    assert wait_for_pods_to_go(world.fleet, [world.status(run)])[0].pod_state == pod_state
    assert world.clock.monotonic() - began > SELF_TERMINATION_S


def test_a_held_pod_is_not_waited_for(world):
    run = world.spawn(keep_on_failure="1h")
    world.agent(run).finish(FAILED)
    began = world.clock.monotonic()
    assert wait_for_pods_to_go(world.fleet, [world.status(run)])[0].pod_state == "running"
    assert world.clock.monotonic() == began


def test_a_key_that_only_reads_is_not_tried_for_every_run(world, monkeypatch):
    runs, tries = world.spawn_all("A", "B", "C"), []

    def refuse(*_):
        tries.append(world.clock.now())
        raise StoreError("403")

    monkeypatch.setattr("launcher.runs.logs.state_wish", refuse)
    with pytest.raises(WaitTimeoutError):
        wait_for_runs(world.fleet, runs, len, timeout_s=400)
    assert len(tries) == 2


@pytest.mark.parametrize(("follows", "wishes"), [(True, 2), (False, 0)])
def test_who_follows_a_log_tells_the_agent_now_and_then(world, follows, wishes):
    run = world.spawn()
    records, started_at = world.fleet.records(run.run_id), world.clock.now()
    world.clock.after(PROMPT_FOR_S / 2, lambda: early.append(records.control()))
    early, beating = [], world.agent(run)
    world.clock.after(3700, beating.finish)
    wait_for_runs(world.fleet, [run], len if follows else None)
    assert early == [None]
    assert len(world.store.contents(f"runs/{run.run_id}/wishes/")) == wishes
    until = read_wishes(records).followed_until or started_at
    assert (until > world.clock.now()) == follows
