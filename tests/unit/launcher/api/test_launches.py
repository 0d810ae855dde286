import shutil

import pytest

from launcher.api import ConfigError
from launcher.providers.offers import Template
from tests.support.simulated_agent import FAILED


def test_spawn_tells_the_reporter_of_the_upload_and_of_each_start(mayfly, world):
    runs = mayfly.spawn(["A", "B"], "train")
    assert [(run.model, run.status) for run in runs] == [("A", "running"), ("B", "running")]
    assert "Uploaded 1 file" in world.reporter.text
    assert all(f"started as {run.run_id}" in world.reporter.text for run in runs)


def test_resume_continues_the_failed_runs_of_a_group_with_new_settings(mayfly, world):
    good, bad = mayfly.spawn(["good", "bad"], "train", group="g")
    world.agent(good).finish()
    world.agent(bad).finish(FAILED)

    assert [run.name for run in mayfly.plan_resume("g").runs] == ["bad"]
    assert world.cloud.billing() == []
    (again,) = mayfly.resume("g", gpu=["A6000"])

    assert (again.model, again.group, again.status, again.gpu) == ("bad", "g", "running", "A6000")
    assert again.run_id != bad.run_id
    assert f"{bad.run_id} has no whole checkpoint" in world.reporter.text
    with pytest.raises(ConfigError, match="still has its pod"):
        mayfly.resume(bad)


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs OpenSSH")
def test_up_rents_one_pod_that_runs_no_command(mayfly, world):
    with pytest.raises(ConfigError, match="one pod"):
        mayfly.up("a,b")
    run = mayfly.up(stall="5m")
    spec = world.fleet.records(run.run_id).spec()
    assert (spec.interactive, spec.limits.stall_s) == (True, 300)
    assert len(world.cloud.billing()) == 1


def test_a_launch_takes_the_offers_that_were_chosen(mayfly, world):
    launch = mayfly.plan("A", "train")
    mayfly.choose_offers(launch, lambda offers: [o for o in offers if o.gpu == "A6000"])
    launch.go(await_start=True)
    assert [run.gpu for run in launch.statuses()] == ["A6000"]


def test_offers_are_filtered_by_the_arguments_alone(mayfly, world):
    assert [offer.gpu for offer in mayfly.offers(provider="vast")] == ["A40", "A6000"]
    assert [(o.provider, o.gpu) for o in mayfly.offers(max_price=0.5)] == [
        ("runpod", "A40"),
        ("vast", "A40"),
    ]


def test_templates_are_found_by_a_word_of_their_name_or_image(mayfly, world):
    listed = [
        Template(provider="vast", id=str(n), name=name, image=image)
        for n, (name, image) in enumerate([("PyTorch", "a"), ("b", "me/torch"), ("c", "jax")])
    ]
    world.vast.templates = lambda: listed
    assert mayfly.templates("Torch") == listed[:2]
    assert mayfly.templates(provider="runpod") == []


@pytest.mark.parametrize(
    ("method", "args"), [("spawn", ("A", "train")), ("resume", ("A",)), ("up", ()), ("offers", ())]
)
def test_a_misspelt_setting_is_refused_before_anything_is_rented(mayfly, world, method, args):
    with pytest.raises(ConfigError, match="Did you mean max_price"):
        getattr(mayfly, method)(*args, max_prise=1)
    assert world.cloud.calls == []


FORMS = {
    "search": {"search": {"opt.lr": [1, 2]}, "samples": 2, "seed": 3},
    "points": {"points": [{"opt": {"lr": 1}}, {"opt.lr": 2}]},
    "sweep": {"sweep": {"method": "grid", "parameters": {"opt.lr": {"values": [1, 2]}}}},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_search_starts_its_points_isolated(mayfly, world, form):
    runs = mayfly.spawn(command="train {opt.lr}", pods=1, **FORMS[form])
    assert [run.params for run in runs] == [{"opt.lr": "1"}, {"opt.lr": "2"}]
    assert world.fleet.records(runs[0].shared_pod).spec().isolate


def test_isolation_is_only_the_default_of_a_search(mayfly, world):
    def is_isolated(**arguments):
        return mayfly.plan(command="train", **arguments).runs[0].settings.group.isolate

    assert not is_isolated(grid={"lr": [1]})
    assert not is_isolated(isolate=False, **FORMS["points"])
    world.configure('group.isolate = false\npod.provider = "runpod"')
    mayfly.project = world.fleet.project
    assert not is_isolated(**FORMS["points"])


def test_a_search_says_when_its_space_is_smaller_than_it_seems(mayfly, world):
    assert len(mayfly.plan(command="train {p}", search={"p": "0..1"}, samples=5000).runs) == 2
    assert "For fractions, write 0..1.0" in world.reporter.text
    assert "only 2 points, not 5,000" in world.reporter.text


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"grid": [{"lr": 1}]}, "Give a list of dicts as `points`"),
        ({"points": {"lr": [1, 2]}}, "is no point"),
        ({"points": []}, "no points"),
        ({"points": [{"lr": 1}, {"lr": "1"}]}, "item 1: this point is a duplicate of item 0"),
        ({"search": ["lr=1..5"], "samples": 2}, "takes a dict"),
        ({"search": {"lr": "1..5"}, "samples": 2.5}, "whole number"),
        ({"sweep": 3}, "takes the path"),
    ],
)
def test_a_sweep_of_the_wrong_shape_is_refused(mayfly, world, arguments, said):
    with pytest.raises(ConfigError, match=said):
        mayfly.spawn(command="train", **arguments)
    assert world.cloud.calls == []
