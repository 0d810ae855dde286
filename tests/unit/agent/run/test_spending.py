"""The job stops while its files can still be saved, and an overrun is told."""

import errno
import math

import msgspec
import pytest

from agent.core.records import pod_env
from agent.core.records.model import Status
from agent.core.records.run import Member, Outcome
from agent.core.records.wishes import Wish
from agent.runtime.backlog import Backlog, Pace
from agent.runtime.workspace import Workspace
from launcher.runs.wishes import state_wish
from tests.support import in_process_agent
from tests.support.simulated_bill import Uploads, model_job


@pytest.fixture
def rented(agent):
    agent.env[pod_env.PRICE] = "3.6"  # a tenth of a cent each second
    return agent


def test_a_job_that_outruns_its_uploads_is_stopped_in_time(rented, monkeypatch):
    rented.spawn(max_runtime_s=900)
    model_job(rented, Uploads(rented, 10, stored_per_s=20, written_per_s=60), 0, monkeypatch)
    result = rented.run()
    assert (result.reason, result.outputs_complete, result.warnings) == ("max_runtime", True, [])
    assert 200 < rented.job_ended_at < 300
    assert 600 < rented.ended_at < 900


@pytest.mark.parametrize("limit", [{"max_runtime_s": 30}, {"max_cost": 0.03}])
def test_a_save_that_advances_is_never_cut_and_its_overrun_is_a_warning(rented, monkeypatch, limit):
    rented.spawn(**limit)
    rented.job_s, uploads = 1, Uploads(rented, 10, stored_per_s=40, written_per_s=5000)
    model_job(rented, uploads, 0, monkeypatch)
    result = rented.run()
    assert (result.status, uploads.backlog().sent_files) == ("succeeded", 5000)
    (warning,) = result.warnings
    assert "taken 125 s, over its limit of 30 s" in warning or "cost $0.125, over" in warning


def test_the_jobs_own_traffic_counts_against_the_money_across_a_restart(rented, monkeypatch):
    rented.spawn(max_cost=1, max_restarts=1)
    rented.env[pod_env.TRAFFIC_PRICE] = "0.1"
    # 10 MB a second cost as much as the GPU.
    monkeypatch.setattr("agent.pod.traffic.interface_bytes", lambda: 1e7 * rented.clock.monotonic())
    rented.kill(200)
    rented.run()
    result = rented.run()
    assert (result.reason, result.cost) == ("max_cost", pytest.approx(0.94, abs=0.01))
    assert result.traffic_cost == pytest.approx(0.47, abs=0.01)


def test_traffic_past_the_worst_case_is_a_warning_where_no_money_limits_it(rented, monkeypatch):
    rented.env |= {pod_env.TRAFFIC_PRICE: "0.1", pod_env.TRAFFIC_GB: "2"}
    rented.job_s, rented.pull = 5, lambda progress: progress.advance(3 * 10**9)
    monkeypatch.setattr("agent.pod.traffic.interface_bytes", lambda: 0)
    result = rented.run()
    assert result.status == "succeeded"
    assert "Its traffic has cost $0.30, which is more than" in result.warnings[0]


def test_a_shared_pod_leaves_time_for_its_members_files(rented, monkeypatch):
    rented.spawn({"members": [Member("member")]}, max_runtime_s=900)
    member, stopped_at = Workspace(rented.disk, "member"), []
    member.transfers.mkdir(parents=True)

    def run_all(*_):
        member.mark_unsaved()
        while not rented.pod.stop.outcome:
            seconds = int(rented.clock.monotonic())
            member.backlog.write_bytes(msgspec.json.encode(Backlog(40 * seconds, 0, 20 * seconds)))
            rented.clock.sleep(1)
        member.mark_saved()
        stopped_at.append(rented.clock.monotonic())
        return Outcome(Status.SUCCEEDED)

    monkeypatch.setattr("agent.pod.shared_pod.MemberAgents.run_all", run_all)
    rented.run()
    assert 200 < stopped_at[0] < 300


def test_an_outage_and_a_few_small_files_say_nothing_of_the_pace():
    pace = Pace()
    for second in range(100):
        pace.note(Backlog(files=2, sent_files=second), second)
    for second in range(100, 200):
        pace.note(Backlog(files=10 * second, sent_files=99), second)
    assert pace.measured_s is None


@pytest.mark.parametrize(("counts", "more"), [((1000, 2000, 3000), 2000), ((200, 200, 3000), 0)])
def test_between_two_scans_a_steady_growth_goes_on_and_a_burst_does_not(counts, more):
    pace = Pace()
    for scan, files in enumerate(counts):
        pace.note(last := Backlog(files, 0, sent_files=200 * scan), 10 * scan)
    pace.note(last, 40)
    assert pace.measured_s == pytest.approx(1.25 * (3000 + more) / 20)


@pytest.mark.parametrize("step", ["set_up", "train"])
def test_an_error_of_the_system_is_not_a_failed_pull(agent, monkeypatch, step):
    def refuse(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    agent.spawn({"setup": "make"})
    monkeypatch.setattr(in_process_agent._Job, step, refuse)
    result = agent.run()
    assert (result.reason, "Too many open files" in result.detail) == ("system_error", True)


@pytest.mark.parametrize("guest_s", [300, math.inf], ids=["and the wait after it", "alone"])
def test_a_guests_traffic_counts_against_the_pods_money(rented, monkeypatch, guest_s):
    clock, trained_s = rented.clock, [0]

    def run_all(guest, price):
        while not (outcome := guest._why_stop()) and trained_s[0] < guest_s:
            clock.sleep(1)
            trained_s[0] += 1
        return outcome or Outcome(Status.SUCCEEDED)

    rented.spawn(max_cost=1, keep_on_failure_s=3600)
    rented.env[pod_env.TRAFFIC_PRICE], rented.job_s, rented.exit_code = "0.1", 1, 3
    monkeypatch.setattr("agent.pod.traffic.interface_bytes", lambda: 1e7 * trained_s[0])
    monkeypatch.setattr("agent.pod.hold.GuestAgent.run_all", run_all)
    clock.after(5, lambda: state_wish(rented.records, Wish(guests=["guest"])))
    result = rented.run()
    assert result.traffic_cost == pytest.approx(trained_s[0] / 1000)
    assert 0.9 < rented.ended_at / 1000 + result.traffic_cost < 1.002
