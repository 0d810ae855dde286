import pytest

from agent.core.errors import MayflyError, RecordError, StoreError
from agent.core.records.run import Control
from agent.core.store.base import put_bytes
from launcher.base.errors import ConfigError, ProviderError
from launcher.runs.down import bring_down, record_ending
from launcher.runs.down_targets import end_without_store, spelt_out, with_pods
from launcher.runs.wishes import read_wishes
from tests.support.simulated_agent import FAILED


def down(world, run, force=False, timeout_s=120):
    bring_down(world.fleet, run.run_id, force, timeout_s)
    return world.status(run)


def refuse_writes(verb, key):
    raise StoreError("The store is down.")


def test_the_outputs_are_saved_before_the_pod_goes_and_twice_does_no_harm(world):
    world.cloud.pods_can_end_themselves = False
    run = world.spawn()
    for _ in range(2):
        ended = down(world, run)
        assert (ended.status, ended.outputs_complete) == ("cancelled", True)
        assert (ended.pod_state, world.cloud.billing()) == ("gone", [])


def test_an_agent_that_is_saving_gets_longer_than_the_timeout(world):
    run = world.spawn()
    world.agent(run).saving_s = 600
    assert down(world, run, timeout_s=20).outputs_complete


def test_a_silent_pod_is_left_until_down_is_forced(world):
    run = world.spawn()
    world.agent(run).is_frozen = True
    with pytest.raises(MayflyError, match=r"within 2m.*still bills"):
        down(world, run)
    assert world.pod(run).state == "running"

    ended = down(world, run, force=True)
    assert (ended.status, ended.reason, world.cloud.billing()) == ("cancelled", "forced", [])


def test_a_pod_that_has_not_started_is_deleted_at_once_and_told_not_to_train(world):
    world.cloud.start_no_pods()
    run, began = world.spawn(detach=True), world.clock.monotonic()
    assert (down(world, run).status, world.cloud.billing()) == ("cancelled", [])
    assert world.clock.monotonic() == began
    assert world.fleet.records(run.run_id).control().cancel


def test_a_lost_run_stays_lost(world):
    run = world.spawn()
    world.pod(run).delete()
    assert down(world, run).status == "lost"
    assert f"{run.run_id} was lost" in world.reporter.text


def test_a_stopped_pod_is_among_those_to_end_and_is_deleted(world):
    run = world.spawn()
    world.pod(run).stop()
    assert with_pods(world.fleet, every_project=False) == ([run.run_id], [])
    down(world, run)
    assert world.cloud.billing() == []


def test_a_stopped_disk_that_may_hold_the_only_copy_needs_force(world):
    run = world.spawn(volume_size=10)
    world.pod(run).stop()
    with pytest.raises(MayflyError, match="only copy"):
        down(world, run)
    assert world.pod(run).state == "stopped"
    assert down(world, run, force=True).pod_state == "gone"


def test_ending_a_hold_ends_its_cost(world):
    run = world.spawn(keep_on_failure="5h")
    world.agent(run).finish(FAILED)
    world.clock.sleep(900)
    down(world, run)
    world.clock.sleep(3600)
    assert (world.status(run).status, world.status(run).cost) == ("failed", pytest.approx(0.1))


def test_an_error_of_the_provider_is_never_read_as_gone(world):
    run = world.spawn()
    for method in ("get", "pods", "terminate"):
        world.cloud.fail(method, ProviderError("The key has expired."))
    with pytest.raises(ProviderError, match="may still be billing"):
        down(world, run, force=True)
    assert world.status(run).status == "running"


def test_an_accepted_deletion_is_not_yet_a_gone_pod(world):
    world.cloud.start_no_pods()
    world.cloud.ignores_deletions = True
    run = world.spawn(detach=True)
    with pytest.raises(ProviderError, match="still shows the pod"):
        down(world, run, force=True)
    assert world.status(run).status == "starting"


def test_only_a_forced_down_goes_on_when_the_store_takes_no_writes(world):
    run = world.spawn()
    world.store.before = refuse_writes
    with pytest.raises(StoreError):
        down(world, run)
    assert world.cloud.billing()
    down(world, run, force=True)
    assert world.cloud.billing() == []
    assert "could not be told" in world.reporter.text


def test_without_the_store_only_a_pod_that_is_named_goes(world):
    first, second = world.spawn_all("A", "B")
    problem = StoreError("The store is down.")
    for names in [(), ("A",), (first.pod_id, "B")]:
        with pytest.raises(MayflyError, match=second.pod_id):
            end_without_store(world.fleet, names, problem)
    assert len(world.cloud.billing()) == 2
    end_without_store(world.fleet, (first.pod_id,), problem)
    assert world.cloud.billing() == [world.pod(second)]


def test_all_leaves_other_projects_and_other_peoples_pods(world):
    world.cloud.add_pod("mayfly-ish")
    world.configure('name = "theirs"')
    theirs = world.spawn()
    world.configure('name = "ours"')
    with pytest.raises(ConfigError, match="a run of theirs"):
        world.fleet.resolve("A", this_project=True)
    ours = world.spawn()

    assert with_pods(world.fleet, every_project=False) == ([ours.run_id], [])
    assert "Leaving 1 run" in world.reporter.text
    assert set(with_pods(world.fleet, every_project=True)[0]) == {ours.run_id, theirs.run_id}


def test_a_shared_pod_goes_with_its_last_member(world):
    world.cloud.pods_can_end_themselves = False
    working, queued = world.spawn_all("A", "B", pods=1, group="g")
    assert spelt_out(world.fleet, ("g",)) == [working.shared_pod]

    assert (down(world, queued).status, world.status(working).status) == ("cancelled", "running")
    assert world.cloud.billing()
    assert down(world, working).outputs_complete
    assert world.cloud.billing() == []


def test_a_clusters_other_nodes_may_save_after_node_0_has_given_up(world):
    run = world.spawn(nodes=2)
    (other,) = world.agent(run).others.values()
    other.saving_s = 300
    world.agent(run).finish(FAILED, outputs_complete=False)
    down(world, run)
    assert (other.records.result().outputs_complete, world.clusters.billing()) == (True, [])


UNREADABLE = pytest.mark.parametrize("text", [b"{", b'{"format": 99}'], ids=["damaged", "newer"])


def overwrite(world, run_id, name, text):
    put_bytes(world.store, world.fleet.records(run_id).key(name), text)


def test_an_outbid_run_that_gets_its_gpu_back_after_down_saves_and_ends(world):
    run = world.spawn(provider="vast", volume_size=10)
    world.pod(run).stop()
    with pytest.raises(MayflyError, match=f"only copy.*`launcher start {run.run_id}`"):
        down(world, run)
    world.pod(run).start()
    world.clock.sleep(10)
    assert (world.status(run).outputs_complete, world.vast.billing()) == (True, [])


def test_ending_one_outbid_member_lets_the_others_go_on_until_they_too_are_ended(world):
    world.vast.on_offer = [world.vast.offer("A40", 0.2, bid_per_hour=0.2)]
    first, second = world.spawn_all("A", "B", provider="vast", pods=1)
    world.pod(first).stop()
    for member, pod_ends in ((first, False), (second, True)):
        with pytest.raises(MayflyError, match="only copy"):
            down(world, member)
        assert read_wishes(world.fleet.records(member.run_id)).cancel
        assert read_wishes(world.fleet.records(member.shared_pod)).cancel == pod_ends


@UNREADABLE
@pytest.mark.parametrize("name", ["launch", "state", "result"])
def test_a_run_that_cannot_be_read_keeps_its_pod(world, name, text):
    run = world.spawn()
    overwrite(world, run.run_id, name, text)
    with pytest.raises(RecordError):
        down(world, run)
    assert world.pod(run).state == "running"


@UNREADABLE
def test_a_run_whose_wishes_cannot_be_read_can_still_be_ended(world, text):
    run = world.spawn()
    for name in ("control", "wishes/other"):
        overwrite(world, run.run_id, name, text)
    assert down(world, run).outputs_complete


@UNREADABLE
@pytest.mark.parametrize("force", [False, True])
def test_a_shared_pod_stays_for_a_member_that_cannot_be_read(world, text, force):
    working, queued = world.spawn_all("A", "B", pods=1)
    overwrite(world, working.run_id, "launch", text)
    with pytest.raises(MayflyError, match=f"{working.run_id} cannot be read"):
        down(world, queued, force)
    world.clock.sleep(10)
    assert (world.pod(working).state, world.agent(working).result) == ("running", None)


def test_a_groups_run_that_cannot_be_read_is_not_passed_over_in_silence(world):
    first, second = world.spawn_all("A", "B", group="g")
    overwrite(world, first.run_id, "state", b"{")
    overwrite(world, second.run_id, "launch", b"{")
    assert spelt_out(world.fleet, ("g",)) == [first.run_id]
    assert f"Leaving {second.run_id}" in world.reporter.text


def test_a_clusters_nodes_may_save_although_the_provider_cannot_be_asked(world):
    run = world.spawn(nodes=2)
    (other,) = world.agent(run).others.values()
    other.saving_s = 300
    world.agent(run).finish(FAILED, outputs_complete=False)
    world.clusters.fail("get", ProviderError("It is busy."), times=3)
    down(world, run)
    assert other.records.result().outputs_complete


def test_a_pod_that_works_although_its_launcher_gave_it_up_saves_before_it_goes(world):
    run = world.spawn()
    record_ending(world.fleet, run.run_id, FAILED)
    assert down(world, run).outputs_complete


def test_a_disk_that_the_provider_wrongly_calls_gone_is_not_deleted(world, monkeypatch):
    run = world.spawn(volume_size=10)
    world.pod(run).stop()
    monkeypatch.setattr(world.cloud, "get", lambda pod_id: None)
    down(world, run)
    assert world.pod(run).state == "stopped"


def test_a_cancellation_that_an_old_launcher_overwrites_is_made_again(world):
    run = world.spawn()
    records = world.fleet.records(run.run_id)
    world.clock.after(0.1, lambda: records.write(Control(max_runtime_s=9e4)))
    assert down(world, run).outputs_complete
    assert records.control() == Control(cancel=True, max_runtime_s=9e4)
