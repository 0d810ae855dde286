"""Creating pods, and everything that can go wrong on the way."""

import contextlib
import json
import threading

import pytest

from agent.core.errors import StoreError
from agent.core.records.run import RunRecords
from launcher.base.errors import CreateUncertainError, NoCapacityError, ProviderError
from launcher.runs.down import bring_down

SOLD_OUT = NoCapacityError("There are no instances.")
LOST = CreateUncertainError("The reply was lost.")


def test_the_records_are_in_the_store_before_the_pod_exists(world):
    seen = []
    world.cloud.on_create = lambda pod: seen.extend(world.store.contents("runs/"))
    run = world.spawn(detach=True)
    assert sorted(seen) == [f"{run.run_id}/launch.json", f"{run.run_id}/spec.json"]


def test_pods_are_created_at_the_same_time(world):
    all_there = threading.Barrier(3)
    world.cloud.on_create = lambda pod: all_there.wait(20)
    assert len(world.spawn_all("A", "B", "C", detach=True)) == 3
    assert not all_there.broken


def test_if_c_fails_a_and_b_run_on_and_the_same_launch_again_starts_only_c(world):
    world.cloud.fail("create", SOLD_OUT, when=lambda request: "-c-" in request.body["name"])
    runs = world.spawn_all("A", "B", "C")
    assert [run.status for run in runs] == ["running", "running", "failed"]
    assert (runs[2].reason, len(world.cloud.billing())) == ("no_capacity", 2)

    world.cloud.mend()
    (again,) = world.spawn_all("A", "B", "C", again=False)
    assert (again.model, again.status, again.group) == ("C", "running", runs[0].group)


def test_a_sold_out_choice_is_passed_over(world):
    world.cloud.fail("create", SOLD_OUT, times=1)
    run = world.spawn()
    assert (run.gpu, run.price_per_hour) == ("A6000", 0.55)


def test_any_other_refusal_is_final(world):
    world.cloud.fail("create", ProviderError("Add credit."))
    run = world.spawn(wait_for_capacity="1h")
    assert (run.reason, run.detail) == ("create_failed", "Add credit.")
    assert len(world.cloud.asked("create")) == 1


def test_a_pod_whose_real_price_is_over_the_cap_is_deleted(world):
    world.cloud.markup = 2
    assert (world.spawn(max_price=0.5).reason, world.cloud.billing()) == ("over_price", [])


def test_a_pod_that_is_cheaper_than_its_offer_gets_a_later_deadline(world):
    world.cloud.markup = 0.5
    pod = world.pod(world.spawn(max_cost=4))
    assert (pod.stop_at - pod.request.body["stopAt"]).total_seconds() == 10 * 3600


def test_waiting_for_capacity_costs_nothing(world):
    world.cloud.fail("create", SOLD_OUT)
    world.clock.after(600, world.cloud.mend)
    run = world.spawn(wait_for_capacity="1h")
    assert (run.status, run.cost) == ("running", 0)


def test_the_wait_for_capacity_has_an_end(world):
    world.cloud.fail("create", SOLD_OUT)
    assert world.spawn(wait_for_capacity="5m").reason == "no_capacity"
    assert world.clock.monotonic() == pytest.approx(300, abs=2)


def test_down_ends_the_wait_for_capacity(world):
    world.cloud.fail("create", SOLD_OUT)
    world.clock.after(30, lambda: bring_down(world.fleet, world.fleet.resolve("A"), False, 1))
    assert world.spawn(wait_for_capacity="1h").status == "cancelled"
    assert world.clock.monotonic() < 60


def test_a_lost_reply_makes_no_second_pod(world):
    world.cloud.fail("reply", LOST)
    run = world.spawn()
    assert [pod.id for pod in world.cloud.made] == [run.pod_id]


def test_a_lost_reply_makes_no_second_pod_when_the_first_has_come_and_gone(world):
    world.cloud.on_create = lambda pod: (pod.start(), pod.agent.finish())
    world.cloud.fail("reply", LOST)
    assert (world.spawn().status, len(world.cloud.made)) == ("succeeded", 1)


@pytest.mark.parametrize("late_one_starts", [False, True])
def test_of_two_pods_after_a_lost_reply_only_one_is_left(world, late_one_starts):
    def first_turns_up(second):
        late = world.cloud.add_pod(second.request)
        (late if late_one_starts else second).start()

    world.cloud.fail("create", LOST, times=1)
    world.cloud.on_create = first_turns_up
    run = world.spawn()
    assert len(world.cloud.made) == 2
    assert [(pod.id, pod.state) for pod in world.cloud.billing()] == [(run.pod_id, "running")]


def test_a_second_cluster_is_deleted_though_the_store_is_down(world, monkeypatch):
    def fail(key):
        raise StoreError("The store is down.")

    def first_turns_up(second):
        world.clusters.add_pod(second.request)
        monkeypatch.setattr("launcher.launch.spawn.await_first_heartbeat", lambda *_: True)
        monkeypatch.setattr(RunRecords, "state", fail)

    world.clusters.fail("create", LOST, times=1)
    world.clusters.on_create = first_turns_up
    with contextlib.suppress(StoreError):
        world.plan(nodes=2).go(await_start=True)
    assert (len(world.clusters.made), len(world.clusters.billing())) == (2, 1)


def test_when_nothing_can_be_known_no_more_is_sent_and_the_run_is_cancelled(world):
    world.cloud.start_no_pods()
    world.cloud.fail("reply", LOST)
    world.cloud.fail("pods", ProviderError("Forbidden."))
    launch = world.plan()
    launch.go(await_start=True)
    (run,) = launch.statuses()
    assert f"Make sure with `launcher down {run.run_id}`" in run.detail
    assert launch.problems == {"A": run.detail}
    assert len(world.cloud.made) == 1
    assert world.fleet.records(run.run_id).control().cancel


def test_the_manifest_lists_each_run_with_its_pod(world, tmp_path):
    runs = world.spawn_all("A", "B", "C", pods=2, manifest=tmp_path / "pods.json")
    listed = json.loads((tmp_path / "pods.json").read_text())
    assert {p["run_name"]: p["pod_id"] for p in listed} == {r.run_id: r.pod_id for r in runs}


@pytest.mark.parametrize(
    ("edited", "is_told"), [("train.py", True), ("new.py", True), ("launcher.toml", False)]
)
def test_a_partial_launch_that_is_finished_with_other_code_says_so(world, edited, is_told):
    world.write("train.py", "old")
    world.cloud.fail("create", NoCapacityError("None."), when=lambda r: "-b-" in r.body["name"])
    world.spawn_all("A", "B")
    world.cloud.mend()
    world.write(edited, "# new")
    assert [run.model for run in world.spawn_all("A", "B", again=False)] == ["B"]
    assert (f"{edited} changed after A had started" in world.reporter.text) == is_told
