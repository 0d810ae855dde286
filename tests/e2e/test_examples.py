import importlib.util
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support.processes import REPOSITORY


def copy_example(user, name):
    ignore = shutil.ignore_patterns(".mayfly", "target", "test_data")
    shutil.copytree(REPOSITORY / "examples" / name, user.project, dirs_exist_ok=True, ignore=ignore)


@pytest.mark.long
def test_the_quick_start_prints_three_scores(user):
    user.in_process = False
    copy_example(user, "quickstart")
    shown = user.run("spawn", "--models", "A", "B", "C", "--follow").stdout
    scores = {
        model: float(s) for model, s in re.findall(r"(?m)^(\w) \| \w+: accuracy (\S+)", shown)
    }
    assert scores.keys() == {"A", "B", "C"}
    assert min(scores.values()) > 0.95
    assert user.outputs("C").keys() == {"metrics.json", "model.pkl"}


@pytest.mark.long
def test_the_search_goes_on_from_its_study(user):
    copy_example(user, "optuna")
    (user.scratch / "trials").write_text("2")
    search = "python3 search.py --trials $(cat $SCRATCH/trials)"
    user.run("spawn", "--wait", "--", f"{search} && grep 4 $SCRATCH/trials", code=1)
    before = json.loads(user.outputs("svm")["study.json"])["trials"]

    (user.scratch / "trials").write_text("4")
    (run,) = user.json("resume", "svm", "--wait")

    assert "going on after 2 trials" in user.ask("logs", run["run_id"])
    after = json.loads(user.outputs(run["run_id"])["study.json"])["trials"]
    assert after[:2] == before
    assert len({trial["C"] for trial in after}) == 4


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.long
def test_the_pytorch_job_learns(user):
    copy_example(user, "pytorch-gpu")
    user.run("spawn", "--provider", "local", "--models", "mlp", "--wait")
    assert json.loads(user.outputs("mlp")["metrics.json"])["accuracy"] > 0.95


@pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is not installed")
@pytest.mark.long
def test_the_compiled_binary_reads_its_data_from_the_volume(user, runpod, s3, volume):
    copy_example(user, "compiled")
    env = os.environ | {"PATH": user.env["PATH"]}
    subprocess.run([user.project / "prepare.sh"], check=True, env=env)
    user.run("spawn", "--models", "k3", "--wait")
    assert json.loads(user.outputs("k3")["metrics.json"])["accuracy"] > 0.95
    assert list(s3.contents(volume, "binaries/")) == ["binaries/train_knn"]
    assert list(s3.contents(volume, "test_data/")) == ["test_data/digits.csv"]
