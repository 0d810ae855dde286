from datetime import timedelta

import pytest

from agent.core.errors import MayflyError
from launcher.base.errors import ConfigError, ProviderError
from launcher.runs.extend import extend_run
from tests.support.simulated_agent import FAILED, SUCCEEDED

HOUR = timedelta(hours=1)


def extend(world, run, by_s=None, max_runtime_s=None, max_cost=None):
    return extend_run(world.fleet, run.run_id, by_s, max_runtime_s, max_cost)


def control(world, run_id):
    return world.fleet.records(run_id).control()


def test_more_time_moves_the_agents_limit_and_the_providers_deadline(world):
    run = world.spawn(max_runtime="1h")
    stop_at = world.pod(run).stop_at
    world.clock.sleep(600)
    assert "another 1h50m, for $0.80 in all" in extend(world, run, by_s=3600)
    assert control(world, run.run_id).max_runtime_s == 7200
    assert world.pod(run).stop_at == stop_at + HOUR


def test_by_raises_the_limit_that_comes_first(world):
    run = world.spawn(max_runtime="9h", max_cost=0.4)
    assert "Its limit is max_cost" in extend(world, run, by_s=3600)
    assert control(world, run.run_id).max_cost == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("total", "said"), [({"max_runtime_s": 3600}, "already has 1h"), ({"max_cost": 0.1}, "shorten")]
)
def test_a_total_that_is_no_higher_is_refused(world, total, said):
    run = world.spawn(max_runtime="1h")
    with pytest.raises(ConfigError, match=said):
        extend(world, run, **total)
    assert control(world, run.run_id) is None


def test_the_limits_stay_if_the_providers_deadline_does(world):
    run = world.spawn()
    world.cloud.fail("move_deadline", ProviderError("No."))
    with pytest.raises(ProviderError, match="limits stay too"):
        extend(world, run, by_s=60)
    assert control(world, run.run_id) is None


def test_a_hold_can_be_extended(world):
    run = world.spawn(keep_on_failure="10m")
    world.agent(run).finish(FAILED)
    held_until = world.status(run).held_until
    extend(world, run, by_s=3600)
    world.clock.sleep(700)
    assert (world.status(run).held_until, world.pod(run).state) == (held_until + HOUR, "running")


@pytest.mark.parametrize("outcome", [SUCCEEDED, FAILED])
def test_a_run_that_is_over_is_refused_and_a_failed_one_is_told_to_resume(world, outcome):
    run = world.spawn()
    world.agent(run).finish(outcome)
    with pytest.raises(MayflyError, match="ending or over") as refusal:
        extend(world, run, by_s=60)
    assert ("launcher resume" in str(refusal.value)) == (outcome is FAILED)


def test_a_members_extra_time_is_added_to_its_pod(world):
    member, _ = world.spawn_all("A", "B", pods=1, max_runtime="1h")
    extend(world, member, by_s=1800)
    assert control(world, member.run_id).max_runtime_s == 3600 + 1800
    assert control(world, member.shared_pod).max_runtime_s == 3 * 3600 + 1800
