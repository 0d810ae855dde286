"""The cost and the silence of runs whose records do not tell the time."""

from datetime import timedelta

import pytest
from msgspec.structs import replace


def billed_s(world, run):
    return 3600 * world.status(run).cost / run.price_per_hour


def test_a_pod_that_ended_with_the_store_down_costs_until_it_was_seen_gone(world):
    run = world.spawn()
    world.agent(run).is_frozen = True
    world.clock.sleep(55)
    world.pod(run).delete()
    assert billed_s(world, run) == pytest.approx(55, abs=1)
    world.clock.sleep(600)
    assert billed_s(world, run) == pytest.approx(55, abs=1)


def test_a_loss_that_is_seen_late_costs_no_more_than_the_agent_would_have_retried(world):
    world.configure("limits.upload_timeout = 300")
    run = world.spawn()
    world.pod(run).delete()
    world.clock.sleep(86400)
    assert billed_s(world, run) == pytest.approx(480, abs=1)


def test_a_pod_that_never_started_costs_until_its_deadline(world):
    world.cloud.start_no_pods()
    run = world.spawn(detach=True, max_runtime="1h")
    world.clock.sleep(86400)
    world.pod(run).stop()
    deadline_s = (world.pod(run).stop_at - run.created_at).total_seconds()
    assert billed_s(world, run) == pytest.approx(deadline_s, abs=1)


def test_the_cost_includes_the_traffic_that_the_agent_counted(world):
    run = world.spawn()
    records = world.fleet.records(run.run_id)
    records.write(replace(records.state(), traffic_cost=2))
    assert world.status(run).cost == pytest.approx(2, abs=0.001)


@pytest.mark.parametrize("ahead_s", [-600, 720])
def test_an_older_agents_silence_goes_by_the_store_and_not_by_its_clock(world, ahead_s):
    run = world.spawn()
    world.agent(run).is_frozen, records = True, world.fleet.records(run.run_id)
    wrong = world.clock.now() + timedelta(seconds=ahead_s)
    records.write(replace(records.state(), heartbeat_at=wrong, warnings=None))
    for waited_s in (0, 300):
        world.clock.sleep(waited_s)
        assert world.status(run).liveness(world.clock.now()).silent_s == pytest.approx(waited_s)
