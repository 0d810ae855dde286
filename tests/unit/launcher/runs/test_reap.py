import pytest
from msgspec.structs import replace

from agent.core.errors import StoreError
from agent.core.records.model import Phase
from launcher.base.errors import ProviderError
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
    runs["slow"] = world.spawn("slow", detach=True, start_timeout=300)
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
