"""A pod that does not start is deleted, and is replaced if its host is to blame."""

import pytest
from msgspec.structs import replace

from agent.core import layout
from agent.core.errors import StoreError
from agent.core.records import pod_env
from agent.core.records.entrypoint_error import Cause, cause_key
from agent.core.records.model import Phase, Reason
from agent.core.records.run import Outcome
from agent.core.store.base import put_bytes
from launcher.base.errors import ProviderError


def endings(provider):
    return [pod.ended_by for pod in provider.made]


def test_a_slow_pod_is_waited_for(world):
    world.cloud.on_create = lambda pod: world.clock.after(50, pod.start)
    assert (world.spawn(start_timeout=60).status, endings(world.cloud)) == ("running", [None])


def test_a_pod_that_misses_the_start_timeout_is_deleted_and_replaced_twice(world):
    world.cloud.start_no_pods()
    run = world.spawn(start_timeout=30)
    assert (run.status, run.reason) == ("failed", "start_timeout")
    assert endings(world.cloud) == ["the launcher"] * 3


def test_a_replacement_gets_only_what_is_left_of_the_budget(world):
    world.cloud.on_create = lambda pod: world.cloud.made[1:] and pod.start()
    run = world.spawn(start_timeout=90, budget=1)
    spec = world.fleet.records(run.run_id).spec()
    assert spec.limits.max_cost == pytest.approx(0.99, abs=0.001)


def test_a_late_pod_that_cannot_be_deleted_is_not_replaced_or_called_gone(world):
    world.cloud.start_no_pods()
    world.cloud.fail("terminate", ProviderError("Forbidden."))
    launch = world.plan(start_timeout=10)
    launch.go(await_start=True)
    (pod,) = world.cloud.made
    assert f"{pod.id} may still be billing" in launch.problems["A"]


@pytest.mark.parametrize(
    ("happens", "reason", "pods"),
    [
        (lambda pod: pod.delete(), "never_started", 1),
        (lambda pod: pod.stop(), "bad_host", 3),
        (lambda pod: setattr(pod, "trouble", "OCI runtime create failed"), "bad_host", 3),
        (lambda pod: setattr(pod, "trouble", "Pull access denied for me/job"), "never_started", 1),
    ],
)
def test_what_the_provider_shows_ends_the_wait_early(world, happens, reason, pods):
    world.cloud.on_create = happens
    assert (world.spawn().reason, len(world.cloud.made)) == (reason, pods)
    assert (world.cloud.billing(), world.clock.monotonic() < 30) == ([], True)


@pytest.mark.parametrize(("cause", "pods"), [(Cause.NETWORK, 2), (Cause.IMAGE, 1), (None, 1)])
def test_a_failed_bootstrap_blames_the_host_by_its_cause_and_not_its_words(world, cause, pods):
    def fail_to_bootstrap(pod):
        run_id = pod.request.body["env"][pod_env.RUN_ID]
        if cause:
            put_bytes(world.store, cause_key(run_id), cause.value.encode())
        put_bytes(world.store, layout.entrypoint_error(run_id), b"pip did not finish.")

    world.configure("limits.max_replacements = 1")
    world.vast.on_offer = [world.vast.offer("A40", 0.4, machine=name) for name in "abc"]
    world.vast.on_create = fail_to_bootstrap
    run = world.spawn(provider="vast")
    assert (run.reason, run.detail) == ("bootstrap_failed", "pip did not finish.")
    assert endings(world.vast) == ["the launcher"] * pods
    assert world.plan().past_runs.failed_machines() == ({"a", "b"} if pods > 1 else set())


@pytest.mark.parametrize(
    ("warnings", "said"), [(None, "older, and would ignore strict"), ([], "It is damaged.")]
)
def test_a_refused_spec_deletes_the_pod_and_an_older_agent_is_named(world, warnings, said):
    def refuse(pod):
        pod.start()
        pod.agent.warnings = warnings
        pod.agent.finish(Outcome.failed(Reason.BAD_SPEC, "It is damaged."))

    world.configure("strict = true")
    world.cloud.on_create, world.cloud.pods_can_end_themselves = refuse, False
    launch = world.plan()
    launch.go(await_start=True)
    assert said in launch.problems["A"]
    assert endings(world.cloud) == ["the launcher"]


def test_an_agent_that_is_still_checking_its_host_keeps_its_pod(world):
    def check_slowly(pod):
        pod.start()
        pod.agent.is_frozen = True
        pod.agent.records.write(replace(pod.agent.records.state(), phase=Phase.STARTING))

    world.cloud.on_create = check_slowly
    assert (world.spawn(start_timeout=20).phase, endings(world.cloud)) == ("starting", [None])
    assert world.clock.monotonic() > 20


def test_a_pod_is_left_alone_while_the_store_cannot_say_whether_it_trains(world):
    def fail(key):
        raise StoreError("The store is down.")

    world.cloud.on_create = lambda pod: setattr(world.store, "get", fail)
    launch = world.plan(start_timeout=20)
    launch.go(await_start=True)
    assert (launch.problems, endings(world.cloud)) == ({"A": "The store is down."}, [None])
    assert [run.pod_id for run in launch.statuses()] == [world.cloud.made[0].id]


@pytest.mark.parametrize(("nodes", "status"), [(1, "starting"), (2, "cancelled")])
def test_an_interruption_leaves_a_pod_to_start_but_deletes_a_cluster(world, nodes, status):
    provider = world.clusters if nodes > 1 else world.cloud
    provider.start_no_pods()
    launch = world.plan(nodes=nodes)
    world.clock.after(10, launch.interrupted.set)
    launch.go(await_start=True)
    assert (launch.statuses()[0].status, launch.started) == (status, set())
    assert bool(provider.billing()) == (nodes == 1)
