import pytest

from agent.core.errors import MayflyError
from agent.core.records.model import Phase
from launcher.base.errors import ConfigError
from launcher.launch.resume import plan_resume
from tests.support.simulated_agent import FAILED


def resume(world, name, **flags):
    world.clock.sleep(1)
    launch = plan_resume(world.fleet, name, flags, update=False, unproven=False, manifest=None)
    launch.go(await_start=True)
    return launch.statuses()


def test_a_run_that_works_or_is_held_must_be_ended_first(world):
    run = world.spawn(keep_on_failure="1m")
    for next_step in (lambda: world.agent(run).finish(FAILED), lambda: world.clock.sleep(70)):
        with pytest.raises(ConfigError, match="still has its pod"):
            resume(world, "A")
        next_step()
    (again,) = resume(world, "A")
    assert world.fleet.launch(again.run_id).lineage == run.run_id


def test_of_a_group_only_what_ended_without_success_is_resumed(world):
    succeeded, failed, _ = world.spawn_all("A", "B", "C", group="g")
    world.agent(succeeded).finish()
    world.agent(failed).finish(FAILED)
    assert [(run.model, run.group) for run in resume(world, "g")] == [("B", "g")]
    with pytest.raises(ConfigError, match="nothing to resume"):
        resume(world, "g")


@pytest.fixture
def outbid(world):
    world.vast.on_offer = [world.vast.offer("A40", 0.2, bid_per_hour=0.2)]
    return world.spawn(provider="vast", interruptible=True)


def test_an_outbid_pod_is_destroyed_before_its_successor_exists(world, outbid):
    world.pod(outbid).stop()
    world.vast.calls.clear()
    resume(world, "A")
    changes = [method for method, _ in world.vast.calls if method in ("terminate", "create")]
    assert changes == ["terminate", "create"]
    assert world.status(outbid).reason == "outbid"


def test_a_pod_that_was_outbid_while_saving_is_not_destroyed(world, outbid):
    world.agent(outbid).enter(Phase.SAVING)
    world.pod(outbid).stop()
    with pytest.raises(MayflyError, match="only copy"):
        resume(world, "A")
    assert world.vast.billing() == [world.pod(outbid)]
