"""Sweeps, shared pods and group budgets."""

import json
import os

import pytest

from launcher.api import ConfigError, Mayfly, WaitTimeoutError
from tests.support import s3_proxy
from tests.support.processes import until
from tests.support.user import files_of


def group(user, name="g"):
    return {run["name"]: run for run in json.loads(user.ask("status", "--json", name))}


def outcomes(user, name="g"):
    return {name: (run["status"], run["reason"]) for name, run in group(user, name).items()}


def spawn(user, flags, command, code=0):
    return user.json("spawn", "--group", "g", *flags.split(), "--", command, code=code)


def test_runs_share_pods_set_up_once_fail_alone_and_resume_as_a_group(user, runpod):
    user.write("launcher.toml", 'setup = "echo $RUNPOD_POD_ID >> $SCRATCH/setups; touch built"')
    job = (
        "test -e built && echo log of {n} && echo {n} > {output}/n && echo {n} >> $SCRATCH/ran &&"
        "{ [ {n} != 'a;b' ] || [ -e $SCRATCH/mended ]; }"
    )
    runs = spawn(user, "--grid n=a;b,2,3 --pods 2 --wait", job, code=1)

    assert [run["status"] for run in runs] == ["failed", "succeeded", "succeeded"]
    assert sorted((user.scratch / "setups").read_text().split()) == sorted(runpod.pods)
    assert [pod.ended_by for pod in runpod.pods.values()] == ["delete by pod"] * 2
    assert runs[0]["pod_id"] == runs[2]["pod_id"] != runs[1]["pod_id"]
    assert 0 < runs[0]["cost"] + runs[2]["cost"] < runs[0]["pod_cost"]
    assert len(json.loads(user.ask("status", "--json"))) == 3
    assert "log of 3" not in user.ask("logs", runs[0]["run_id"])
    assert "n=3   | log of 3\n" in user.ask("logs", "g", "-f")
    user.ask("wait", code=1)

    (user.scratch / "mended").touch()
    assert [run["name"] for run in user.json("resume", "g", "--wait")] == ["n=a;b"]
    assert sorted((user.scratch / "ran").read_text().split()) == ["2", "3", "a;b", "a;b"]
    fetched = json.loads(user.ask("fetch", "g", "--json"))
    assert [files_of(user.project / f["directory"])["n"] for f in fetched] == [
        b"a;b\n",
        b"2\n",
        b"3\n",
    ]
    user.ask("wait", "g")


def test_runs_go_side_by_side_each_on_its_own_gpu_and_can_be_ended_singly(user, runpod):
    job = "echo $CUDA_VISIBLE_DEVICES | tee {output}/gpu > $SCRATCH/{n}; sleep 600"
    runs = spawn(user, "--grid n=1,2,3,4,5 --pods 1 --gpu-count 2", job)
    assert {user.wait_for("1"), user.wait_for("2")} == {"0", "1"}
    assert (group(user)["n=3"]["status"], runs[0]["price_per_hour"]) == ("starting", 0.4)

    user.run("down", "n=3", "n=1")
    assert user.wait_for("4") == user.wait_for("1")
    assert len(user.json("down", "g")) == 5
    assert set(outcomes(user).values()) == {("cancelled", "cancelled")}
    assert (runpod.billing(), sorted(f.name for f in user.scratch.iterdir())) == (
        [],
        ["1", "2", "4"],
    )
    assert user.outputs("n=2").keys() == {"gpu"}


def test_fail_fast_skips_the_rest_and_a_failed_setup_is_every_runs_reason(user):
    spawn(user, "--grid n=1,2 --pods 1 --fail-fast --wait", "exit {n}", code=1)
    assert outcomes(user) == {"n=1": ("failed", "exit_code"), "n=2": ("cancelled", "fail_fast")}

    user.write("launcher.toml", 'setup = "echo no such package; false"')
    spawn(user, "--grid n=1,2 --pods 1 --wait", "exit {n}", code=1)
    assert set(outcomes(user).values()) == {("failed", "setup_failed")}
    assert "no such package" in user.ask("status", "n=2")
    assert os.listdir(user.home / ".local/state/mayfly/work") == []


def test_a_restarted_pod_goes_on_and_a_killed_agent_costs_only_its_own_run(user, runpod):
    job = (
        "echo {n} >> $SCRATCH/ran; echo {n} > {output}/n;"
        "[ {n} = 1 ] || [ -e $SCRATCH/{n} ] || { echo $PPID > $SCRATCH/{n}; sleep 600; }"
    )
    spawn(user, "--grid n=1,2,3 --pods 1", job)
    user.wait_for("2")
    runpod.pod.restart(wipe_disk=True)
    os.kill(int(user.wait_for("3")), 9)

    until(lambda: runpod.pod.ended_by == "delete by pod")
    assert (user.scratch / "ran").read_text().split() == ["1", "2", "2", "3"]
    assert list(outcomes(user).values()) == [
        *[("succeeded", None)] * 2,
        ("failed", "agent_crashed"),
    ]
    assert user.outputs("n=3") == {"n": b"3\n"}


def test_a_shared_pod_stops_with_results_that_the_store_refuses(user, runpod, proxy):
    user.write("launcher.toml", "limits.upload_timeout = 1")
    proxy.faults.add("PUT .*/models/", s3_proxy.error(400, "QuotaExceeded"))
    spawn(user, "--grid n=1,2 --pods 1 --volume-size 10 --detach", "echo {n} > {output}/n")
    until(lambda: runpod.pod.ended_by == "stop by pod")
    assert "only copy" in user.run("down", "g", code=1).stderr

    proxy.faults.clear()
    runpod.pod.start()
    until(lambda: runpod.pod.status == "TERMINATED")
    assert (user.outputs("n=1"), group(user)["n=2"]["status"]) == ({"n": b"1\n"}, "failed")


def test_the_budget_caps_the_whole_group_with_the_launcher_gone(user, runpod):
    runpod.price_factor = 450  # a dollar in twenty seconds
    spawn(
        user,
        "--gpu A40 --grid n=1,2,3,4 --pods 2 --budget 3 --detach",
        "echo {n} > {output}/n; sleep 600",
    )
    until(lambda: not runpod.billing(), 90)
    assert set(outcomes(user).values()) == {("failed", "max_cost")}
    assert 2.5 < sum(pod.billed_s / 20 for pod in runpod.pods.values()) < 3.5
    assert user.outputs("n=2") == {"n": b"2\n"}
    resumed = user.json("resume", "g", "--dry-run")
    assert [run["worst_case_cost"] for run in resumed] == pytest.approx([1.5] * 4)
    (raised,) = user.json("resume", "n=1", "--max-cost", "5", "--dry-run")
    assert raised["worst_case_cost"] == pytest.approx(5)


def test_the_python_api_spawns_waits_and_fetches(as_user):
    user = as_user()
    mayfly = Mayfly()
    with pytest.raises(ConfigError, match="Did you mean max_cost"):
        mayfly.spawn("A", "true", max_costs=1)
    job = "until [ -e $SCRATCH/go ]; do sleep 0.1; done; echo {model} {lr} > {output}/said"
    (run,) = mayfly.spawn("A", job, grid={"lr": 0.001}, max_runtime="5m")
    with pytest.raises(WaitTimeoutError):
        mayfly.wait([run], timeout_s=0)
    user.ask("wait", "--timeout", "0.1s", code=124)

    (user.scratch / "go").touch()
    assert [ended.status for ended in mayfly.wait(run.group)] == ["succeeded"]
    assert mayfly.fetch(run, "out").files == ["said"]
    assert (user.project / "out/said").read_text() == "A 0.001\n"
    assert [listed.params for listed in mayfly.status()] == [{"lr": "0.001"}]


def test_settled_runs_are_read_once_and_old_ones_show_only_when_asked(
    user, runpod, s3, volume, proxy
):
    run_id = user.spawn("true", "--wait")["run_id"]
    records = s3.contents(volume, f"runs/{run_id}/")
    for n in range(25):
        for key in (f"runs/{run_id}/launch.json", f"runs/{run_id}/result.json"):
            record = json.loads(records[key]) | {
                "created_at": f"2026-01-01T00:00:{n:02d}Z",
                "group": "old",
            }
            key = key.replace(run_id, f"20260101-0000{n:02d}-a-000000")
            s3.client.put_object(Bucket=volume, Key=key, Body=json.dumps(record))
    assert len(json.loads(user.ask("status", "--json"))) == 26

    read = proxy.faults.add(r"GET .*\.json", None)
    assert [len(user.ask("status", *flags).splitlines()) for flags in ([], ["--all"])] == [2, 27]
    assert read.hits == 0


def test_a_models_name_means_its_whole_sweep_and_a_live_run_is_never_hidden(user, runpod):
    runpod.will_start = lambda request: False
    spawn(user, "--models A B --grid n=1,2 --detach", "echo {n}")
    spawn(user, "--models B --grid n=2 --detach", "echo {n}")
    assert "is a sweep" in user.run("extend", "A", "--by", "1h", code=2).stderr
    assert len(user.json("down", "A")) == 2
    assert sorted(run["name"] for run in user.json("status", "B")) == ["B n=1", "B n=2", "B n=2"]
    assert len(runpod.billing()) == 3


def test_a_run_beside_a_busy_one_stalls_by_its_own_gpu_and_extends_its_pods_budget(
    user, runpod, fake_driver
):
    gpus = {"FAKE_GPUS": "2", "FAKE_BUSY": "60", "FAKE_WATTS": "200", "FAKE_IDLE_GPU": "1"}
    runpod.pod_env |= {"LD_LIBRARY_PATH": fake_driver, **gpus}
    flags = "--gpu A40 --grid n=1,2 --pods 1 --gpu-count 2 --stall 4s --budget 0.4"
    spawn(user, flags, "echo {n} > $SCRATCH/gpu-$CUDA_VISIBLE_DEVICES; sleep 600")
    busy, idle = (f"n={user.wait_for(f'gpu-{n}')}" for n in (0, 1))
    until(lambda: outcomes(user)[idle] == ("failed", "stall"))
    assert outcomes(user)[busy] == ("running", None)
    assert "for $0.80 in all" in user.run("extend", busy, "--by", "30m").stderr
