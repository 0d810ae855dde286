"""Real trainers, in scripts that know nothing of Mayfly, against the same command run bare."""

import contextlib
import importlib.util
import io
import json
import shutil
import sqlite3
import subprocess
import tomllib
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from agent.core.metrics.stored import read_metrics
from agent.core.records.run import Control, RunRecords
from agent.core.store.opening import open_store
from tests.support.processes import REPOSITORY, until
from tests.support.stored_saves import wait_until_whole
from tests.support.user import User, files_of

pytestmark = pytest.mark.long

ENV = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
PATIENCE_S = 240  # importing a trainer on a busy machine


class Job(NamedTuple):
    name: str
    needs: str
    resume_args: str | None
    steps: int
    lost_at: int
    saves: str  # patterns for what lies on the disk by then
    resumes_at: int
    weights: str  # the final ones


TRAINER = Job(
    "trainer",
    needs="torch accelerate transformers",
    resume_args="--resume_from_checkpoint {last_save}",
    steps=1050,
    lost_at=1020,
    saves="trainer_output/checkpoint-*/*",
    resumes_at=1000,
    weights="trainer_output/model.safetensors",
)
LIGHTNING = Job(
    "lightning",
    needs="torch lightning",
    resume_args="--ckpt_path {last_save}",
    steps=8,
    lost_at=5,
    saves="lightning_logs/*/checkpoints/*",
    resumes_at=5,
    weights="lightning_logs/*/checkpoints/epoch=7-step=32.ckpt",
)
ACCELERATE = Job(
    "accelerate",
    needs="torch accelerate",
    resume_args="--resume_from_checkpoint {last_save}",
    steps=8,
    lost_at=5,
    saves="checkpoints/*/*",
    resumes_at=5,
    weights="final/model.safetensors",
)
OPTUNA = Job(
    "optuna",
    needs="optuna",
    resume_args=None,
    steps=10,
    lost_at=6,
    saves="*.db *.npy",
    resumes_at=6,
    weights="best_weights.npy",
)
TORCH_SAVE = Job(
    "torch_save",
    needs="torch",
    resume_args="--init_from=resume",
    steps=50,
    lost_at=35,
    saves="out/*",
    resumes_at=30,
    weights="out/ckpt.pt",
)


def using(*jobs):
    """One worker takes all the tests of a trainer, so that they share its bare run."""

    def marks(job):
        missing = [name for name in job.needs.split() if not importlib.util.find_spec(name)]
        skip = pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")
        return skip, pytest.mark.xdist_group(job.name)

    return pytest.mark.parametrize(
        "job", [pytest.param(j, id=j.name, marks=marks(j)) for j in jobs]
    )


each_trainer = using(TRAINER, LIGHTNING, ACCELERATE, OPTUNA, TORCH_SAVE)


def copy_project(user, job):
    scripts = REPOSITORY / "tests/jobs/trainers"
    shutil.copy(scripts / f"with_{job.name}.py", user.project / "train.py")
    for name in ("probe.py", "configurator.py"):
        shutil.copy(scripts / name, user.project)


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    """The files that a job's command leaves when it is typed in a shell."""

    @cache
    def files_left(job, again=False):
        user = User(tmp_path_factory.mktemp("bare"))
        copy_project(user, job)
        before = files_of(user.project)
        subprocess.run(["python", "train.py"], cwd=user.project, env=user.env | ENV, check=True)
        shutil.rmtree(user.project / "__pycache__", ignore_errors=True)
        return {path: data for path, data in files_of(user.project).items() if path not in before}

    return files_left


class Training:
    """A job's project as `launcher init` leaves it, and its runs on the RunPod stand-in."""

    def __init__(self, user, runpod, store, job):
        self.user, self.runpod, self.store = user, runpod, store
        copy_project(user, job)
        runpod.pod_env |= ENV
        user.run("init")
        self.config = tomllib.loads((user.project / "launcher.toml").read_text())

    def hold_at(self, step, *launch):
        """Launches a run, and gives its folder on the pod once it waits before that step."""
        self._launch(launch, hold=f"hold-{step}")
        held = self.user.scratch / f"held-{step}"
        until(
            lambda: (held.exists() and held.read_text()) or not self.pod.is_billing,
            PATIENCE_S,
            f"step {step}",
        )
        assert self.pod.is_billing, self.user.ask("logs", self.run_id)
        return Path(held.read_text())

    def lose_host_after(self, saved_files):
        wait_until_whole(self.records, list(saved_files))
        self.pod.end("TERMINATED", "the host")

    def wait(self):
        until(lambda: not self.pod.is_billing, PATIENCE_S)
        return self.user.status(self.run_id)

    def finish(self, *launch):
        self._launch(launch)
        return self.fetch_at_success()

    def fetch_at_success(self):
        run = self.wait()
        assert run["status"] == "succeeded", self.user.ask("logs", self.run_id)
        assert (run["outputs_complete"], run["warnings"]) == (True, [])
        return self.fetch()

    def fetch(self, *flags):
        return self.user.outputs(self.run_id, *flags)

    def steps(self):
        """Those that the latest run began."""
        return list(map(int, (self.user.scratch / "steps").read_text().split()))

    def _launch(self, launch, hold=None):
        for file in self.user.scratch.iterdir():
            file.unlink()
        if hold:
            (self.user.scratch / hold).touch()
        (run,) = self.user.json(*launch)
        self.run_id, self.pod = run["run_id"], self.runpod.pods[run["pod_id"]]
        self.records = RunRecords(self.store, self.run_id)


@pytest.fixture
def training(user, runpod, s3, volume, job):
    return Training(user, runpod, open_store(s3.address(volume)), job)


def trials_in(database):
    with contextlib.closing(sqlite3.connect(":memory:")) as study:
        study.deserialize(database)
        assert study.execute("pragma integrity_check").fetchall() == [("ok",)]
        return study.execute(
            "select number, state, value, group_concat(param_value) from trials "
            "left join trial_values using (trial_id) left join trial_params using (trial_id) "
            "group by number order by number"
        ).fetchall()


def numbers_in(path, data):
    """What a file says about the training, without the times and paths in it."""
    if path.endswith(".db"):
        return trials_in(data)
    if not path.endswith((".pt", ".ckpt")):
        return data
    import torch

    def tensors(value):
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            return {key: found for key, item in items if (found := tensors(item))}
        return [value.tolist()] if torch.is_tensor(value) else None

    found = tensors(torch.load(io.BytesIO(data)))
    assert found
    return found


def weights_in(files, job):
    (path,) = (path for path in files if fnmatch(path, job.weights))
    return numbers_in(path, files[path])


@each_trainer
def test_fetch_gives_what_a_bare_run_leaves(training, bare, job):
    config = training.config
    assert (config["command"], config.get("resume_args")) == ("python train.py", job.resume_args)

    fetched, left = training.finish("spawn"), bare(job)

    assert training.steps() == list(range(job.steps))
    assert fetched.keys() == left.keys()
    assert weights_in(fetched, job) == weights_in(left, job)
    for path in (path for path in left if fetched[path] != left[path]):
        assert left[path] != bare(job, again=True)[path], f"only under Mayfly does {path} differ"
        assert numbers_in(path, fetched[path]) == numbers_in(path, left[path]), path
    curves = {
        name: [[x, value] for _, x, value in series.points]
        for name, series in read_metrics(training.records).job.items()
    }
    if job is TRAINER:
        history = json.loads(left["trainer_output/checkpoint-1050/trainer_state.json"])
        assert curves["loss"] == [[row["step"], row["loss"]] for row in history["log_history"]]
    elif job is LIGHTNING:
        assert curves == {"held_out_loss": [[4 * epoch + 3, epoch] for epoch in range(8)]}


@each_trainer
def test_after_a_lost_host_resume_reaches_the_weights_of_a_bare_run(training, bare, job):
    folder = training.hold_at(job.lost_at, "spawn")
    training.lose_host_after(file for each in job.saves.split() for file in folder.glob(each))

    fetched, left = training.finish("resume", training.run_id), bare(job)

    assert training.steps() == list(range(job.resumes_at, job.steps))
    assert weights_in(fetched, job) == weights_in(left, job)
    if job is LIGHTNING:  # it goes on in a new folder
        assert "lightning_logs/version_0/checkpoints/epoch=4-step=20.ckpt" in fetched
        assert "lightning_logs/version_1/checkpoints/epoch=7-step=32.ckpt" in fetched
    else:
        assert fetched.keys() == left.keys()
    if job is OPTUNA:
        assert trials_in(fetched["study.db"]) == trials_in(left["study.db"])


@using(TORCH_SAVE)
def test_outbid_twice_and_a_lost_host_later_it_has_the_weights_of_a_bare_run(
    user, runpod, vast, heard, s3, volume, bare, job
):
    copy_project(user, job)
    vast.pod_env |= ENV
    user.run("init")
    holds = (15, 25, 35)
    for step in holds:
        (user.scratch / f"hold-{step}").touch()
    flags = "--gpu 4090 3090 --interruptible --retries 3 --keeper --group g"
    user.run("spawn", *flags.split())

    for step in holds:
        folder = Path(user.wait_for(f"held-{step}"))
        pod = vast.billing()[0]
        records = RunRecords(open_store(s3.address(volume)), pod.request["env"]["MAYFLY_RUN_ID"])
        wait_until_whole(records, list(folder.glob(job.saves)))
        pod.outbid() if step != holds[-1] else pod.end("TERMINATED", "the host")
        (user.scratch / f"hold-{step}").unlink()
    until(lambda: not (vast.existing() or runpod.existing()), PATIENCE_S)

    run = user.status("g")
    assert (run["status"], len(run["earlier_runs"]), run["attempts"]) == ("succeeded", 3, 1)
    assert weights_in(user.outputs(run["run_id"]), job) == weights_in(bare(job), job)
    steps = [*range(16), *range(10, 26), *range(20, 36), *range(30, 50)]
    assert list(map(int, (user.scratch / "steps").read_text().split())) == steps
    assert len({pod.offer["machine_id"] for pod in vast.pods.values()}) == 4
    assert run["total_cost"] == pytest.approx(sum(r["cost"] for r in user.json("status")), abs=1e-5)
    assert [body["reason"] for body in heard] == ["outbid", "outbid", "pod_gone", None, None]
    assert runpod.pod.ended_by == "delete by pod"


@using(OPTUNA)
def test_a_study_in_checkpoints_has_its_six_trials_after_down(user, training, bare, job):
    folder = training.hold_at(6, "spawn", "--", "python train.py --folder {checkpoints}")
    beside = folder.parent / "checkpoints" / job.weights
    wait_until_whole(training.records, [beside])
    best = beside.read_bytes()
    user.run("down", training.run_id)
    assert training.wait()["status"] == "cancelled"
    saved, trials = training.fetch("--checkpoints"), trials_in(bare(job)["study.db"])
    assert (trials_in(saved["study.db"]), saved[job.weights]) == (trials[:6], best)

    training.finish("resume", training.run_id)

    assert training.steps() == [6, 7, 8, 9]
    assert trials_in(training.fetch("--checkpoints")["study.db"]) == trials


@using(ACCELERATE)
@pytest.mark.parametrize(
    ("flag", "setting", "new"),
    [
        # Accelerate never writes over a save, so one of us must free its first names.
        pytest.param("", "keep_checkpoints = 3", "[01]", id="keep_checkpoints"),
        # It removes the lowest number, though that is the newest save.
        pytest.param("--total_limit 3", "", "1", id="total_limit"),
    ],
)
def test_saves_whose_numbers_start_again_are_stored_and_resumed_from(
    user, training, bare, job, flag, setting, new
):
    file = user.project / "launcher.toml"
    file.write_text(file.read_text().replace("[limits]", f"[limits]\n{setting}"))
    folder = training.hold_at(5, "spawn", "--", f"python train.py --number_from_zero {flag}")
    training.lose_host_after(folder.glob("checkpoints/checkpoint_[234]/*"))

    folder = training.hold_at(7, "resume", training.run_id)
    assert training.steps() == [5, 6, 7]
    new_saves = {
        f"checkpoints/{path}": data
        for path, data in files_of(folder / "checkpoints").items()
        if fnmatch(path, f"checkpoint_{new}/*")
    }
    training.lose_host_after(folder / path for path in new_saves)
    assert new_saves.items() <= training.fetch().items()

    fetched = training.finish("resume", training.run_id)
    assert training.steps() == [7]
    assert weights_in(fetched, job) == weights_in(bare(job), job)


@using(LIGHTNING)
def test_the_five_best_are_all_kept_though_the_best_is_the_oldest(user, training, job):
    folder = training.hold_at(7, "spawn", "--", "python train.py --save_top_k 5")
    wait_until_whole(training.records, list(folder.glob(job.saves)))
    (user.scratch / "hold-7").unlink()
    fetched = training.fetch_at_success()
    assert sorted(Path(path).name for path in fetched if path.endswith(".ckpt")) == [
        f"epoch={epoch}-step={4 * epoch + 4}.ckpt" for epoch in range(5)
    ]


@using(TRAINER)
def test_a_trainer_that_saves_to_output_goes_on_after_its_time_is_up(training, bare, job):
    training.hold_at(job.lost_at, "spawn", "--", "python train.py --output_dir {output}")
    # A limit given at the launch would race with the job's start.
    training.records.write(Control(max_runtime_s=1))
    assert training.wait()["reason"] == "max_runtime"

    fetched = training.finish("resume", training.run_id)

    assert training.steps() == list(range(job.resumes_at, job.steps))
    fetched = {f"trainer_output/{path}": data for path, data in fetched.items()}
    assert fetched.keys() == bare(job).keys()
    assert weights_in(fetched, job) == weights_in(bare(job), job)
