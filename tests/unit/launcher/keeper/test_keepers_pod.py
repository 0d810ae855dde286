import base64
import json
from datetime import timedelta

import pytest

from agent.core.records.budget import allowance
from launcher.base.errors import ProviderError
from launcher.project.project import PACKED_VARIABLES
from launcher.runs.deadline import read_terms
from launcher.views.dry_run import print_dry_run
from tests.support.simulated_agent import FAILED


@pytest.fixture(autouse=True)
def no_code_to_upload(monkeypatch):
    monkeypatch.setattr("launcher.launch.spawn.upload_keeper_code", lambda project: "code")


def spawn_kept(world, *models, **flags):
    """Returns the first run and the keeper's."""
    run, *_ = world.spawn_all(*models, keeper=True, retries=1, **flags)
    return run, world.fleet.status(run.keeper)


def allowed_s(world, run):
    return allowance(read_terms(world.fleet, run.run_id).limits, run.price_per_hour).seconds


def test_a_dry_runs_json_has_the_keepers_pod_and_still_one_item_for_each_run(world, capsys):
    launch = world.plan("A", "B", keeper=True, retries=1)
    print_dry_run([launch], as_json=True)
    printed = capsys.readouterr().out
    a, b = json.loads(printed)
    assert a["keeper"] == b["keeper"]
    assert a["keeper"]["run_id"] == launch.keeper.run_id
    assert a["keeper"]["worst_case_cost"] > a["keeper"]["price_per_hour"] > 0
    assert PACKED_VARIABLES in a["keeper"]["request"]["env"]
    assert launch.keeper.env[PACKED_VARIABLES] not in printed

    print_dry_run([world.plan()], as_json=True)
    assert json.loads(capsys.readouterr().out)[0]["keeper"] is None


@pytest.mark.parametrize(
    "flags", [{"max_runtime": "1h"}, {"budget": 2}, {"max_runtime": "1h", "pods": 1}]
)
def test_the_keepers_pod_gets_the_time_that_a_run_gets(world, flags):
    run, keeper = spawn_kept(world, "A", "B", **flags)
    before_s, stop_at = allowed_s(world, keeper), world.pod(keeper).stop_at
    world.client().extend(run, by_s=36000)
    assert allowed_s(world, keeper) == pytest.approx(before_s + 36000)
    assert abs(world.pod(keeper).stop_at - stop_at - timedelta(hours=10)) < timedelta(seconds=2)


def test_the_keepers_pod_outlasts_a_longer_hold(world):
    run, keeper = spawn_kept(world, "A", keep_on_failure="10m")
    world.agent(run).finish(FAILED)
    before_s = allowed_s(world, keeper)
    world.client().extend(run, by_s=3600)
    assert allowed_s(world, keeper) == before_s + 3600


def test_a_keeper_that_is_extended_itself_gets_the_time_once(world):
    _, keeper = spawn_kept(world, "A")
    before_s = allowed_s(world, keeper)
    world.client().extend(keeper, by_s=3600)
    assert allowed_s(world, keeper) == before_s + 3600


def test_a_run_is_extended_although_its_keeper_cannot_be(world):
    run, keeper = spawn_kept(world, "A", max_runtime="1h")
    world.cloud.fail("move_deadline", ProviderError("No."), when=lambda i: i == keeper.pod_id)
    world.client().extend(run, by_s=3600)
    assert "The keeper's pod was not extended" in world.reporter.warned[-1]

    world.pod(keeper).delete()
    world.reporter.warned.clear()
    world.client().extend(run, by_s=3600)
    assert (allowed_s(world, run), world.reporter.warned) == (3 * 3600, [])


def test_the_keeper_of_a_resume_has_the_time_and_secrets_for_stages_still_queued(
    world, monkeypatch
):
    monkeypatch.setenv("JUDGES_TOKEN", "only-for-the-judge")
    world.configure(
        'pod.provider = "runpod"\nlimits.max_runtime = "1h"\nmodels.prep.command = "prepare"\n'
        '[models.train]\ncommand = "train"\nafter = ["prep"]\nlimits.max_runtime = "20h"\n'
        '[models.judge]\ncommand = "judge"\nafter = ["train"]\nlimits.max_runtime = "10h"\n'
        'secrets = ["JUDGES_TOKEN"]'
    )
    prep, *_ = world.client().spawn(["prep", "train", "judge"], group="g")
    world.agent(prep).finish(FAILED)
    keeper = world.client().plan_resume("g", keeper=True).keeper
    assert 31 * 3600 < keeper.limits.max_runtime < 48 * 3600
    given = json.loads(base64.b64decode(keeper.env[PACKED_VARIABLES]))
    assert given["JUDGES_TOKEN"] == "only-for-the-judge"
