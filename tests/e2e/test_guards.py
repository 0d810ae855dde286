"""That each guard is wired to real processes. tests/unit/agent has their rules and timing."""

import json
import os
import subprocess
from datetime import timedelta

import psutil

from agent.core import process_tree
from tests.support import s3_proxy
from tests.support.processes import until

LINGER = "echo weights > {output}/model; echo up > $SCRATCH/up; sleep 600"


def test_spawn_shows_the_default_limit_and_the_worst_case(user, runpod):
    dry_run = ("spawn", "--models", "A", "B", "--gpu", "A40", "--dry-run")
    said = user.run(*dry_run, "--", "true").stderr
    assert "for 24h at most (the default" in said
    assert "Worst case $19.75" in said  # for each, 24 h and two starts that never come
    assert "Worst case $6.00" in user.run(*dry_run, "--max-cost", "3", "--", "true").stderr


def test_extend_moves_stop_at_first_and_then_the_agents_limit(user, runpod, s3, volume):
    runpod.will_start = lambda request: False
    run = user.spawn("true", "--max-runtime", "10m", "--detach")
    stop_at = runpod.pod.stop_at
    runpod.faults.add("PATCH", 403, times=1)
    assert "its limits stay too" in user.run("extend", "A", "--by", "1h", code=1).stderr

    user.run("extend", "A", "--by", "1h")

    assert abs(runpod.pod.stop_at - stop_at - timedelta(hours=1)) < timedelta(seconds=2)
    assert "already has 1h" in user.run("extend", "A", "--max-runtime", "1m", code=2).stderr
    assert "would shorten" in user.run("extend", "A", "--max-cost", "0.01", code=2).stderr
    (control,) = s3.contents(volume, f"runs/{run['run_id']}/control.json").values()
    assert json.loads(control)["max_runtime_s"] == 4200


def test_a_cheaper_pod_gets_a_later_stop_at(user, runpod):
    runpod.price_factor, runpod.will_start = 0.5, lambda request: False
    user.spawn("true", "--gpu", "A40", "--max-cost", "4", "--detach")
    assert runpod.pod.stop_at - runpod.pod.created_at > timedelta(hours=20)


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


def test_a_silent_job_lives_while_it_computes_though_the_gpu_sensor_hangs(user, fake_driver):
    user.env |= {"LD_LIBRARY_PATH": fake_driver, "FAKE_NVML_HANGS": "1"}
    command = "timeout 3 sh -c 'while :; do :; done'; touch {output}/survived; sleep 60"
    assert user.spawn(command, "--stall", "2s", "--wait", code=1)["reason"] == "stall"
    assert "survived" in user.outputs()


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
