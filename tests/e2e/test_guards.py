"""Budgets, stalls and deadlines, enforced in the pod with the launcher gone."""

import os
import subprocess
from datetime import timedelta

import psutil
import pytest

from agent.core import process_tree
from agent.core.records.budget import allowance, hold_s, over_budget
from agent.core.records.model import Reason
from agent.core.records.run import Limits, Outcome
from agent.guards.gpu import GpuLoad
from agent.guards.stall import Usage, is_working
from agent.runtime.stop import Stop
from tests.support import s3_proxy
from tests.support.processes import until

LINGER = "echo weights > {output}/model; echo up > $SCRATCH/up; sleep 600"
SPIN = GpuLoad(100, 0, 0.2)


def limits(**values):
    return Limits(stop_grace_s=30, **values)


def test_the_first_limit_counts_and_there_always_is_one():
    assert allowance(limits(max_runtime_s=7200, max_cost=1), 2.0) == (1800, "max_cost")
    assert allowance(limits(max_runtime_s=600, max_cost=1), 2.0) == (600, "max_runtime")
    assert allowance(limits(max_cost=100), 1.0) == (360_000, "max_cost")
    assert allowance(limits(max_cost=1), 0) == allowance(limits(), 2.0) == (86400, "max_runtime")


def test_the_stop_leaves_time_to_save_and_a_hold_never_passes_the_money():
    hour = limits(max_cost=1, keep_on_failure_s=900)
    assert [bool(over_budget(hour, 1, age, 0)) for age in (3530, 3545)] == [False, True]
    assert [bool(over_budget(hour, 1, age, 2e9)) for age in (3430, 3445)] == [False, True]
    assert [hold_s(hour, 1, age) for age in (0, 3500, 4000)] == [900, 100, 0]


def test_max_cost_uses_the_pods_real_price_and_counts_across_a_restart(user, runpod):
    runpod.price_factor = 9000  # $1 a second, where the catalogue says $0.40 an hour
    user.spawn(LINGER, "--gpu", "A40", "--max-cost", "$14")
    user.wait_for("up")
    until(lambda: runpod.pod.billed_s > 7)
    runpod.pod.restart()
    until(lambda: not runpod.billing())

    run = user.status()
    assert (run["reason"], run["attempts"]) == ("max_cost", 2)
    assert 12 < run["cost"] < 19, "7 s more if the restart had reset the count"
    assert user.outputs() == {"model": b"weights\n"}


def test_spawn_shows_the_default_limit_and_the_worst_case(user, runpod):
    dry_run = ("spawn", "--models", "A", "B", "--gpu", "A40", "--dry-run")
    said = user.run(*dry_run, "--", "true").stderr
    assert "for 24h at most (the default" in said
    assert "Worst case $19.20" in said
    assert "Worst case $6.00" in user.run(*dry_run, "--max-cost", "3", "--", "true").stderr


def test_extend_moves_stop_at_first_and_the_run_outlives_its_old_limit(user, runpod):
    user.spawn(LINGER, "--max-runtime", "14s", "--detach")
    stop_at = runpod.pod.stop_at
    runpod.faults.add("PATCH", 403, times=1)
    assert "its limits stay too" in user.run("extend", "A", "--by", "1h", code=1).stderr

    user.run("extend", "A", "--by", "1h")

    assert abs(runpod.pod.stop_at - stop_at - timedelta(hours=1)) < timedelta(seconds=2)
    assert "already has 1h" in user.run("extend", "A", "--max-runtime", "1m", code=2).stderr
    assert "would shorten" in user.run("extend", "A", "--max-cost", "0.01", code=2).stderr
    until(lambda: runpod.pod.billed_s > 15)
    assert user.status()["phase"] == "training"


def test_a_cheaper_pod_gets_a_later_stop_at(user, runpod):
    runpod.price_factor, runpod.will_start = 0.5, lambda request: False
    user.spawn("true", "--gpu", "A40", "--max-cost", "4", "--detach")
    assert runpod.pod.stop_at - runpod.pod.created_at > timedelta(hours=20)


@pytest.mark.parametrize(
    ("usage", "gpus", "working"),
    [
        (Usage(), [], False),
        (Usage(cpu_s=0.01, moved_bytes=50), [GpuLoad(0, 0, 0.1)], False),
        (Usage(cpu_s=1), [GpuLoad(0, 0, 0.1)], True),
        (Usage(file_bytes=10), [], True),
        (Usage(), [GpuLoad(100, 0, 0.9)], True),
        (Usage(), [GpuLoad(100, 40, 0.3)], True),
        (Usage(), [GpuLoad(100, 0, None)], True),
        (Usage(cpu_s=4, file_bytes=10), [SPIN, SPIN, GpuLoad(0, 0, 0.1)], False),
        (Usage(cpu_s=16), [SPIN], True),
        (Usage(), [SPIN, GpuLoad(60, 30, 0.7)], True),
        (Usage(moved_bytes=5e6), [SPIN], True),
    ],
)
def test_what_counts_as_work(usage, gpus, working):
    assert is_working(usage, gpus) == working


def test_a_deadlock_is_a_stall_and_its_stack_is_saved(user):
    user.write(
        "hang.py",
        "import threading\ndef wait_for_peer():\n threading.Event().wait()\nwait_for_peer()",
    )
    run = user.spawn("echo 1 > {output}/a; python hang.py", "--stall", "2s", "--wait", code=1)
    assert run["reason"] == "stall"
    assert user.outputs() == {"a": b"1\n"}
    assert "(python) is sleeping" in user.ask("logs", "A")
    if os.geteuid() == 0:  # others may not be allowed to look into a process
        assert "wait_for_peer (hang.py:3)" in user.ask("logs", "A")


BURN = "timeout 5 sh -c 'while :; do :; done'; true"


@pytest.mark.parametrize(
    ("command", "gpu", "reason"),
    [
        (BURN, {}, None),
        ("sleep 5", {"FAKE_BUSY": "100", "FAKE_WATTS": "280"}, None),
        (BURN.replace("5", "60"), {"FAKE_BUSY": "100", "FAKE_WATTS": "70"}, "stall"),
        ("sleep 60", {"FAKE_NVML_HANGS": "1"}, "stall"),
    ],
)
def test_a_silent_job_lives_only_while_it_works(user, fake_driver, command, gpu, reason):
    user.env |= {"LD_LIBRARY_PATH": fake_driver, **gpu}
    assert user.spawn(command, "--stall", "2s", "--wait", code=bool(reason))["reason"] == reason


def test_a_broken_guard_does_not_disarm_the_others():
    stop, verdict = Stop(), Outcome.failed(Reason.MAX_COST)
    stop.guard(lambda: 1 / 0)
    stop.guard(lambda: verdict)
    assert stop.outcome == verdict


def test_setup_has_a_deadline_and_a_job_that_ignores_sigterm_is_killed(user):
    user.write(
        "launcher.toml",
        """setup = "trap '' TERM; sleep 600"\nlimits = {setup_timeout = 1, stop_grace = 0.5}""",
    )
    run = user.spawn("true", "--wait", code=1)
    assert (run["reason"], run["exit_code"]) == ("setup_timeout", 137)


def test_a_pull_that_hangs_has_a_deadline(user, runpod, proxy):
    user.write("launcher.toml", 'limits.pull_timeout = "3s"')
    proxy.faults.add("GET .*/packs/", s3_proxy.stall)
    assert user.spawn("true", "--wait", code=1)["reason"] == "pull_timeout"
    assert runpod.billing() == []


def test_the_limit_holds_while_the_store_hangs(user, runpod, proxy):
    user.spawn(
        "trap 'echo yes > $SCRATCH/stopped' TERM; " + LINGER + " & wait", "--max-runtime", "9s"
    )
    user.wait_for("up")
    proxy.faults.add("", s3_proxy.stall)
    assert user.wait_for("stopped") == "yes"


def test_a_frozen_agent_is_replaced_by_the_entrypoint(user, runpod):
    runpod.pod_env["MAYFLY_FROZEN_AFTER_S"] = "5"
    user.spawn(LINGER)
    user.wait_for("up")
    runpod.pod.agent().suspend()
    until(lambda: not runpod.billing())
    assert user.status()["reason"] == "agent_crashed"
    assert user.outputs() == {"model": b"weights\n"}


def test_a_process_that_will_not_die_is_left_behind(monkeypatch):
    monkeypatch.setattr(process_tree, "KILL_WAIT_S", 0.1)
    for way in ("terminate", "kill"):  # as for a process stuck in a driver
        monkeypatch.setattr(psutil.Process, way, lambda process: None)
    with subprocess.Popen(["sleep", "60"]) as stuck:
        assert process_tree.end(lambda: {psutil.Process(stuck.pid)}, lambda: 0.1) == [stuck.pid]
        stuck.kill()


def test_a_crash_loop_ends(user, runpod):
    user.write("launcher.toml", "limits.max_restarts = 1")
    user.spawn("echo started >> $SCRATCH/starts; sleep 600")
    for starts in (1, 2):
        until(lambda starts=starts: user.wait_for("starts").count("started") == starts)
        runpod.pod.restart(wipe_disk=True)
    until(lambda: not runpod.billing())
    assert user.status()["reason"] == "crash_loop"
    assert user.wait_for("starts").count("started") == 2
