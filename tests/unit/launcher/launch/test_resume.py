import pytest
from msgspec.structs import replace

from agent.core.errors import MayflyError, RecordError
from agent.core.records.model import Phase
from agent.core.records.run import Control
from agent.core.store.base import put_bytes
from launcher.base.errors import ConfigError
from launcher.launch.resume import plan_resume
from launcher.runs.down import bring_down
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


def test_a_pod_that_may_have_stopped_itself_keeps_its_disk_and_never_trains_again(world, outbid):
    world.pod(outbid).stop(by="itself")  # the store took no record of it
    world.clock.sleep(1801)
    (successor,) = resume(world, "A")
    assert world.vast.billing() == [world.pod(outbid), world.pod(successor)]
    assert f"launcher start {outbid.run_id}" in world.reporter.text
    assert world.fleet.records(outbid.run_id).control().cancel


def test_an_outbid_pod_that_comes_back_after_the_plan_is_left_to_train(world, outbid):
    world.pod(outbid).stop()
    launch = plan_resume(world.fleet, "A", {}, update=False, unproven=False, manifest=None)
    world.pod(outbid).start()
    with pytest.raises(ConfigError, match="still has its pod"):
        launch.go(await_start=True)
    assert world.vast.billing() == [world.pod(outbid)]
    assert not world.fleet.records(outbid.run_id).control()


def failed(world, **flags):
    run = world.spawn(**flags)
    world.agent(run).finish(FAILED)
    return run


def test_the_same_resume_again_follows_the_lineage(world):
    first = failed(world)
    (second,) = resume(world, first.run_id, max_runtime="3h")
    with pytest.raises(ConfigError, match=f"{second.run_id} still has its pod"):
        resume(world, first.run_id)
    world.agent(second).finish(FAILED)
    (third,) = resume(world, first.run_id)
    assert f"Going on from {second.run_id}" in world.reporter.text
    assert world.fleet.records(third.run_id).spec().limits.max_runtime_s == 3 * 3600
    world.agent(third).finish()
    with pytest.raises(ConfigError, match=f"{third.run_id} has succeeded"):
        resume(world, first.run_id)
    assert world.fleet.run_ids() == [first.run_id, second.run_id, third.run_id]


def test_a_successor_with_the_random_id_of_an_older_launcher_counts(world):
    first, second = failed(world), world.spawn()
    launch = world.fleet.launch(second.run_id)
    launch.lineage = first.run_id
    world.fleet.records(second.run_id).write(launch)
    world.agent(second).finish()
    with pytest.raises(ConfigError, match=f"{second.run_id} has succeeded"):
        resume(world, first.run_id)


def test_a_successor_that_cannot_be_read_stops_a_resume(world):
    first = failed(world)
    (second,) = resume(world, "A")
    put_bytes(world.store, f"runs/{second.run_id}/launch.json", b"{")
    with pytest.raises(MayflyError, match="damaged"):
        resume(world, first.run_id)
    assert len(world.cloud.made) == 2


def test_an_attempt_that_found_no_offer_does_not_end_the_lineage(world):
    first = failed(world)
    offers, world.cloud.on_offer = world.cloud.on_offer, []
    assert resume(world, "A")[0].reason == "no_capacity"
    world.cloud.on_offer = offers
    (third,) = resume(world, "A")
    assert (third.status, world.fleet.launch(third.run_id).lineage) == ("running", first.run_id)


def test_the_id_of_a_removed_successor_is_not_used_again(world):
    first = failed(world)
    (second,) = resume(world, "A")
    world.agent(second).finish(FAILED)
    for item in list(world.store.walk(f"runs/{second.run_id}")):
        world.store.delete(item.key)
    assert resume(world, first.run_id)[0].run_id > second.run_id


@pytest.mark.parametrize("named", ["itself", "another run", "no id"])
def test_a_successor_that_a_pod_wrote_into_its_records_is_not_followed(world, named):
    run, other = world.spawn_all("A", "B")
    world.agent(run).finish(FAILED)
    successor = {"itself": run.run_id, "another run": other.run_id}.get(named, named)
    world.fleet.records(run.run_id).write(Control(successor=successor))
    (again,) = resume(world, "A")
    assert (again.model, world.fleet.launch(again.run_id).lineage) == ("A", run.run_id)


@pytest.mark.parametrize("name", ["state", "result"])
def test_a_pods_report_cannot_make_down_delete_another_runs_pod(world, name):
    run, other = world.spawn_all("A", "B", keep_on_failure="1h")
    if name == "result":
        world.agent(run).finish(FAILED)
    records = world.fleet.records(run.run_id)
    records.write(replace(getattr(records, name)(), pod_id=other.pod_id))
    with pytest.raises(RecordError, match=f"{name}.json names .* another run's pod"):
        bring_down(world.fleet, run.run_id, force=True, timeout_s=0)
    assert len(world.cloud.billing()) == 2


def test_the_start_timeout_that_an_older_launcher_stored_by_default_is_dropped(world):
    run = world.spawn(start_timeout=600)
    world.agent(run).finish(FAILED)
    world.fleet.records(run.run_id).write(replace(world.fleet.launch(run.run_id), agent_format=1))
    (again,) = resume(world, "A")
    assert world.fleet.launch(again.run_id).settings["limits"]["start_timeout"] is None


def test_a_resolver_of_omegaconf_is_no_marker_of_a_secret(world):
    (run,) = world.plan(command="train 'key=${secret:foo}'").runs
    assert run.new_settings == []
