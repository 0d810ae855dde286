import pytest

from agent.core.errors import MayflyError
from agent.core.records.model import Reason
from agent.core.records.run import Outcome
from agent.core.transfer.manifest import read_entries
from launcher.base.errors import ConfigError, WaitTimeoutError
from launcher.launch.costs import worst_case
from launcher.launch.succession import take_over
from tests.support.memory_provider import MemoryPod
from tests.support.simulated_agent import FAILED, SUCCEEDED
from tests.support.simulated_pod import SimulatedPod

PIPELINE = """
models.prep = { command = "prepare", cpus = 2 }
models.train = { command = "train {lr}", inputs.data = ["run:prep"] }
models.judge = { command = "judge", inputs.data = [{ from = "run:train", to = "all" }] }
"""


@pytest.fixture
def mayfly(world):
    world.configure(f'pod.provider = "runpod"\n{PIPELINE}')
    return world.client()


def spawn(mayfly, *models, **flags):
    grid = {"lr": [1, 2]} if "train" in (models or ["train"]) else {}
    mayfly.fleet.clock.sleep(1)
    return {run.name: run for run in mayfly.spawn(models, grid=grid, **flags)}


def finish(world, runs, *names):
    for name in names:
        world.agent(runs[name]).finish()
    return world.keep()


def results_of(world, run):
    _, *manifests = world.fleet.records(run.run_id).spec().manifests
    return [entry.path for key in manifests for entry in read_entries(world.store, key)]


def test_each_stage_starts_when_all_of_the_one_before_has_succeeded(world, mayfly):
    first = spawn(mayfly)
    assert list(first) == ["prep", "train lr=1", "train lr=2", "judge"]
    assert "none will be running" in world.reporter.text
    world.clock.sleep(3 * 3600)
    assert mayfly.reap() == ([], [])
    runs = world.keep()
    assert [(run.status, run.phase, run.cost) for run in runs.values()][1:] == [
        ("starting", "queued", None)
    ] * 3
    assert (runs["prep"].gpu, len(world.cloud.made)) == ("2 vCPUs", 1)

    runs = finish(world, finish(world, runs, "prep"), "train lr=1")
    assert runs["judge"].is_queued
    judge = finish(world, runs, "train lr=2")["judge"]
    assert (judge.run_id, judge.status, judge.elapsed_s_at(world.clock.now()) < 60) == (
        first["judge"].run_id,
        "running",
        True,
    )
    assert results_of(world, judge) == ["all/lr=1", "all/lr=2"]


def test_after_a_failure_the_rest_is_cancelled_and_resume_goes_on_from_there(world, mayfly):
    runs = finish(world, finish(world, spawn(mayfly, group="g"), "prep"), "train lr=1")
    world.agent(runs["train lr=2"]).finish(FAILED)
    judge = world.keep()["judge"]
    assert (judge.status, judge.reason) == ("cancelled", "stage_failed")
    assert runs["train lr=2"].run_id in judge.detail
    with pytest.raises(ConfigError, match="has not succeeded"):
        mayfly.resume("judge")

    resumed = {run.name: run for run in mayfly.resume("g")}
    assert [(name, run.is_queued) for name, run in resumed.items()] == [
        ("train lr=2", False),
        ("judge", True),
    ]
    assert results_of(world, resumed["train lr=2"]) == ["prep"]
    assert results_of(world, finish(world, resumed, "train lr=2")["judge"]) == [
        "all/lr=1",
        "all/lr=2",
    ]


def test_a_stage_waits_through_a_retry_of_the_one_before(world, mayfly):
    world.pod(spawn(mayfly, retries=1)["prep"]).delete()
    runs = world.keep()
    assert (runs["prep"].status, runs["train lr=1"].is_queued) == ("running", True)
    assert finish(world, runs, "prep")["train lr=1"].status == "running"


def test_each_stage_shares_its_own_pods(world):
    world.configure(f'pod.provider = "runpod"\n{PIPELINE}')
    runs = {r.name: r for r in world.client().spawn(grid={"lr": [1, 2, 3]}, pods=2)}
    pods = [run.pod_id for run in finish(world, runs, "prep").values()]
    assert (pods[1] == pods[3] != pods[2], pods[4], len(world.cloud.made)) == (True, None, 3)


def test_a_name_outside_the_launch_is_its_latest_success(world, mayfly):
    with pytest.raises(ConfigError, match="prep has never run"):
        spawn(mayfly, "train")
    good = spawn(mayfly, "prep")["prep"]
    with pytest.raises(ConfigError, match="has not finished"):
        spawn(mayfly, "train")
    world.agent(good).finish()
    world.agent(spawn(mayfly, "prep")["prep"]).finish(FAILED)

    run = spawn(mayfly, "train")["train lr=1"]

    assert (run.status, world.fleet.launch(run.run_id).after) == ("running", [good.run_id])
    assert "as no later one succeeded" in world.reporter.warned[-1]


def test_rm_spares_what_a_queued_stage_will_take(world, mayfly):
    world.configure("models.prep = {}\nmodels.judge.inputs.data = ['run:prep']")
    prep, _ = world.spawn_all("prep", "judge")
    pod = SimulatedPod(world.root.parent, world.store, run_id=prep.run_id).start()
    pod.write({"output/tokens": b"1"})
    pod.finish(SUCCEEDED)
    world.agent(prep).finish()
    with pytest.raises(MayflyError, match="still uses this"):
        world.client().rm("models")


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("A.after = 'B'\nB.after = 'A'", "cycle: (A after B after A|B after A after B)"),
        ("A.after = 'A'\nB = {}", "cycle: A after A"),
        ("A.after = 'B'\nB.inputs.data = 'run:A'", "cycle"),
        ("A.after = 'b'\nB = {}", "no model of this launch.*Did you mean B"),
        ("A.inputs.data = 'run:'\nB = {}", "Write it as run:NAME"),
        ("A.inputs.data = { from = 'run:B', to = '../x' }\nB = {}", "inside the project"),
    ],
)
def test_a_pipeline_that_cannot_work_is_refused_before_renting(world, toml, said):
    world.configure(f"[models]\n{toml}")
    with pytest.raises(ConfigError, match=said):
        world.spawn_all("A", "B")
    assert (world.cloud.made, world.fleet.run_ids()) == ([], [])


def test_the_keeper_is_paid_from_the_budget_and_outlasts_the_slowest_chain(world, mayfly):
    launch = mayfly.plan(grid={"lr": [1, 2]}, keeper=True, budget=5, max_runtime="1h", retries=1)
    worst = [worst_case(pod, launch.requests[pod.name], False) for pod in launch.rented]
    assert sum(pod.budget for pod in launch.rented) == pytest.approx(5)
    assert 0 < worst[-1] <= launch.keeper.budget < 1
    assert sum(worst) <= 5
    assert launch.keeper.limits.max_runtime > 3 * 3600
    assert (launch.keeper.provider, launch.keeper.limits.stall) == ("runpod", 0)


def test_a_keeper_is_never_put_on_another_host(world, mayfly):
    world.providers["local"] = world.cloud
    with pytest.raises(ConfigError, match="Give --no-keeper --wait"):
        world.client().plan("prep", keeper=True, provider="local")
    del world.providers["runpod"]
    with pytest.raises(ConfigError, match="Set RUNPOD_API_KEY"):
        world.client().plan("A", "train", keeper=True, provider="vast")


@pytest.mark.parametrize(
    ("toml", "flags", "cpus"),
    [
        ("models.A.cpus = 3", {"provider": "vast", "gpu": "A40"}, 4),
        ("pod.cpus = 8", {"gpu": "A40"}, 0),
        ("pod.cpus = 8\nmodels.A.gpu = 'A40'", {}, 0),
        ("pod.gpu = 'A40'", {"cpus": 1}, 2),
    ],
)
def test_the_nearer_of_cpus_and_gpu_decides(world, toml, flags, cpus):
    world.configure(toml)
    (run,) = world.plan(**flags).runs
    assert (run.settings.pod.cpus, run.provider) == (cpus, "runpod")


@pytest.mark.parametrize("flags", [{"gpu": "A40"}, {"provider": "vast"}])
def test_flags_that_contradict_cpus_are_refused(world, flags):
    with pytest.raises(ConfigError, match="Drop"):
        world.plan(cpus=2, **flags)


def test_wait_follows_a_stage_whose_first_host_was_bad(world, mayfly, monkeypatch):
    world.configure("models = { A = {}, B.after = 'A' }")
    a, b = world.spawn_all("A", "B")
    world.agent(a).finish()

    def start_on_a_bad_host(pod):
        world.cloud.on_create = MemoryPod.start
        pod.start()
        pod.agent.finish(Outcome.failed(Reason.BAD_HOST))

    def look_before_the_replacement(*arguments):
        with pytest.raises(WaitTimeoutError):
            mayfly.wait(b, timeout_s=1)
        return take_over(*arguments)

    world.cloud.on_create = start_on_a_bad_host
    monkeypatch.setattr("launcher.launch.spawn.take_over", look_before_the_replacement)
    world.agent(world.keep()["B"]).finish()
    assert [run.status for run in mayfly.wait(b)] == ["succeeded"]


def test_what_needs_a_pod_is_refused_for_a_queued_stage(world, mayfly):
    judge = spawn(mayfly)["judge"]
    for command in (lambda run: mayfly.extend(run, by_s=36000), mayfly.start):
        with pytest.raises(MayflyError, match="is queued"):
            command(judge)
    assert not world.fleet.records(judge.run_id).control()


def test_a_keeper_rents_only_the_gpus_that_were_picked(world, mayfly):
    launch = mayfly.plan(grid={"lr": [1]}, retries=1)
    mayfly.choose_offers(launch, lambda offers: [o for o in offers if o.gpu == "A6000"])
    launch.go(await_start=True)
    train = finish(world, world.keep(), "prep")["train lr=1"]
    world.pod(train).delete()
    assert (train.gpu, world.keep()["train lr=1"].gpu) == ("A6000", "A6000")


@pytest.mark.parametrize("has_failed", [True, False])
def test_a_pipeline_that_failed_or_was_ended_starts_afresh_when_spawned_again(
    world, mayfly, has_failed
):
    runs = finish(world, spawn(mayfly, group="g"), "prep")
    if has_failed:
        world.agent(runs["train lr=1"]).finish(FAILED)
        finish(world, runs, "train lr=2")
    else:
        mayfly.down("g")
    again = spawn(world.client())
    assert (list(again), again["prep"].group == "g") == (list(runs), False)


def test_rm_spares_the_records_that_show_an_earlier_stage_to_have_succeeded(world):
    world.configure("models = { A = {}, B.after = 'A' }")
    a, _ = world.spawn_all("A", "B")
    world.agent(a).finish()
    with pytest.raises(MayflyError, match="still uses this"):
        world.client().rm(f"runs/{a.run_id}")
    world.agent(world.keep()["B"]).finish()
    assert world.client().rm(f"runs/{a.run_id}")


def test_resume_knows_of_the_stages_that_are_still_queued(world, mayfly):
    first = spawn(mayfly, group="g")
    world.agent(first.pop("prep")).finish(FAILED)
    launch = world.client().plan_resume("g")
    assert launch.needs_keeper
    assert {run.name for run in launch.still_queued} == first.keys()
