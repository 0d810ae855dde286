"""What `doctor --json` leaves out of a finding."""

import pytest

from agent.core.masking import Masker
from launcher.doctor.bug_report import bug_report
from launcher.doctor.findings import Finding, masked


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("See https://hooks.slack.com/services/T0/B0/abc.", "See https://hooks.slack.com/...."),
        ("'https://me:pass@host/a.tar?X-Amz-Signature=1&b=2' no", "'https://***@host/...' no"),
        ("GET /a.tar?sig=abc failed", "GET /a.tar?*** failed"),
        ("in /home/ann/job, /home/ann. /home/anna/x", "in ~/job, ~. /home/anna/x"),
        ("s3://vol at http://host:9000. Rent it? y", "s3://vol at http://host:9000. Rent it? y"),
    ],
)
def test_urls_and_homes_are_cut_short(monkeypatch, text, shown):
    monkeypatch.setenv("HOME", "/home/ann")
    report = bug_report(masked([Finding("store", "failed", text, text)], Masker()))
    assert report["checks"] == [Finding("store", "failed", shown, shown)]
    assert report["ok"] is False
