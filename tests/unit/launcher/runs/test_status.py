"""A run's status, as the fleet reads it from the store and the provider."""

import json

import msgspec
import pytest

from agent.core import layout
from agent.core.records.model import LaunchRole, Reason
from agent.core.records.run import RUN_PLACEHOLDER, Outcome
from agent.core.store.base import put_bytes
from launcher.base.errors import ProviderError
from launcher.runs.down_targets import with_pods
from launcher.runs.status import total_cost
from launcher.views.one_run import print_run
from launcher.views.status import print_runs
from tests.support.simulated_agent import FAILED


def edit(world, run, record, **fields):
    key = layout.record(run.run_id, record)
    put_bytes(world.store, key, json.dumps(json.loads(world.store.get(key)) | fields).encode())


def listed(world):
    return world.fleet.statuses(world.fleet.run_ids())


def test_a_run_costs_its_price_until_its_pod_is_gone(world):
    run = world.spawn()
    world.clock.sleep(900)
    assert (world.status(run).phase, world.status(run).cost) == ("training", pytest.approx(0.1))
    world.agent(run).finish()
    world.clock.sleep(900)
    ended = world.status(run)
    assert (ended.status, ended.pod_state, ended.cost) == ("succeeded", "gone", pytest.approx(0.1))


@pytest.mark.parametrize(
    ("event", "flags", "pod_state", "reason", "advice"),
    [
        ("delete", {}, "gone", "pod_gone", "`launcher resume {}`"),
        ("stop", {}, "stopped", "pod_stopped", "Remove it"),
        ("stop", {"volume_size": 10}, "stopped", "pod_stopped", "only copy"),
    ],
)
def test_a_pod_that_goes_down_without_a_result_is_lost(
    world, event, flags, pod_state, reason, advice
):
    run = world.spawn(**flags)
    getattr(world.pod(run), event)()
    (lost,) = listed(world)
    assert (lost.status, lost.pod_state, lost.reason) == ("lost", pod_state, reason)
    assert advice.format(run.run_id) in lost.detail


def test_a_run_without_a_pod_is_lost_only_once_its_launcher_has_had_its_time(world):
    run = world.spawn()
    world.pod(run).delete()
    world.store.delete(layout.record(run.run_id, "state"))
    edit(world, run, "launch", pod_id=None)
    assert world.status(run).status == "starting"
    world.clock.sleep(180)
    assert world.status(run).status == "lost"


def test_an_error_of_the_provider_is_never_read_as_gone(world):
    world.spawn()
    world.cloud.fail("pods", ProviderError("The key has expired."))
    assert [(run.status, run.pod_state) for run in listed(world)] == [("running", "unknown")]
    assert "The key has expired" in world.reporter.text


def test_one_list_of_pods_serves_all_the_runs_and_the_next_call_asks_again(world):
    first, *_ = world.spawn_all("A", "B", "C")
    world.cloud.calls.clear()
    assert {run.status for run in listed(world)} == {"running"}
    assert world.cloud.calls == [("pods", None)]
    world.pod(first).stop()
    assert listed(world)[0].status == "lost"


def test_a_damaged_run_hides_no_other(world):
    damaged, sound = world.spawn_all("A", "B")
    put_bytes(world.store, layout.record(damaged.run_id, "launch"), b'{"format": 2}')
    assert [run.run_id for run in listed(world)] == [sound.run_id]
    assert "format 2" in world.reporter.text
    assert with_pods(world.fleet, every_project=False) == ([sound.run_id], [damaged.run_id])


def test_each_record_has_one_role(world):
    single, cluster = world.spawn("A"), world.spawn("B", nodes=2)
    member, _ = world.spawn_all("C", "D", pods=1)
    roles = {
        single.run_id: LaunchRole.SINGLE,
        cluster.run_id: LaunchRole.CLUSTER,
        member.run_id: LaunchRole.MEMBER,
        member.shared_pod: LaunchRole.SHARED_POD,
    }
    assert {run_id: world.fleet.launch(run_id).role for run_id in roles} == roles
    assert {run_id: world.fleet.status(run_id).role for run_id in roles} == roles


def test_a_member_pays_for_its_turn_and_the_pod_counts_once(world):
    runs = world.spawn_all("A", "B", pods=1)
    world.clock.sleep(900)
    working, queued = map(world.status, runs)
    assert (working.cost, queued.phase, queued.cost) == (pytest.approx(0.1), "queued", 0)
    assert total_cost([working, queued]) == pytest.approx(0.1)


@pytest.mark.parametrize("written", [RUN_PLACEHOLDER, "RUN"], ids=["placeholder", "format 1"])
def test_advice_names_the_run_and_on_a_shared_pod_the_group(world, written):
    single, (_, queued) = world.spawn("A"), world.spawn_all("B", "C", pods=1, group="g")
    stopped = Outcome.failed(Reason.MAX_COST, f"RUN out. Go on with `launcher resume {written}`.")
    for run in (single, queued):
        world.pod(run).agent.finish(stopped)
        world.pod(run).delete()

    for _ in range(2):  # the second time from the cache
        details = {run.model: run.detail for run in listed(world)}
        assert details["A"] == f"RUN out. Go on with `launcher resume {single.run_id}`."
        assert details["C"] == "RUN out. Go on with `launcher resume g`."
        world.configure("")


def test_a_lost_shared_pods_advice_names_the_group(world):
    member, _ = world.spawn_all("A", "B", pods=1, group="g")
    world.pod(member).delete()
    assert "`launcher resume g`" in world.status(member).detail


def test_words_from_a_newer_writer_read_and_show(world, capsys):
    live, ended = world.spawn_all("A", "B")
    began = [["profiling", live.created_at.isoformat()]]
    edit(world, live, "state", phase="profiling", phases=began)
    world.agent(ended).finish(FAILED)
    edit(world, ended, "result", status="evicted", reason="solar_flare")

    for _ in range(2):  # the second time, the one that has ended comes from the cache
        runs = listed(world)
        assert [run.is_over for run in runs] == [False, True]
        first, second = json.loads(msgspec.json.encode(runs))
        assert (first["phase"], first["phases"][0][0]) == ("profiling", "profiling")
        assert (second["status"], second["reason"]) == ("evicted", "solar_flare")
        world.configure("")
    print_runs(runs, world.reporter)
    print_run(runs[1], [])
    shown = capsys.readouterr().out
    assert "profiling" in shown
    assert "evicted: solar_flare" in shown
