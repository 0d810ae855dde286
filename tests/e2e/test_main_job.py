"""The whole product, on the stand-in for RunPod."""

import gzip
import json
import shutil

import pytest

from tests.support.processes import REPOSITORY, until
from tests.support.runpod_stand_in import ACCOUNT_KEY
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY
from tests.support.user import User


@pytest.mark.long
def test_three_models_train_with_the_launcher_gone_and_their_pods_end(user, runpod, tmp_path):
    user.in_process = False
    shutil.copy(REPOSITORY / "examples/quickstart/train.py", user.project)
    gate = "until [ -e $SCRATCH/laptop-closed ]; do sleep 0.1; done"
    config = f'command = "{gate}; python train.py {{model}} --out {{output}}"'
    user.write("launcher.toml", config)
    models = ["logistic", "forest", "svm"]

    spawned = user.run("spawn", "--models", *models, "--gpu", "a40", "--manifest", "pods.json")
    assert "safe to close the laptop" in spawned.stderr
    assert len(runpod.billing()) == 3
    (user.scratch / "laptop-closed").touch()
    until(lambda: not runpod.billing(), 120)

    assert [pod.ended_by for pod in runpod.pods.values()] == ["delete by pod"] * 3
    assert [pod.starts for pod in runpod.pods.values()] == [1] * 3
    manifest = json.loads((user.project / "pods.json").read_text())
    assert [pod["model"] for pod in manifest] == models
    assert {pod["pod_id"] for pod in manifest} == set(runpod.pods)
    assert set(manifest[0]) == {
        *("pod_id", "pod_name", "host", "port", "model", "run_name", "started_at")
    }

    elsewhere = User(tmp_path / "second-machine")
    elsewhere.write("launcher.toml", config)
    elsewhere.env |= {k: v for k, v in user.env.items() if "RUNPOD" in k}
    runs = elsewhere.json("status")
    assert sorted(run["model"] for run in runs) == sorted(models)
    for run in runs:
        assert (run["status"], run["exit_code"], run["pod_state"]) == ("succeeded", 0, "gone")
        billed = runpod.pods[run["pod_id"]].billed_s * 0.4 / 3600
        assert 0.5 * billed < run["cost"] < 2 * billed
        metrics = json.loads(elsewhere.outputs(run["run_id"])["metrics.json"])
        assert metrics["kind"] == run["model"]
        assert metrics["accuracy"] > 0.95
    assert "svm: accuracy 0.9" in elsewhere.run("logs", "svm").stdout


def test_the_result_is_written_last_and_outputs_are_plain_files(user, runpod, proxy, s3, volume):
    run = user.spawn("echo weights > {output}/model.bin; echo to the console", "--wait")

    puts = [line for line, _ in proxy.requests if line.startswith("PUT")]
    assert puts[-1].endswith("/result.json")
    assert s3.contents(volume, "models/") == {f"models/A/{run['run_id']}/model.bin": b"weights\n"}
    assert "to the console\n" in runpod.pod.output()


def test_no_key_reaches_the_job_the_store_or_a_log(user, runpod, s3, volume):
    user.env["HF_TOKEN"] = token = "hf_users-own-secret"
    user.write(".env.runpod", f"UNUSED={ACCOUNT_KEY}")
    user.write("launcher.toml", 'secrets = ["HF_TOKEN"]')
    in_halves = "printf ${HF_TOKEN:0:7}; sleep 0.2; echo ${HF_TOKEN:7}"

    spawned = user.run("spawn", "--follow", "--", f"env > $SCRATCH/env; env; {in_halves}")

    keys = [ACCOUNT_KEY, ACCESS_KEY, SECRET_KEY, runpod.pod.key]
    job_env = user.wait_for("env")
    assert f"HF_TOKEN={token}" in job_env
    assert [key for key in keys if key in job_env] == []
    assert ACCOUNT_KEY not in json.dumps(runpod.creates())
    assert "\n***\n" in spawned.stdout
    stored = [
        gzip.decompress(v) if k.endswith(".gz") else v for k, v in s3.contents(volume).items()
    ]
    everything = repr(stored) + spawned.stdout + spawned.stderr + runpod.pod.output()
    assert [secret for secret in (*keys, token) if secret in everything] == []


def test_a_run_that_starts_late_gets_the_code_and_inputs_it_was_spawned_with(user, runpod):
    user.write("launcher.toml", 'inputs = {binaries = ["bin/tool"], data = ["test_data"]}')
    runpod.will_start = lambda request: False
    runs = []
    for version in "12":
        user.write("code.txt", f"code {version}\n")
        user.write("test_data/rows.csv", f"data {version}\n")
        user.write("bin/tool", f"#!/bin/sh\necho tool {version}\n")
        runs.append(user.spawn("(cat code.txt test_data/*; tool) > {output}/seen", "--detach"))
    for pod in runpod.pods.values():
        pod.start()
    until(lambda: not runpod.billing())

    assert [user.outputs(run["run_id"])["seen"] for run in runs] == [
        b"code 1\ndata 1\ntool 1\n",
        b"code 2\ndata 2\ntool 2\n",
    ]
