import base64
import json

import pytest

from agent.core.errors import MayflyError
from agent.core.records.model import Phase, Reason
from agent.core.records.run import Outcome
from launcher.base.errors import ConfigError, CreateUncertainError, NoCapacityError, ProviderError
from launcher.keeper.loop import Keeper
from launcher.project.project import PACKED_VARIABLES
from tests.support.in_process_agent import refuse
from tests.support.memory_provider import MemoryPod
from tests.support.simulated_agent import CANCELLED, FAILED, SUCCEEDED

OOM = Outcome.failed(Reason.CUDA_OOM)


def limits_of(world, run):
    return world.fleet.records(run.run_id).spec().limits


def test_an_outbid_run_goes_on_elsewhere_within_30_seconds_and_its_instance_goes_first(world):
    first = world.spawn(provider="vast", retries=1)
    world.clock.sleep(600)
    world.pod(first).stop()
    world.vast.calls.clear()
    lost_at = world.clock.now()

    retry = world.keep()["A"]

    assert (retry.status, retry.machine, retry.earlier_runs) == ("running", "b", [first.run_id])
    assert (retry.created_at - lost_at).total_seconds() < 30
    assert [m for m, _ in world.vast.calls if m in ("terminate", "create")] == [
        "terminate",
        "create",
    ]
    first = world.status(first)
    assert (first.reason, first.retried_as, retry.attempts) == ("outbid", retry.run_id, 1)
    assert first.cost == pytest.approx(0.2 * 600 / 3600, rel=0.02)
    assert retry.total_cost == pytest.approx(first.cost + retry.cost)


def test_retries_run_out_and_a_typed_resume_counts_afresh(world):
    run = world.spawn(retries=2, max_runtime="1h", max_cost=1)
    for _ in range(3):
        world.clock.sleep(600)
        last = run
        world.pod(run).delete()
        run = world.keep()["A"]
    assert (run.run_id, run.status, len(world.cloud.made)) == (last.run_id, "lost", 3)
    assert limits_of(world, run).max_runtime_s == pytest.approx(2400, abs=10)
    assert limits_of(world, run).max_cost <= 1 - (run.total_cost - run.cost) + 1e-6

    (again,) = world.client().resume("A")
    limits = limits_of(world, again)
    assert (limits.max_runtime_s, limits.max_cost, again.retries_left) == (3600, 1, 2)
    assert len(again.earlier_runs) == 3


@pytest.mark.parametrize(
    ("flags", "said"), [({"max_runtime": 610}, "max_runtime"), ({"max_cost": 0.07}, "max_cost")]
)
def test_a_run_that_has_used_up_a_limit_is_not_retried(world, flags, said):
    run = world.spawn(retries=3, gpu="A40", **flags)
    world.clock.sleep(600)
    world.pod(run).delete()
    run = world.keep()["A"]
    assert run.warnings == [f"It is not retried, since its attempts have used up its {said}."]
    assert len(world.cloud.made) == 1


def test_an_extension_carries_over(world):
    run = world.spawn(retries=1, max_runtime="10m")
    world.client().extend("A", by_s=3000)
    world.clock.sleep(1200)
    world.pod(run).delete()
    assert limits_of(world, world.keep()["A"]).max_runtime_s == pytest.approx(2400, abs=10)


def test_what_one_run_leaves_of_the_budget_serves_anothers_retry(world):
    a, b = world.spawn_all("A", "B", retries=1, budget=0.8, gpu="A40")
    world.clock.sleep(3580)
    world.pod(a).delete()
    assert world.keep()["A"].retry_is_due, "it waits for what B may leave"
    world.agent(b).finish()
    assert "is left for it" in world.keep()["A"].warnings[0]
    assert len(world.cloud.made) == 2

    a, b = world.spawn_all("A", "B", retries=1, budget=0.8, gpu="A40")
    world.clock.sleep(900)
    world.agent(b).finish()
    world.clock.sleep(2650)
    world.pod(a).delete()
    assert limits_of(world, world.keep()["A"]).max_cost == pytest.approx(0.305, abs=0.005)


@pytest.mark.parametrize(
    ("outcome", "pods"),
    [
        (Outcome.failed(Reason.INTERRUPTED), 2),
        (Outcome.failed(Reason.BAD_HOST), 2),
        (FAILED, 1),
        (CANCELLED, 1),
        (OOM, 1),  # no larger GPU was named
        (Outcome.failed(Reason.MAX_RUNTIME), 1),
        (Outcome.failed(Reason.STALL), 1),
    ],
)
def test_only_what_is_not_the_jobs_fault_is_retried(world, outcome, pods):
    world.agent(world.spawn(retries=3)).finish(outcome)
    world.keep()
    assert len(world.cloud.made) == pods


@pytest.mark.parametrize(("outcome", "pods"), [(FAILED, 1), (SUCCEEDED, 2)])
def test_a_host_that_goes_during_the_last_save_does_not_hide_how_the_job_ended(
    world, outcome, pods
):
    run = world.spawn(retries=1)
    records = world.fleet.records(run.run_id)
    world.agent(run).enter(Phase.SAVING)
    (state := records.state()).outcome = outcome
    records.write(state)
    world.pod(run).delete()
    world.keep()
    assert len(world.cloud.made) == pods


def test_after_cuda_oom_it_takes_each_named_gpu_with_more_memory(world):
    sizes = {"L4": 24, "4090": 24, "A40": 48, "A100": 80, "H200": 141}
    world.cloud.on_offer = [
        world.cloud.offer(gpu, gb / 100, vram_gb=gb) for gpu, gb in sizes.items()
    ]
    run, gpus = world.spawn(retries=5, gpu=["L4", "4090", "A40", "A100"]), []
    while not run.is_over:
        gpus.append(run.gpu)
        world.agent(run).finish(OOM)
        run = world.keep()["A"]
    assert gpus == ["L4", "A40", "A100"]


@pytest.mark.parametrize("fault", ["store", "API", "wrong answer"])
def test_an_outage_or_one_wrong_answer_is_no_evidence(world, fault, monkeypatch):
    run = world.spawn(retries=3)
    if fault == "API":
        world.cloud.fail("pods", ProviderError("No reply."))
        world.agent(run).is_frozen = True
    else:
        monkeypatch.setattr(world.cloud, "billing", list)  # so it says that the pod is gone
    if fault == "store":
        world.store.before = refuse
    world.clock.after(300, lambda: keeper.stop.set())
    with Keeper(world.fleet, run.group) as keeper:
        keeper.run()
    assert (len(world.cloud.made), world.fleet.run_ids()) == (1, [run.run_id])
    assert not world.fleet.records(run.run_id).control()


def test_a_silent_pod_is_reported_once_and_never_removed(world, heard):
    run = world.spawn(retries=3)
    world.agent(run).is_frozen = True
    for _ in range(2):
        world.clock.sleep(7200)
        world.keep()
    assert world.cloud.billing() == world.cloud.made == [world.pod(run)]
    (notice,) = heard
    assert (notice.status, "no heartbeat for 2h" in notice.text) == ("running", True)


def test_a_disk_that_may_hold_the_only_copy_stays_until_the_retry_has_succeeded(world):
    first = world.spawn(provider="vast", retries=1)
    world.agent(first).is_frozen = True  # as while the store is down
    world.clock.sleep(300)
    world.pod(first).stop()
    retry = world.keep()["A"]
    assert world.pod(first).state == "stopped"
    assert world.fleet.records(first.run_id).control().cancel
    world.agent(retry).finish()
    world.keep()
    assert (world.vast.billing(), world.status(first).reason) == ([], "outbid")


def test_it_waits_for_capacity_at_the_price_that_was_shown_and_then_gives_up(world):
    run = world.spawn(retries=1, gpu="A40", wait_for_capacity="1h")
    world.pod(run).delete()
    world.cloud.on_offer = [world.cloud.offer("A40", 0.41)]
    for _ in range(3):
        assert world.keep()["A"].phase == "queued"
        world.clock.sleep(1900)
    assert "waiting for a pod" in world.reporter.text
    assert (world.keep()["A"].reason, len(world.fleet.run_ids())) == ("no_capacity", 2)


def test_a_create_that_makes_no_pod_uses_up_no_retry(world):
    world.pod(world.spawn(retries=1)).delete()
    world.cloud.fail("create", NoCapacityError("None."), times=2)
    world.cloud.fail("create", CreateUncertainError("No reply."), times=3)
    for _ in range(4):
        run = world.keep()["A"]
        world.clock.sleep(100)
    assert (run.status, len(world.cloud.made)) == ("running", 2)


def test_a_launch_that_found_no_offer_is_started_by_the_keeper(world):
    offers, world.cloud.on_offer = world.cloud.on_offer, []
    with pytest.raises(ConfigError, match="give --max-price"):
        world.spawn(retries=1)
    assert world.spawn(retries=1, max_price=1).reason == "no_capacity"
    world.cloud.on_offer = offers
    assert world.keep()["A"].status == "running"


def test_finished_never_started_and_duplicate_pods_go_and_other_groups_are_left(world):
    world.cloud.pods_can_end_themselves = False
    stranger = world.spawn(group="other")
    finished, doubled = world.spawn_all("A", "B", group="g")
    world.cloud.add_pod(world.pod(doubled).request)
    world.cloud.start_no_pods()
    world.spawn("C", group="g", detach=True)
    for run in (stranger, finished):
        world.agent(run).finish()
    world.clock.sleep(1300)
    world.client().keep("g", once=True)
    assert world.cloud.billing() == [world.pod(stranger), world.pod(doubled)]


def test_the_runs_of_a_lost_shared_pod_go_on_together(world):
    runs = world.spawn_all("A", "B", "C", pods=1, retries=1)
    world.clock.sleep(10)
    world.agent(runs[0]).finish()
    world.clock.sleep(10)
    world.pod(runs[0]).delete()
    world.cloud.fail("create", NoCapacityError("None."), times=2)
    assert world.keep()["B"].is_queued
    world.clock.sleep(10)
    a, b, c = world.keep().values()
    assert (a.run_id, b.shared_pod, len(world.cloud.made)) == (runs[0].run_id, c.shared_pod, 2)
    assert len(world.fleet.run_ids()) == 3 + 2 + 2


@pytest.mark.parametrize("is_retried_first", [False, True])
def test_down_of_the_id_that_spawn_gave_ends_the_run_for_good(world, is_retried_first):
    first = world.spawn(retries=3)
    world.pod(first).delete()
    if is_retried_first:
        world.keep()
    world.client().down(first)
    assert world.keep()["A"].is_over
    assert (len(world.cloud.made), world.cloud.billing()) == (1 + is_retried_first, [])


def test_wait_follows_a_retry_while_a_keeper_runs_and_status_says_when_none_does(world):
    first = world.spawn(retries=1)
    assert "No keeper is running" in world.client().status()[0].warnings[0]
    assert world.keep()["A"].warnings == []
    world.pod(first).delete()
    world.clock.after(60, lambda: world.agent(world.keep()["A"]).finish())
    (ended,) = world.client().wait(first)
    assert (ended.status, ended.earlier_runs) == ("succeeded", [first.run_id])


def test_a_keeper_goes_by_the_records_and_not_by_the_project_as_it_is_now(world, monkeypatch):
    world.configure('secrets = ["TOKEN"]')
    world.fleet.project.variables["TOKEN"] = "secret-value"
    world.pod(world.spawn(retries=1, gpu="A40")).delete()
    world.configure('command = "other"\npod.gpu = "A6000"')
    monkeypatch.setenv("MAYFLY_GPU", "A6000")
    with pytest.raises(MayflyError, match="lists TOKEN"):
        world.client().keep()
    assert len(world.cloud.made) == 1

    monkeypatch.setenv("TOKEN", "secret-value")
    run = world.keep()["A"]
    assert (run.gpu, world.fleet.records(run.run_id).spec().command) == ("A40", "train")
    assert world.pod(run).request.body["env"]["TOKEN"] == "secret-value"


def test_the_webhook_hears_once_of_each_loss_and_of_the_groups_end(world, heard):
    lost, fine = world.spawn_all("A", grid={"lr": [1, 2]}, group="g")
    world.pod(lost).delete()
    world.agent(fine).finish()
    for _ in range(2):
        world.keep()
    loss, summary = (notice.document for notice in heard)
    names = ("project", "group", "params", "score", "reason")
    assert [loss[name] for name in names] == ["project", "g", {"lr": "1"}, None, "pod_gone"]
    assert (summary["status"], summary["params"], len(summary["runs"])) == (
        "failed",
        {"lr": "2"},
        2,
    )
    assert summary["text"].startswith("The group g of project has ended: 1 succeeded, 1 lost")


def test_a_launcher_that_keeps_its_group_still_retries_after_the_laptop_has_slept(world):
    first = world.spawn(retries=1)

    def sleep_through_the_loss():
        world.pod(first).delete()
        world.clock._epoch += 3600  # the monotonic clock stands still meanwhile

    world.clock.after(1, sleep_through_the_loss)
    world.clock.after(90, lambda: world.cloud.made[-1].agent.finish())
    (ended,) = world.client().keep_and_wait([first])
    assert (ended.status, ended.earlier_runs) == ("succeeded", [first.run_id])


def test_wait_takes_a_run_and_its_retry_together(world):
    first = world.spawn(retries=1)
    world.pod(first).delete()
    retry = world.keep()["A"]
    world.clock.after(60, world.agent(retry).finish)
    assert [run.status for run in world.client().wait(first, retry)] == ["succeeded"]


def test_a_keepers_pod_can_ask_every_cloud_that_its_group_has_used(world, monkeypatch):
    monkeypatch.setenv("VAST_API_KEY", "vast-key")
    world.pod(world.spawn(provider="vast", retries=1)).delete()

    def keys_of(launch):
        return json.loads(base64.b64decode(launch.keeper.env[PACKED_VARIABLES]))

    flags = {"provider": "runpod", "keeper": True}
    assert "VAST_API_KEY" in keys_of(world.client().plan_resume("A", **flags))
    assert "VAST_API_KEY" not in keys_of(world.client().plan("B", "train", **flags))


def test_a_cluster_that_a_stopped_keeper_was_starting_is_left_to_the_next(world):
    run = world.spawn(nodes=2, gpus=1, retries=2)
    world.pod(run).delete()
    world.clusters.start_no_pods()
    with Keeper(world.fleet, run.group) as keeper:
        world.clock.after(60, keeper.stop.set)
        keeper.run()
    assert (len(world.clusters.made), world.clusters.billing()) == (2, [])
    world.clusters.on_create = MemoryPod.start
    assert world.keep()["A"].status == "running"
