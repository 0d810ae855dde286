"""A run's limits and its pull, in simulated time."""

import errno
import itertools
import os
from datetime import timedelta

import pytest

from agent.core.errors import MissingObjectError, StoreError, TransferError
from agent.core.records import pod_env
from agent.core.records.model import Reason
from agent.core.records.run import Launch, Outcome
from agent.core.transfer.workers import Workers
from tests.support.in_process_agent import refuse
from tests.support.scheduler import hang


def test_max_runtime_stops_the_job_in_time_to_save(agent):
    agent.spawn(max_runtime_s=900)
    assert (agent.run().reason, agent.outputs()) == ("max_runtime", {"model": b"weights"})
    assert agent.job_ended_at == pytest.approx(840, abs=1)


@pytest.mark.parametrize(("launchers_clock_s", "stopped_at_s"), [(-100, 170), (100, 270)])
def test_the_limit_counts_from_the_pods_creation_but_never_from_the_future(
    agent, launchers_clock_s, stopped_at_s
):
    created_at = agent.clock.now() + timedelta(seconds=launchers_clock_s)
    agent.spawn({"created_at": created_at}, max_runtime_s=300)
    agent.run()
    assert agent.job_ended_at == pytest.approx(stopped_at_s, abs=1)


@pytest.mark.parametrize("told_by", ["launcher", "cloud"])
def test_max_cost_uses_the_pods_real_price_and_counts_across_a_restart(agent, told_by):
    agent.spawn(max_cost=3, max_restarts=1)
    agent.env[pod_env.PRICE] = "0.4"
    if told_by == "cloud":
        agent.cloud_price = 36
    else:
        names = dict.fromkeys(("project", "model", "provider", "pod_name", "pod_id"), "x")
        agent.records.write(Launch(**names, created_at=agent.clock.now(), price_per_hour=36))
    agent.kill(150)
    agent.run()

    result = agent.run()

    assert (result.reason, result.attempts, result.cost) == (
        "max_cost",
        2,
        pytest.approx(2.7, abs=0.02),
    )
    assert agent.outputs() == {"model": b"weights"}


def test_an_extended_run_outlives_its_old_limit_also_after_a_restart(agent):
    agent.spawn(max_runtime_s=100, max_restarts=1)
    agent.control(50, max_runtime_s=300)
    agent.kill(200)
    agent.run()
    assert (agent.run().reason, agent.job_ended_at) == ("max_runtime", pytest.approx(270, abs=1))
    assert len(agent.job_starts) == 2


def test_the_limit_holds_while_the_store_hangs(agent):
    agent.spawn(max_runtime_s=100)
    agent.env[pod_env.UPLOAD_TIMEOUT] = "60"
    agent.clock.after(10, lambda: vars(agent.store).update(get=hang, put=hang))
    agent.start()
    assert agent.job_ended_at == pytest.approx(90, abs=1)
    assert agent.ended_at < 200


def test_down_cancels_the_run_and_saves_it(agent):
    agent.control(30, cancel=True)
    assert (agent.run().status, agent.outputs()) == ("cancelled", {"model": b"weights"})
    assert agent.job_ended_at == pytest.approx(30, abs=3)


def test_an_idle_interactive_run_has_succeeded(agent):
    agent.spawn({"interactive": True}, stall_s=60)
    agent.clock.after(60, lambda: agent.pod.stop.request(Outcome.failed(Reason.STALL)))
    result = agent.run()
    assert (result.status, result.detail) == ("succeeded", "Idle for 60 s.")


def test_setup_has_a_deadline_that_does_not_bind_the_command(agent):
    agent.spawn({"setup": "make"}, setup_timeout_s=60)
    agent.setup_s, agent.job_s = 50, 100
    assert agent.run().status == "succeeded"


def test_a_slow_setup_is_stopped_and_nothing_trains(agent):
    agent.spawn({"setup": "make"}, setup_timeout_s=60)
    agent.setup_s = 70
    assert (agent.run().reason, agent.job_starts) == ("setup_timeout", [])


def test_a_stored_detail_names_the_run_for_a_launcher_of_any_version(agent):
    agent.spawn({"setup": "make"}, max_runtime_s=60)
    agent.setup_s = 70
    assert f"`launcher resume {agent.records.run_id} --max-runtime" in agent.run().detail


@pytest.mark.parametrize(
    ("limits", "after_s", "said"),
    [
        ({"pull_timeout_s": 30}, 30, "took over 30 s"),
        ({"stall_s": 300}, 300, "stopped moving"),
        ({"stall_s": 1}, 60, "stopped moving"),
    ],
)
def test_a_pull_that_hangs_is_given_up(agent, limits, after_s, said):
    agent.spawn(**limits)
    agent.pull = hang
    result = agent.run()
    assert (result.reason, agent.ended_at) == ("pull_timeout", pytest.approx(after_s, abs=1))
    assert said in result.detail


def test_a_slow_pull_goes_on_for_as_long_as_it_moves(agent):
    def pull(progress):
        for seconds in range(50, 300, 50):
            agent.clock.after(seconds, progress.advance)
        hang()

    agent.pull = pull
    agent.run()
    assert agent.ended_at == pytest.approx(250 + 60, abs=2)


@pytest.mark.parametrize(
    ("errors", "reason", "attempts"),
    [
        ([StoreError] * 5, None, 6),
        ([StoreError] * 9, "pull_failed", 6),
        ([MissingObjectError] * 9, "pull_failed", 1),
    ],
)
def test_a_pull_is_tried_again_only_after_an_outage(agent, errors, reason, attempts):
    tries = []

    def pull(progress):
        tries.append(progress)
        if len(tries) <= len(errors):
            raise errors[len(tries) - 1]("No.")

    agent.pull, agent.job_s = pull, 0
    assert (agent.run().reason, len(tries)) == (reason, attempts)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (OSError(errno.ENOSPC, "In any language"), "disk_full"),
        (OSError(errno.EIO, "Input/output error"), "pull_failed"),
        (TransferError(f"A file named {os.strerror(errno.ENOSPC)} has changed."), "pull_failed"),
    ],
)
def test_a_full_disk_is_known_by_its_errno(agent, error, reason):
    def write():
        raise error

    def pull(progress):
        with Workers(progress) as workers:
            workers.start(workers.files, ["data"], write)
            workers.finish()
        progress.raise_if_failed()

    agent.pull = pull
    assert agent.run().reason == reason


def test_a_store_that_takes_no_writes_trains_nothing(agent):
    agent.store.before = refuse
    agent.clock.after(200, lambda: setattr(agent.store, "before", lambda *_: None))
    assert (agent.run().reason, agent.job_starts) == ("store_unwritable", [])


def test_the_heartbeat_never_pauses_for_long(agent):
    beats, agent.job_s = [], 120
    agent.store.after = lambda _, key: (
        key.endswith("state.json") and beats.append(agent.clock.now())
    )
    agent.run()
    assert max(b - a for a, b in itertools.pairwise(beats)) <= timedelta(seconds=15)
    assert beats[-1] - beats[0] > timedelta(seconds=100)


@pytest.mark.parametrize(("wipe_disk", "kept"), [(False, ["Odd."]), (True, ["Odd.", "Outage."])])
def test_a_restart_withdraws_the_warning_of_an_outage_only_with_the_disk(agent, wipe_disk, kept):
    agent.spawn(max_restarts=1)
    agent.job_s = 60
    agent.clock.after(1, lambda: agent.warn("other", "Odd."))
    agent.clock.after(2, lambda: agent.warn("store_fails", "Outage."))
    agent.kill(20, wipe_disk)
    agent.run()
    assert [each for each in agent.run().warnings if each in ("Odd.", "Outage.")] == kept
