"""A slice of `python -m benchmarks.faults --keeper`, and proof that each of its checks can fail."""

import pytest

from launcher.keeper import evidence, money, rebuilding, tidying
from launcher.launch import succession
from tests.support.keeper_campaign import Case

FAILURES = ("replaced_healthy", "trained_twice", "overspent", "left_billing", "broken")


def reports(seeds, directory):
    return (Case(seed, directory / str(seed)).run() for seed in seeds)


def test_a_shared_pod_that_is_outbid_after_its_last_run_is_removed(tmp_path):
    (report,) = reports([475], tmp_path)
    assert (report.faults, report.flags["pods"], report.left_billing) == (["outbid"], 1, [])


@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_keepers_keep_their_promises_under_faults(tmp_path, first_seed):
    done = reports(range(first_seed, first_seed + 30), tmp_path)
    assert [report for report in done if any(getattr(report, name) for name in FAILURES)] == []


@pytest.mark.parametrize(
    ("faults", "noticed"),
    [
        ([(evidence, "SPAN_S", 0), (evidence, "LOOKS", 1)], "replaced_healthy"),
        ([(succession, "state_wish", lambda records, wish: wish)], "trained_twice"),
        (
            [(money, "charged", lambda *_: 0), (rebuilding, "budget_of", lambda *_: None)],
            "overspent",
        ),
        ([(tidying, "suspects", lambda *_: [])], "left_billing"),
    ],
)
def test_the_judge_notices_a_broken_keeper(tmp_path, monkeypatch, faults, noticed):
    for fault in faults:
        monkeypatch.setattr(*fault)
    assert any(getattr(report, noticed) for report in reports(range(300), tmp_path))
