"""Wrong clocks change nothing, and the bill is what was stated and what is shown."""

from datetime import timedelta

import pytest

from tests.support import campaign_bill
from tests.support.clock import wrong_laptop_clock, wrong_pod_clock
from tests.support.processes import until


@pytest.mark.parametrize(("whose", "ahead_s"), [("laptop", -600), ("laptop", 720), ("pod", -600)])
def test_a_wrong_clock_changes_nothing(user, runpod, proxy, whose, ahead_s):
    is_laptop = whose == "laptop"
    with wrong_laptop_clock(user, ahead_s) if is_laptop else wrong_pod_clock(user, proxy, ahead_s):
        job = "echo 1 > $SCRATCH/began; until [ -e $SCRATCH/go ]; do sleep 0.1; done; exit 3"
        user.spawn(job, "--gpu", "A40", "--max-runtime", "5m", "--keep-on-failure", "5m")
        user.wait_for("began")
        assert "silent" not in user.ask("status") + user.run("reap").stderr
        if is_laptop:
            lasts = runpod.pod.stop_at - runpod.pod.created_at
            assert abs(lasts - timedelta(minutes=70)) < timedelta(minutes=2)

        (user.scratch / "go").touch()
        run = until(lambda: (run := user.status())["reason"] and run)
        user.run("reap")

        assert (run["reason"], runpod.pod.is_billing) == ("exit_code", True)
        assert "held until" in user.ask("status")
        assert 3600 * run["cost"] / 0.4 == pytest.approx(runpod.pod.billed_s, abs=60)


def test_pods_that_never_start_cost_several_times_the_limit_and_no_more_than_was_stated(
    s3, tmp_path
):
    case = campaign_bill.Case(0, s3, tmp_path)
    case.faults, case.duds, case.start_timeout_s = ["start never comes"], 3, 1
    case.limit = "--max-runtime", "1s"
    report = case.run()
    assert (report.endings, report.left_billing, report.broken) == (["start_timeout"], 0, [])
    assert 3 * 0.4 / 3600 < report.billed <= report.stated
