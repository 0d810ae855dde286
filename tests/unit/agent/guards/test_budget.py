"""How long a pod may live."""

from agent.core.records.budget import Usage, allowance, hold_s, over_budget
from agent.core.records.run import Limits


def limits(**values):
    return Limits(stop_grace_s=30, **values)


def test_the_first_limit_counts_and_there_always_is_one():
    assert allowance(limits(max_runtime_s=7200, max_cost=1), 2.0) == (1800, "max_cost")
    assert allowance(limits(max_runtime_s=600, max_cost=1), 2.0) == (600, "max_runtime")
    assert allowance(limits(max_cost=100), 1.0) == (360_000, "max_cost")
    assert allowance(limits(max_cost=1), 0) == allowance(limits(), 2.0) == (86400, "max_runtime")


def test_the_stop_leaves_time_to_save_and_a_hold_never_passes_the_money():
    hour = limits(max_cost=1, keep_on_failure_s=900)
    assert [bool(over_budget(hour, 1, Usage(age))) for age in (3530, 3545)] == [False, True]
    assert [bool(over_budget(hour, 1, Usage(age, 100))) for age in (3430, 3445)] == [False, True]
    assert [hold_s(hour, 1, age) for age in (0, 3500, 4000)] == [900, 100, 0]
