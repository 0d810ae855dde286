"""However the steps of two launchers interleave, no run trains twice."""

import pytest

from agent.core.errors import MayflyError
from agent.core.records.model import PodState
from agent.core.records.run import Control, RunRecords
from launcher.base.errors import NoCapacityError
from launcher.launch import succession
from launcher.launch.resume import plan_resume
from launcher.runs.fleet import Fleet
from tests.support.interleaving import PROVIDER_CALLS, STORE_CALLS, Died, Interleaving
from tests.support.simulated_agent import FAILED

SEEDS = range(25)


def at_once(world, seed):
    mix = Interleaving(seed, world.clock)
    return mix.switch_at(world.store, STORE_CALLS).switch_at(world.cloud, PROVIDER_CALLS)


def resuming(world, name, **flags):
    fleet = Fleet(world.fleet.project, world.clock, world.store, world.providers)
    return lambda: plan_resume(fleet, name, flags, False, False, None).go(await_start=True)


def failed_group(world, *models):
    runs = world.spawn_all(*models, group="g")
    for run in runs:
        world.agent(run).finish(FAILED)
    return runs


def agents_at_work(world):
    pods = [pod for pod in world.cloud.made if pod.state == PodState.RUNNING and pod.agent]
    agents = [agent for pod in pods for agent in pod.agent.others.values() or [pod.agent]]
    return [agent for agent in agents if not agent.result]


def models_at_work(world):
    return sorted(agent.records.spec().model for agent in agents_at_work(world))


def assert_clean(outcomes):
    assert all(each is None or isinstance(each, MayflyError | Died) for each in outcomes), outcomes


@pytest.mark.parametrize("seed", SEEDS)
def test_of_three_resumes_at_once_exactly_one_rents_a_pod(world, seed):
    (run,) = failed_group(world, "A")
    outcomes = at_once(world, seed).run(*(resuming(world, run.run_id) for _ in range(3)))
    assert_clean(outcomes)
    assert (outcomes.count(None), len(world.cloud.made)) == (1, 2)
    assert not world.store.contents(f"runs/{run.run_id}/claims/")


def test_that_property_fails_without_the_claims(world, monkeypatch):
    monkeypatch.setattr(succession.Claim, "_rivals", lambda self: [])
    rented = set()
    for seed in SEEDS:
        before = len(world.cloud.made)
        (run,) = failed_group(world, f"M{seed}")
        at_once(world, seed).run(*(resuming(world, run.run_id) for _ in range(3)))
        rented.add(len(world.cloud.made) - before - 1)
    assert max(rented) > 1


@pytest.mark.parametrize("seed", SEEDS)
def test_two_resumes_of_a_group_start_each_run_once(world, seed):
    failed_group(world, "A", "B", "C")
    shared = resuming(world, "g", pods=1, gpu_count=3, gpus=1)
    assert_clean(at_once(world, seed).run(resuming(world, "g"), shared))
    world.clock.sleep(20)
    assert models_at_work(world) == ["A", "B", "C"]


@pytest.mark.parametrize("seed", range(10))
def test_two_repeats_of_a_partial_launch_start_the_missing_run_once(world, seed):
    is_b = lambda request: "-b-" in request.body["name"]  # noqa: E731
    world.cloud.fail("create", NoCapacityError("None."), when=is_b)
    world.spawn_all("A", "B")
    world.cloud.mend()
    repeats = [world.plan("A", "B", again=False) for _ in range(2)]
    assert_clean(at_once(world, seed).run(*(lambda r=r: r.go(True) for r in repeats)))
    assert models_at_work(world) == ["A", "B"]


@pytest.mark.parametrize("seed", range(60))
def test_with_launchers_that_hang_or_die_one_attempt_trains_and_none_is_blocked(world, seed):
    (run,) = failed_group(world, "A")
    unfenced = []

    def start_as_an_agent_does(pod):
        records = RunRecords(world.store, pod.request.body["env"]["MAYFLY_RUN_ID"])
        if records.state():  # tests/unit/agent/pod/test_claiming.py shows this of real agents
            return pod.delete(by="itself")
        pod.start()
        wishes = (agent.records.control() or Control() for agent in agents_at_work(world))
        return unfenced.append(sum(not wish.cancel for wish in wishes))

    world.cloud.on_create = start_as_an_agent_does
    mix = at_once(world, seed)
    mix.stall_chance, mix.stall_s, mix.death_chance = 0.04, 200, 0.005
    assert_clean(mix.run(*(resuming(world, run.run_id) for _ in range(3))))
    world.clock.sleep(200)
    if not models_at_work(world):
        resuming(world, run.run_id)()
    assert max(unfenced) == 1
    assert (models_at_work(world), len(world.cloud.billing())) == (["A"], 1)
