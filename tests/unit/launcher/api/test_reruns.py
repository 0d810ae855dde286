import pytest

from agent.core import layout
from agent.core.store.base import put_bytes
from launcher.api import ConfigError
from launcher.providers.base import Request
from launcher.providers.registry import open_project
from launcher.runs.fleet import Fleet
from tests.support.processes import LoopbackServer
from tests.support.simulated_agent import FAILED


def configure(mayfly, world, toml):
    file = world.write("launcher.toml", f'pod.provider = "runpod"\n{toml}')
    mayfly.project = open_project(file, reporter=world.reporter)
    mayfly.fleet = Fleet(mayfly.project, world.clock, world.store, world.providers)


@pytest.fixture
def first(mayfly, world):
    world.write("rows", "rows")
    world.write("a.yaml", "a")
    configure(mayfly, world, 'inputs = { data = ["rows"], plain = true }\nenv.A = "1"')
    grid, command = {"lr": [1, 2]}, "train {lr} {config}"
    return mayfly.spawn("A", command, grid=grid, configs=["a.yaml"], pods=1, max_runtime="1h")[0]


def spec_of(world, run):
    return world.fleet.records(run.run_id).spec()


def test_it_keeps_the_job_whatever_the_project_now_says(mayfly, world, first):
    configure(mayfly, world, 'setup = "new"\nresume_args = "--new"\nafter = ["B"]\nenv.A = "2"')
    (run,) = mayfly.rerun(first, {"lr": 0.1}, gpu=["A6000"])
    old, new = spec_of(world, first), spec_of(world, run)
    for field in ("manifests", "command", "setup", "env", "resume_args", "resumes", "after"):
        assert getattr(new, field) == getattr(old, field)
    assert (run.command, new.limits.max_runtime_s) == ("train 0.1 a.yaml", 3600)
    assert "A6000" in run.gpu
    assert (run.earlier_runs, run.shared_pod, run.group == first.group) == ([], None, False)
    assert not world.status(first).is_over


@pytest.mark.parametrize(
    ("params", "said"),
    [
        ({"lrr": 1}, "no parameter 'lrr'.*It has config, lr"),
        ({"lr": ""}, "no value for lr"),
        ({"config": "b.yaml"}, "b.yaml is not among the files"),
        (["lr=1"], "takes a dict"),
    ],
)
def test_a_wrong_parameter_is_refused(mayfly, world, first, params, said):
    world.write("b.yaml", "written later")
    with pytest.raises(ConfigError, match=said):
        mayfly.rerun(first, params)
    assert len(world.cloud.made) == 1


def remove(world, folder):
    for item in list(world.store.walk(folder)):
        world.store.delete(item.key)


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda world: remove(world, layout.MANIFESTS), "list of its code is gone"),
        (lambda world: remove(world, layout.PACKS), "a.yaml is gone"),
        (lambda world: remove(world, layout.DATA), "rows is gone"),
        (lambda world: put_bytes(world.store, "test_data/rows", b"ROWS"), "rows has changed"),
    ],
)
def test_lost_files_are_refused_also_after_the_plan_was_made(mayfly, world, first, harm, said):
    planned = mayfly.plan_rerun(first)
    harm(world)
    for attempt in (lambda: mayfly.plan_rerun(first), lambda: planned.go(await_start=True)):
        with pytest.raises(ConfigError, match=said):
            attempt()
    assert len(world.cloud.made) == 1


def test_an_input_counts_by_its_bytes_wherever_they_are_now(mayfly, world, first):
    put_bytes(world.store, "test_data/rows", b"rows")
    assert mayfly.plan_rerun(first).runs
    world.write("rows", "other rows")
    mayfly.upload()
    assert world.store.get("test_data/rows") == b"other rows"
    assert mayfly.plan_rerun(first).runs


def test_a_download_is_asked_for_with_its_signature_which_is_never_shown(mayfly, world):
    served = [b"rows"]
    server = LoopbackServer(
        lambda request: request.answer(200 if "sig=key" in request.path else 403, served[0])
    )
    configure(mayfly, world, f'inputs.data = ["{server.url}/rows?sig=key"]')
    (run,) = mayfly.spawn("A", "train")
    assert mayfly.plan_rerun(run).runs
    served[0] = b"more rows"
    with pytest.raises(ConfigError, match="/rows#1 has changed") as refusal:
        mayfly.rerun(run)
    server.close()
    assert "sig=" not in f"{refusal.value} {mayfly.status(run)}"


def test_no_list_reads_what_made_its_runs(mayfly, world, first, monkeypatch):
    read, get = [], world.store.get
    monkeypatch.setattr(world.store, "get", lambda key: read.append(key) or get(key))
    assert mayfly.status()[0].command == mayfly.status(first.group)[0].command == "train 1 a.yaml"
    assert not [key for key in read if any(w in key for w in ("spec", "manifests", "environ"))]
    assert mayfly.status(first)[0].provenance.inputs[0].path == "rows"


def test_several_groups_share_one_budget_and_one_refusal_stops_all(mayfly, world):
    runs = [*mayfly.spawn(["A", "B"], "t", group="g"), *mayfly.spawn("A", "t", group="h")]
    for run in runs[:2]:
        world.agent(run).finish(FAILED)
    with pytest.raises(ConfigError, match="still has its pod"):
        mayfly.resume("g", "h")
    assert len(world.cloud.made) == 3
    world.agent(runs[2]).finish(FAILED)
    launches = mayfly.plan_resumes("g", runs, budget=30)
    assert [[pod.budget for pod in each.pods] for each in launches] == [[10, 10], [10]]
    assert [run.group for run in mayfly.resume(runs)] == ["g", "g", "h"]


def test_it_says_how_to_get_the_image_that_a_tag_once_stood_for(mayfly, world, monkeypatch):
    image = "host:5000/job:1@sha256:old"
    monkeypatch.setattr(Request, "image", property(lambda request: image))
    (run,) = mayfly.spawn("A", "train")
    mayfly.plan_rerun(run)
    assert "--image" not in world.reporter.text
    image = "host:5000/job:1@sha256:new"
    mayfly.plan_rerun(run)
    assert "give --image host:5000/job@sha256:old." in world.reporter.text
