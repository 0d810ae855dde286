"""A slice of the campaign that `python -m benchmarks.faults` runs in full."""

import pytest

from tests.support.campaign import Case


@pytest.mark.parametrize("seed", range(4))
def test_both_promises_hold(s3, tmp_path, monkeypatch, seed):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    report = Case(seed, s3, tmp_path).run()
    assert (report.left_billing, report.lost, report.broken) == (0, [], []), report


def test_the_audit_notices_a_lost_result(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(Case, "_arm", lambda *_: None)
    case = Case(0, s3, tmp_path)

    def lose_everything():
        for prefix in ("models/", "checkpoints/"):
            for key in s3.contents(case.bucket, prefix):
                s3.client.delete_object(Bucket=case.bucket, Key=key)

    case.runpod.faults.watch("DELETE", lose_everything)
    lost = " ".join(case.run().lost)
    assert all(what in lost for what in ("output epoch-1", "checkpoint", "final output"))
