import pytest

from agent.core.metrics.stored import Metrics
from launcher.api.report_data import ReportedRun
from launcher.report.timeline import Period, pod_times
from tests.support.reported_runs import QUEUED, reported_run
from tests.support.runs import a_run, after, phases


def test_a_shared_pods_time_counts_once_and_its_queue_not_at_all():
    pod = a_run("pod", phases=phases(pulling=10, setup=15, serving=20))
    guests = [
        a_run("first", shared_pod=pod.run_id, phases=phases(training=20), finished_at=after(60)),
        a_run(
            "beside",
            shared_pod=pod.run_id,
            phases=phases(training=30, saving=50),
            finished_at=after(70),
        ),
        a_run("never started", shared_pod=pod.run_id),
    ]
    (time,) = pod_times(
        [ReportedRun(run, [Metrics()], shared_pod=pod) for run in guests], after(100)
    )
    preparing = {"boot": 10, "pulling": 5, "setup": 5}
    assert time.seconds == preparing | {"training": 40, "saving": 10, "idle": 30}


def test_a_hold_is_billed_and_a_pods_slow_clock_makes_no_negative_time():
    held = reported_run(
        "A", phases=phases(starting=-5, training=20), held_until=after(999), cost=0.15
    )
    (time,) = pod_times([held], after(100))
    assert time.seconds == pytest.approx({"starting": 20, "training": 80, "held": 50})


def test_a_live_run_counts_up_to_now_and_a_newer_agents_phase_is_idle():
    live = reported_run("A", phases=phases(training=10, evaluating=30), finished_at=None)
    (time,) = pod_times([live], after(45))
    assert time.seconds == {Period.BOOT: 10, Period.TRAINING: 20, Period.IDLE: 15}


def test_a_run_that_never_had_a_pod_has_no_billed_time():
    given_up = reported_run("given up", phases=[], status="cancelled")
    booting = reported_run("booting", phases=[], pod_id="1", status="starting", finished_at=None)
    (time,) = pod_times([reported_run("waits", **QUEUED), given_up, booting], after(45))
    assert (time.lane.name, time.seconds) == ("booting", {Period.BOOT: 45})
