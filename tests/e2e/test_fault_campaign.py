"""A slice of each campaign that `python -m benchmarks.faults` runs in full."""

import re

import pytest

from agent.sync import finishing, restoring
from tests.support import campaign, simulated_campaign


@pytest.mark.parametrize("seed", range(4))
def test_both_promises_hold_on_each_kind_of_pod(s3, tmp_path, seed):
    report = campaign.Case(seed, s3, tmp_path).run()
    assert (report.left_billing, report.lost, report.broken) == (0, [], []), report
    assert not report.overspent


def test_the_judge_of_real_processes_notices_a_lost_result(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(campaign.Case, "_arm", lambda *_: None)
    case = campaign.Case(1, s3, tmp_path)

    def lose_the_final_model():
        (key,) = (key for key in s3.contents(case.bucket, "models/") if key.endswith(".onnx"))
        s3.client.delete_object(Bucket=case.bucket, Key=key)

    case.cloud.faults.watch("DELETE .* by pod", lose_the_final_model)
    assert "final.onnx is missing" in case.run().lost


def simulate(seeds, directory):
    reports = (simulated_campaign.Case(seed, directory / str(seed)).run() for seed in seeds)
    return (report for report in reports if report.lost or report.broken)


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_generated_jobs_leave_what_they_would_bare(tmp_path, first_seed):
    assert list(simulate(range(first_seed, first_seed + 50), tmp_path)) == []


def test_a_first_save_that_was_seen_in_two_halves_teaches_that_they_go_together(tmp_path):
    assert list(simulate([8622], tmp_path)) == []


@pytest.mark.parametrize(
    ("owner", "name", "fault", "noticed"),
    [
        (finishing.Finish, "_start", lambda *_: False, "missing|was on the disk"),
        (restoring.Restorer, "_entries", lambda *_: [], "went on from save 0"),
        (restoring.Restorer, "_clear", lambda *_: None, "torn"),
    ],
)
def test_the_simulated_judge_notices_a_broken_engine(
    tmp_path, monkeypatch, owner, name, fault, noticed
):
    monkeypatch.setattr(owner, name, fault)
    failures = (str(report.lost + report.broken) for report in simulate(range(200), tmp_path))
    assert any(re.search(noticed, failure) for failure in failures)
