import pytest

from agent.core.errors import StoreError
from launcher.api import ConfigError, MayflyError


def test_down_returns_the_runs_once_they_are_saved_and_their_pods_gone(mayfly, world):
    a, b = mayfly.spawn(["A", "B"], "train")
    (ended,) = mayfly.down(a)
    assert (ended.run_id, ended.status, ended.outputs_complete) == (a.run_id, "cancelled", True)
    assert world.cloud.billing() == [world.pod(b)]
    assert f"{a.run_id}: its pod is gone." in world.reporter.said

    assert [run.run_id for run in mayfly.down(everything=True)] == [b.run_id]
    assert mayfly.down(everything=True) == world.cloud.billing() == []


def test_down_returns_the_runs_of_a_shared_pod_and_not_the_pod(mayfly, world):
    mayfly.spawn(["A", "B"], "train", pods=1, group="g")
    assert [(run.model, run.is_over) for run in mayfly.down("g")] == [("A", True), ("B", True)]
    assert world.cloud.billing() == []


def test_a_pod_that_cannot_be_ended_raises_after_the_others_have_ended(mayfly, world):
    frozen, sound = mayfly.spawn(["A", "B"], "train")
    world.agent(frozen).is_frozen = True
    world.agent(sound).finish()
    with pytest.raises(MayflyError, match=rf"{frozen.run_id}: No result came within 10s"):
        mayfly.down([frozen, sound], timeout_s=10)
    assert f"{sound.run_id}: its pod is gone." in world.reporter.said
    assert list(mayfly.try_down(frozen, timeout_s=10).errors) == [frozen.run_id]

    assert [run.reason for run in mayfly.down(frozen, force=True)] == ["forced"]
    assert world.cloud.billing() == []


def test_a_forced_down_needs_no_store(mayfly, world, monkeypatch):
    def fail(*args):
        raise StoreError("The store is down.")

    (run,) = mayfly.spawn("A", "train")
    for method in ("stat", "get", "children"):
        monkeypatch.setattr(world.store, method, fail)
    with pytest.raises(MayflyError, match=run.pod_id):
        mayfly.down(run)
    assert mayfly.down(run, force=True) == world.cloud.billing() == []


def test_down_ends_nothing_that_was_not_named(mayfly, world):
    (run,) = mayfly.spawn("A", "train")
    assert mayfly.down([]) == []
    for names, everything in (((), False), ((run,), True), ((None,), False), (("B",), False)):
        with pytest.raises(ConfigError):
            mayfly.down(*names, everything=everything)
    assert world.status(run).status == "running"


def test_reap_returns_what_it_did(mayfly, world):
    world.cloud.pods_can_end_themselves = False
    done, working = mayfly.spawn(["A", "B"], "train")
    world.agent(done).finish()
    assert len(mayfly.reap(dry_run=True).pods) == 1
    assert len(world.cloud.billing()) == 2

    (pod,), problems = mayfly.reap()

    assert (pod.run_id, pod.why, pod.action, problems) == (done.run_id, "finished", "remove", [])
    assert world.cloud.billing() == [world.pod(working)]
