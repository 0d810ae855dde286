"""What is billed stays within the worst case that was stated, and within the budget."""

import random

import pytest

from agent.core.records import pod_env
from agent.core.records.budget import allowance
from agent.runtime.backlog import Pace
from launcher.base.errors import ConfigError
from launcher.launch import costs
from launcher.providers.base import Request
from launcher.views.spawn import announce
from tests.support import simulated_bill


def worst(world, is_detached=False, **flags):
    launch = world.plan(gpu=["A40"], **flags)
    return costs.worst_case(launch.pods[0], launch.requests["A"], is_detached)


def with_traffic(world, per_gb, **flags):
    launch = world.plan(gpu=["A40"], **flags)
    offer = world.vast.offer("A40", 0.4, traffic_per_gb=per_gb)
    launch.requests["A"] = [Request("vast", {"env": {pod_env.TRAFFIC_GB: "80"}}, offer=offer)]
    return launch


def test_a_time_limit_is_added_to_every_start_that_can_fail_and_to_the_hold(world):
    flags = {"max_runtime": "1h", "start_timeout": 570}
    assert worst(world, **flags) == pytest.approx(0.4 * (3600 + 2 * 600) / 3600)
    held = worst(world, keep_on_failure="30m", **flags)
    assert held == pytest.approx(0.4 * (3600 + 2 * 600 + 1810) / 3600)


def test_a_limit_of_money_covers_the_starts_and_the_hold(world):
    assert worst(world, max_cost=3) == pytest.approx(3)
    assert worst(world, budget=3, keep_on_failure="30m") == pytest.approx(3)


def test_after_detach_it_is_the_cost_until_the_providers_deadline(world, capsys):
    launch = world.plan(gpu=["A40"], budget=2)
    launch.check_detachable()
    announce(launch)
    world.cloud.start_no_pods()
    launch.go(await_start=False)

    billed = 0.4 * (world.cloud.made[0].stop_at - world.clock.now()).total_seconds() / 3600
    assert f"Worst case ${billed:.2f}" in capsys.readouterr().err
    assert f"can pass the budget by ${billed - 2:.2f}" in world.reporter.text


def test_a_budget_that_a_start_could_use_up_is_refused(world):
    with pytest.raises(ConfigError, match=r"pays for 45s.*too little to start a pod"):
        world.plan(gpu=["A40"], budget=0.005)
    with pytest.raises(ConfigError, match=r"never starts could cost.*Drop --detach"):
        world.plan(gpu=["A40"], budget=0.01).check_detachable()
    assert not world.cloud.made


def test_a_small_budget_ends_the_wait_for_a_start(world):
    world.cloud.start_no_pods()
    run = world.spawn(gpu=["A40"], budget=0.01)
    assert (run.reason, len(world.cloud.made)) == ("start_timeout", 1)
    assert "all that its money pays for" in run.detail
    assert 0 < run.cost < 0.01


def test_traffic_is_counted_and_what_has_no_bound_is_named(world, capsys):
    flags = {"max_runtime": "1h", "start_timeout": 570}
    launch = with_traffic(world, 0.05, **flags)
    launch.is_detached = True
    announce(launch)
    said = capsys.readouterr().err
    assert "Worst case $4.40" in said
    assert "traffic past 80 GB, at up to $0.05 a GB" in said
    assert "after --detach bills until you delete it" in said

    announce(with_traffic(world, 0.05, max_cost=9, **flags))
    said = capsys.readouterr().err
    assert "Worst case $9.00" in said
    assert "traffic past" not in said


def test_the_pods_of_a_run_never_get_more_than_its_budget_between_them(world):
    dice, (planned,) = random.Random(0), world.plan(budget=1).pods
    for _ in range(200):
        price, spent = 10 ** dice.uniform(-1, 2), dice.choice([0, dice.random()])
        if pod := costs.funded(planned, price, spent):
            waited_s = costs.affordable_start_s(pod, price) + costs.DISCARD_S
            assert spent + price * waited_s / 3600 <= 1 + 1e-6
        else:
            assert 3600 * (1 - spent) / price < 90


def simulate(seeds, directory):
    return (simulated_bill.Case(seed, directory / str(seed)).run() for seed in seeds)


def test_simulated_launches_stay_within_their_worst_case(tmp_path):
    reports = list(simulate(range(30), tmp_path))
    assert [report for report in reports if report.overspent or report.broken] == []
    assert max(report.billed / report.stated for report in reports if report.stated) > 0.9


def price_times_limit(pod, requests, is_detached):
    price = requests[0].price_per_hour
    return price * allowance(pod.limits.for_agent(), price).seconds / 3600


@pytest.mark.parametrize(
    ("owner", "name", "fault", "shown_by"),
    [
        (costs, "worst_case", price_times_limit, "start never comes"),
        (Pace, "measured_s", None, "many tiny outputs"),
    ],
)
def test_the_check_notices_wrong_arithmetic(tmp_path, monkeypatch, owner, name, fault, shown_by):
    monkeypatch.setattr(owner, name, fault)
    assert any(r.overspent and shown_by in r.faults for r in simulate(range(60), tmp_path))
