import pytest
from msgspec.structs import replace

from agent.core.errors import StoreError
from agent.core.records.model import Phase
from agent.core.store.base import put_bytes
from launcher.base.errors import ProviderError
from launcher.launch.resume import plan_resume
from launcher.runs.down import record_ending
from launcher.runs.extend import extend_run
from launcher.runs.reap import reap_pods
from tests.support.simulated_agent import FAILED

THEIRS = "mayfly-20260101-000000-theirs-abcdef"


def reap(world, silent_after_s=200, force=False, dry_run=False):
    reaped, problems = reap_pods(world.fleet, silent_after_s, force, dry_run)
    assert problems == []
    return {item.model: (item.why, item.action) for item in reaped}


def silent(world, **flags):
    run = world.spawn(**flags)
    world.agent(run).is_frozen = True
    world.clock.sleep(201)
    return run


def fail(*_):
    raise StoreError("The store is down.")


def test_it_ends_what_bills_for_nothing_and_nothing_else(world):
    world.cloud.pods_can_end_themselves = False
    runs = {run.model: run for run in world.spawn_all("working", "finished", "stopped", "silent")}
    runs["disk"] = world.spawn("disk", volume_size=10)
    world.cloud.start_no_pods()
    runs["never"] = world.spawn("never", detach=True, start_timeout=200)
    runs["slow"] = world.spawn("slow", detach=True, start_timeout=900)
    pods = {model: world.pod(run) for model, run in runs.items()}
    pods |= {name: world.cloud.add_pod(name) for name in (THEIRS, "jupyter")}
    pods["finished"].agent.finish()
    pods["silent"].agent.is_frozen = True
    for model in ("stopped", "disk"):
        pods[model].stop()
    world.clock.sleep(210)

    def left():
        return {name for name, pod in pods.items() if pod.state != "gone"}

    expected = {
        "finished": ("finished", "remove"),
        "never": ("never_started", "remove"),
        "silent": ("silent", "remove"),
        "stopped": ("stopped", "remove"),
        "disk": ("stopped", "keep"),
    }
    assert reap(world, dry_run=True) == expected
    assert left() == set(pods)
    assert f"Leaving {THEIRS}" in world.reporter.text

    assert reap(world) == expected
    assert left() == {"working", "slow", "disk", THEIRS, "jupyter"}
    assert [world.status(runs[m]).reason for m in ("never", "silent")] == [
        "never_started",
        "silent",
    ]

    assert reap(world, force=True) == {"disk": ("stopped", "remove")}
    assert left() == {"working", "slow", THEIRS, "jupyter"}
    assert reap(world) == {}


def test_a_silent_pod_with_a_disk_is_only_stopped(world):
    run = silent(world, volume_size=10)
    assert reap(world) == {"A": ("silent", "stop")}
    assert world.pod(run).state == "stopped"


def test_a_pod_that_fell_silent_while_saving_is_kept(world):
    run = world.spawn()
    world.agent(run).enter(Phase.SAVING)
    world.agent(run).is_frozen = True
    world.clock.sleep(201)
    assert reap(world) == {"A": ("silent", "keep")}
    assert world.pod(run).state == "running"


def test_silence_means_nothing_while_the_store_takes_no_writes(world):
    run = silent(world)
    world.store.before = fail
    assert (reap(world), world.pod(run).state) == ({}, "running")
    assert "takes no writes" in world.reporter.text


def test_a_pod_whose_heartbeat_cannot_be_read_is_left(world, monkeypatch):
    run, get = silent(world), world.store.get
    monkeypatch.setattr(world.store, "get", lambda key: fail() if "state" in key else get(key))
    assert reap_pods(world.fleet, 200, False, False) == (
        [],
        [f"Leaving {run.pod_id}: The store is down."],
    )
    assert world.pod(run).state == "running"


def test_a_held_pod_is_left_until_its_hold_is_over(world):
    world.cloud.pods_can_end_themselves = False
    world.agent(world.spawn(keep_on_failure="10m")).finish(FAILED)
    world.clock.sleep(599)
    assert reap(world) == {}
    world.clock.sleep(1)
    assert reap(world) == {"A": ("finished", "remove")}


def test_of_twin_pods_the_one_that_works_stays(world):
    world.cloud.start_no_pods()
    twin = world.cloud.add_pod(world.pod(world.spawn(detach=True)).request)
    twin.start()
    assert reap(world) == {"A": ("duplicate", "remove")}
    assert world.cloud.billing() == [twin]


def test_a_pod_whose_agent_reports_its_name_and_not_its_id_is_no_duplicate(world):
    run = world.spawn()
    records = world.fleet.records(run.run_id)
    records.write(replace(records.state(), pod_id=run.pod_name))
    assert reap(world) == {}


def test_a_cluster_is_left_while_any_node_works(world):
    run = silent(world, nodes=2)
    assert reap(world) == {}
    (other,) = world.agent(run).others.values()
    other.is_frozen = True
    world.clock.sleep(130)
    assert reap(world) == {"A": ("silent", "remove")}


@pytest.mark.parametrize("method", ["pods", "terminate"])
def test_a_provider_that_fails_is_reported_and_hides_no_other(world, method):
    at_runpod, at_vast = silent(world), silent(world, provider="vast")
    world.cloud.fail(method, ProviderError("It is down."))
    _, (problem,) = reap_pods(world.fleet, 200, False, False)
    assert "It is down." in problem
    assert (world.pod(at_runpod).state, world.pod(at_vast).state) == ("running", "gone")


def test_a_silent_pod_that_speaks_before_the_second_look_is_left(world):
    run = silent(world)
    world.clock.after(1, lambda: setattr(world.agent(run), "is_frozen", False))
    assert (reap(world), world.pod(run).state) == ({}, "running")


def test_a_stopped_pod_that_starts_while_another_is_removed_is_left(world, monkeypatch):
    runs, terminate = world.spawn_all("A", "B"), world.cloud.terminate
    first, second = sorted(map(world.pod, runs), key=world.cloud.made.index)
    first.stop()
    second.stop()
    monkeypatch.setattr(world.cloud, "terminate", lambda pod: (terminate(pod), second.start()))
    reap(world)
    assert world.cloud.billing() == [second]


@pytest.mark.parametrize("text", [b"{", b'{"format": 99}'], ids=["damaged", "newer"])
@pytest.mark.parametrize("name", ["launch", "state", "result", "control", "wishes/other"])
def test_a_record_that_cannot_be_read_keeps_its_pod_and_is_reported(world, name, text):
    run = silent(world)
    put_bytes(world.store, world.fleet.records(run.run_id).key(name), text)
    reaped, (problem,) = reap_pods(world.fleet, 200, False, False)
    assert (reaped, world.pod(run).state) == ([], "running")
    assert f"{name}.json" in problem


def test_no_twin_goes_while_the_provider_does_not_answer_for_the_run(world):
    world.cloud.add_pod(world.pod(world.spawn()).request)
    world.cloud.fail("get", ProviderError("It is busy."))
    reaped, problems = reap_pods(world.fleet, 200, False, False)
    assert (reaped, len(problems), len(world.cloud.billing())) == ([], 2, 2)


def test_a_stopped_twin_keeps_its_disk_until_the_runs_results_are_stored(world):
    run = world.spawn(volume_size=10)
    world.cloud.add_pod(world.pod(run).request).stop()
    assert reap(world) == {"A": ("duplicate", "keep")}
    world.agent(run).finish()
    assert reap(world) == {"A": ("duplicate", "remove")}


def test_of_twin_clusters_the_one_whose_node_reports_stays(world):
    run = world.spawn(nodes=2)
    records, clusters = world.fleet.records(run.run_id), world.clusters
    records.write(replace(records.launch(), pod_id=None))
    clusters.add_pod(world.pod(run).request)
    clusters.made.reverse()
    clusters.members = lambda cluster_id: {0: clusters.get(cluster_id)}
    assert reap(world) == {"A": ("duplicate", "remove")}
    assert clusters.billing() == [world.pod(run)]


def test_a_shared_pod_is_left_while_a_member_works_saves_or_cannot_be_read(world):
    member, _ = world.spawn_all("A", "B", pods=1)
    pod = world.pod(member)
    pod.agent.is_frozen = True
    world.clock.sleep(201)
    assert reap(world) == {}

    world.agent(member).enter(Phase.SAVING)
    world.agent(member).is_frozen = True
    world.clock.sleep(201)
    assert list(reap(world).values()) == [("silent", "keep")]

    put_bytes(world.store, world.fleet.records(member.run_id).key("state"), b"{")
    assert reap_pods(world.fleet, 200, False, False)[1]
    assert pod.state == "running"


def test_a_pod_that_works_although_its_launcher_gave_it_up_is_left(world):
    run = world.spawn()
    record_ending(world.fleet, run.run_id, FAILED)
    assert reap(world) == {}


@pytest.mark.parametrize(("phase", "action"), [(Phase.TRAINING, "remove"), (Phase.SAVING, "keep")])
def test_an_outbid_disk_goes_only_once_its_unfinished_job_has_succeeded_elsewhere(
    world, phase, action
):
    world.vast.on_offer = [world.vast.offer("A40", 0.2, bid_per_hour=0.2)]
    run = world.spawn(provider="vast")
    records, pod = world.fleet.records(run.run_id), world.pod(run)
    pod.stop()
    world.clock.sleep(7200)
    launch = plan_resume(world.fleet, run.run_id, {}, False, False, None)
    launch.go(await_start=True)
    world.agent(run).enter(phase)
    assert (records.state().phase, reap(world)) == (phase, {"A": ("stopped", "keep")})
    world.agent(launch.statuses()[0]).finish()
    assert reap(world) == {"A": ("stopped", action)}


def test_a_longer_hold_counts_although_its_launcher_died_before_noting_it_in_the_launch(world):
    run = world.spawn(keep_on_failure="10m")
    world.agent(run).finish(FAILED)
    records = world.fleet.records(run.run_id)
    launch = records.launch()
    extend_run(world.fleet, run.run_id, 3600, None, None)
    records.write(launch)
    world.clock.sleep(700)
    assert reap(world) == {}
