from unittest import mock

import pytest

from agent.core import layout
from agent.core.errors import MayflyError
from agent.core.store.base import put_bytes, save
from launcher.base.errors import ProviderError
from launcher.files.holds import HOLDS, Hold
from launcher.runs.rm import UNUSED_AFTER_S, plan_removal
from launcher.runs.rm_marks import ALL_REMOVED, SOME_REMOVED


def test_a_runs_records_stay_until_it_is_over_and_its_pod_is_gone(world):
    world.cloud.pods_can_end_themselves = False
    run = world.spawn()
    folder = f"runs/{run.run_id}"
    for next_step in (world.agent(run).finish, world.pod(run).stop, world.pod(run).delete):
        with pytest.raises(MayflyError, match="still uses this"):
            plan_removal(world.fleet, [folder], unused=False)
        next_step()
    plan_removal(world.fleet, [folder], unused=False).carry_out()
    assert world.store.contents(folder) == {}


def rm(world, *prefixes, unused=False, force=False):
    plan_removal(world.fleet, prefixes, unused, force).carry_out()


def ended(world, model="A"):
    run = world.spawn(model)
    put_bytes(world.store, f"models/{model}/{run.run_id}/one", b"1")
    put_bytes(world.store, f"models/{model}/{run.run_id}/two", b"2")
    world.agent(run).finish()
    return run


def grow_old(world):
    world.clock.sleep(2 * UNUSED_AFTER_S)


@pytest.mark.parametrize("record", ["launch", "spec", "state", "result"])
@pytest.mark.parametrize("content", [b"{torn", b'{"format": 99}'])
def test_a_record_that_cannot_be_read_stops_it_until_it_is_forced(world, record, content):
    run = world.spawn()
    put_bytes(world.store, output := f"models/A/{run.run_id}/model", b"1")
    put_bytes(world.store, layout.record(run.run_id, record), content)
    before = world.store.contents()
    for prefixes in ([], [output], [f"runs/{run.run_id}"]):
        with pytest.raises(MayflyError, match=f"Nothing was deleted.*{run.run_id}.*--force"):
            rm(world, *prefixes, unused=not prefixes)
    assert world.store.contents() == before
    world.pod(run).delete()
    rm(world, f"runs/{run.run_id}", force=True)
    assert world.fleet.run_ids() == []


def test_a_live_run_that_has_lost_its_launch_record_stops_it(world):
    run = world.spawn()
    world.store.delete(layout.record(run.run_id, "launch"))
    with pytest.raises(MayflyError, match="no launch record"):
        rm(world, unused=True)


def test_a_provider_that_cannot_be_asked_stops_it_until_it_is_forced(world):
    run = ended(world)
    grow_old(world)
    for method in ("pods", "get"):
        world.cloud.fail(method, ProviderError("No answer."))
    with pytest.raises(MayflyError, match="runpod cannot be asked"):
        rm(world, f"models/A/{run.run_id}")
    rm(world, unused=True)
    assert world.store.contents("models")
    assert "cannot be asked" in world.reporter.text
    rm(world, f"models/A/{run.run_id}", unused=True, force=True)
    assert world.store.contents("models") == {}


def test_force_does_not_take_a_live_runs_files(world):
    run = world.spawn()
    with pytest.raises(MayflyError, match="still uses this"):
        rm(world, f"runs/{run.run_id}", force=True)


def test_a_spawn_during_the_question_keeps_its_manifest(world):
    rm(world, ended(world).run_id)
    grow_old(world)
    removal = plan_removal(world.fleet, [], unused=True)
    run = world.spawn()
    (manifest,) = world.fleet.records(run.run_id).spec().manifests
    assert manifest in removal.objects
    removal.carry_out()
    assert world.store.get(manifest)


def test_a_spawn_keeps_what_it_has_uploaded_before_it_has_a_spec(world):
    world.write("data/rows", "1")
    world.configure('inputs.data = ["data"]')
    launch = world.plan()

    def remove_meanwhile():
        manifests = world.store.contents(layout.MANIFESTS)
        with mock.patch("launcher.runs.rm.UNUSED_AFTER_S", 0):
            rm(world, unused=True)
        assert world.store.contents(layout.MANIFESTS) == manifests != {}
        with pytest.raises(MayflyError, match="under way"):
            rm(world, "test_data")

    launch.before_creating.append(remove_meanwhile)
    launch.go(await_start=True)
    assert world.store.contents(HOLDS) == {}


def test_the_hold_of_a_killed_upload_lapses(world):
    put_bytes(world.store, "sets/a", b"1")
    save(world.store, f"{HOLDS}/upload-0.json", Hold(machine="elsewhere", paths=["sets"]))
    with pytest.raises(MayflyError, match="under way"):
        rm(world, "sets/a")
    grow_old(world)
    rm(world, "sets/a", unused=True)
    assert world.store.contents() == {}


def test_a_file_that_came_during_the_question_stops_it(world):
    put_bytes(world.store, "sets/shown", b"1")
    removal = plan_removal(world.fleet, ["sets"], unused=False)
    put_bytes(world.store, "sets/new", b"2")
    with pytest.raises(MayflyError, match="sets/new has changed"):
        removal.carry_out()
    assert len(world.store.contents("sets")) == 2


def test_a_full_store_can_be_emptied(world):
    run = ended(world)
    world.store.capacity = 1
    rm(world, "models")
    assert world.store.contents("models") == {}
    assert run.run_id in world.fleet.run_ids()


def test_status_tells_of_removed_outputs_even_from_its_cache(world):
    run, other = ended(world), ended(world, "B")
    ids = [run.run_id, other.run_id]
    assert [each.outputs_complete for each in world.fleet.statuses(ids)] == [True, True]
    for path, said in (("/one", SOME_REMOVED), ("", ALL_REMOVED)):
        rm(world, f"models/A/{run.run_id}{path}")
        listed, untouched = world.fleet.statuses(ids)
        for status in (listed, world.status(run)):
            assert (status.outputs_removed, status.outputs_complete) == (True, False)
            assert (status.status, status.warnings) == ("succeeded", [said])
        assert untouched.outputs_complete
    rm(world, f"runs/{run.run_id}")
    assert [key for key in world.store.contents() if run.run_id in key] == []
