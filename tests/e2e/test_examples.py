import importlib.util
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support.processes import REPOSITORY, until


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
def test_the_search_goes_on_from_its_study_after_a_kill(user):
    copy_example(user, "optuna")
    config = user.project / "launcher.toml"
    config.write_text(config.read_text().replace("setup =", "# setup ="))  # it only imports
    # The first attempt stands still in its third trial, until it is killed.
    hang = (
        'if trial.number == 2 and "MAYFLY_RESUMED" not in os.environ: __import__("time").sleep(600)'
    )
    script = user.project / "search.py"
    script.write_text(script.read_text().replace("    model = ", f"    {hang}\n    model = "))
    user.run("spawn", "--", "python3 search.py --trials 4")
    until(lambda: "checkpoint_saved" in user.ask("logs", "svm").partition("Trial 1 finished")[2])
    user.close()
    assert user.status("svm")["status"] == "lost"
    before = re.findall(r"parameters: {'C': ([^,]+),", user.ask("logs", "svm"))

    shown = user.run("resume", "svm", "--follow").stdout

    assert "going on after 2 trials" in shown
    study = json.loads(user.outputs("svm")["study.json"])
    tried = [trial["C"] for trial in study["trials"]]
    assert tried[:2] == list(map(float, before))
    assert len(set(tried)) == len(tried) == 4
    assert study["best"]["accuracy"] > 0.95
    best_trial = user.status("svm")["metrics"]["latest"]["best_trial"]
    assert best_trial.startswith(f"#{study['best']['number']}: C=")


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


def scores_of_pipeline_run_bare(user, tmp_path):
    def run(*arguments):
        subprocess.run(["python", *arguments], cwd=folder, env=user.env, check=True)

    shutil.copytree(REPOSITORY / "examples/pipeline", folder := tmp_path / "bare")
    run("prepare.py")
    (folder / "digits").symlink_to(".")
    for name, kind in {"A": "logistic", "B": "forest", "C": "svm"}.items():
        run("train.py", kind)
        (folder / name).mkdir()
        (folder / "model.pkl").rename(folder / name / "model.pkl")
    run("evaluate.py", *"ABC")
    return {"scores.json": (folder / "scores.json").read_bytes()}


@pytest.mark.long
def test_the_pipeline_finishes_with_the_launcher_gone(user, runpod, heard, tmp_path):
    copy_example(user, "pipeline")
    spawned = user.json("spawn", "--gpu", "A40", "--keeper", "--budget", "2", "--group", "g")
    assert [run["phase"] for run in spawned[1:]] == ["queued"] * 4
    shutil.rmtree(user.project / ".mayfly", ignore_errors=True)
    bare = scores_of_pipeline_run_bare(user, tmp_path)

    until(lambda: not runpod.existing(), 400)

    runs = user.json("status", "g")
    assert [(run["run_id"], run["status"]) for run in runs] == [
        (run["run_id"], "succeeded") for run in spawned
    ]
    assert user.outputs("evaluate") == bare
    assert {pod.ended_by for pod in runpod.pods.values()} == {"delete by pod"}
    assert ["cpu" in body for body in runpod.creates()] == [True, True, False, False, False, True]
    assert [(body["project"], body["group"]) for body in heard] == [("pipeline", "g")] * 6
    assert [run["model"] for run in heard[-1]["runs"]] == [run["model"] for run in runs]
