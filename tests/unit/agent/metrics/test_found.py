"""The curves of a job that has never heard of the metrics file."""

import csv
import json
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent.core.condensing import Condenser
from agent.core.metrics.series import MAX_POINTS
from agent.metrics.found import output_tap
from agent.metrics.found.files import EventFile, Table, TrainerState
from agent.metrics.found.printed import Printed
from tests.support.processes import REPOSITORY
from tests.support.watched_job import WatchedJob

RECORDED = REPOSITORY / "tests/recorded"
TRAINERS = sorted(path.parent.name for path in RECORDED.glob("*/expected.json"))


@pytest.fixture
def job(tmp_path, scheduler):
    return WatchedJob(tmp_path, scheduler)


def expected(trainer, part):
    return json.loads((RECORDED / trainer / "expected.json").read_text())[part]


def files_of(trainer):
    found = sorted(path for path in (RECORDED / trainer).glob("*/**/*") if path.is_file())
    return {str(path.relative_to(RECORDED / trainer)): path.read_bytes() for path in found}


def replay(job, trainer, prints=True, logs=True, piece=lambda: 10**9):
    """The output and then each file, in pieces, with a look by the agent after each."""
    streams = {None: (RECORDED / trainer / "output.txt").read_bytes()} if prints else {}
    for path, data in (streams | (files_of(trainer) if logs else {})).items():
        at = 0
        while at < len(data):
            part = data[at : at + piece()]
            job.write(path, part) if path else job.output(part)
            at += len(part)
            job.wait()
    return job.curves()


def history_of_trainer(trainer, name):
    return [[row["step"], row[name]] for row in expected(trainer, "history") if name in row]


def close_to(points, **tolerance):
    return [pytest.approx(point, **tolerance) for point in points]


@pytest.mark.parametrize("trainer", ["trainer", "trainer_with_events"])
def test_trainer_has_one_curve_for_each_metric_with_all_its_digits(job, trainer):
    curves = replay(job.start(), trainer)
    assert curves.keys() == {"loss", "eval_loss", "grad_norm", "learning_rate"}
    for name, points in curves.items():  # the last validation comes after the last checkpoint
        truth = history_of_trainer(trainer, name)
        assert (points[:-1], points) == (truth[:-1], close_to(truth, rel=1e-3))
    assert (job.recorder.summary.score_metric, job.recorder.summary.step) == ("eval_loss", 60)


def test_what_trainer_prints_gets_its_steps_from_the_bar(job):
    curves = replay(job.start(), "trainer", logs=False)
    for name in ("loss", "eval_loss"):
        assert curves[name] == close_to(history_of_trainer("trainer", name), rel=1e-3)


def test_what_was_printed_since_the_last_checkpoint_continues_its_history(job):
    path = "trainer_output/checkpoint-25/trainer_state.json"
    job.start().write(path, files_of("trainer")[path])
    loss, truth = replay(job, "trainer", logs=False)["loss"], history_of_trainer("trainer", "loss")
    assert (loss[:3], loss) == (truth[:3], close_to(truth, rel=1e-3))


def test_events_are_read_as_tensorboard_reads_them(job):
    curves = replay(job.start(), "tensorboard")
    truth = {}
    for file, tags in expected("tensorboard", "events").items():
        folder = file.split("/")[-2]
        truth |= {f"{folder}/{t}" if t == "accuracy" else t: points for t, points in tags.items()}
    del truth["hp_metric"]
    truth["grad_norm"][2][1] = "nan"
    assert curves == truth
    assert curves.keys() > {"accuracy_cats/accuracy", "accuracy_dogs/accuracy", "exact", "lr"}
    summary = job.recorder.summary
    assert (summary.non_finite, summary.diverged, job.recorder.check()) == ([], None, None)


@pytest.mark.parametrize(
    ("prints", "logs", "first", "names"),
    [
        (True, True, 0, ("loss", "val_loss")),
        (True, False, 1, ("loss", "val_loss")),
        (False, True, 0, ("train/epoch_loss", "validation/epoch_loss")),
    ],
)
def test_keras(job, prints, logs, first, names):
    curves, history = replay(job.start(), "keras", prints, logs), expected("keras", "history")
    assert {name for name in curves if "loss" in name} == {*names}
    for name, own in zip(names, ("loss", "val_loss"), strict=True):
        assert curves[name] == close_to(list(map(list, enumerate(history[own], first))), abs=1e-4)
    assert job.recorder.summary.score == pytest.approx(max(history["val_accuracy"]), abs=1e-4)


def test_ultralytics(job):
    (data,) = files_of("ultralytics").values()
    rows = list(csv.DictReader(data.decode().splitlines()))
    assert replay(job.start(), "ultralytics") == {
        name: [[int(row["epoch"]), float(row[name])] for row in rows]
        for name in rows[0].keys() - {"epoch", "time"}
    }
    assert job.recorder.summary.score_metric == "metrics/accuracy_top1"


def test_lightning_whose_table_is_written_again_with_a_new_column(job):
    ((path, data),) = files_of("lightning").items()
    job.start().write(path, b"epoch,step,train_loss_step\r\n0,49,8.82966423034668\r\n")
    assert job.wait().latest == {"train_loss_step": 8.82966423034668}
    job.write(path, b"", "wb")
    rows = list(csv.DictReader(data.decode().splitlines()))
    assert replay(job, "lightning") == {
        name: [[int(row["step"]), float(row[name])] for row in rows if row[name]]
        for name in ("train_loss_step", "train_loss_epoch", "val_loss")
    }


@pytest.mark.parametrize("trainer", TRAINERS)
def test_the_pieces_in_which_it_comes_make_no_difference(tmp_path, scheduler, trainer):
    dice, (one, other) = random.Random(0), (WatchedJob(tmp_path / n, scheduler) for n in "ab")
    whole = replay(one.start(), trainer)
    assert whole
    assert replay(other.start(), trainer, piece=lambda: dice.randint(1, 200)) == whole


@pytest.mark.parametrize(
    ("trainer", "kind"), [("keras", EventFile), ("ultralytics", Table), ("trainer", TrainerState)]
)
def test_a_file_that_is_cut_anywhere_gives_only_true_points(tmp_path, trainer, kind):
    def points(data):
        (tmp_path / "log").write_bytes(data)
        file = kind(str(tmp_path / "log"))
        file.read()
        return {(name, *row) for name, series in file.curves.items() for row in series.points}

    data = next(iter(files_of(trainer).values()))
    whole = points(data)
    assert whole
    assert all(points(data[:size]) <= whole for size in range(len(data)))


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["keras", "ultralytics", "trainer"]), st.integers(0, 300), st.binary())
def test_damage_to_a_file_or_the_output_raises_nothing(tmp_path, trainer, at, junk):
    data = next(iter(files_of(trainer).values()))
    (tmp_path / "log").write_bytes(data[:at] + junk + data[at + len(junk) :])
    assert all(kind(str(tmp_path / "log")).read() for kind in (EventFile, Table, TrainerState))
    Printed([]).read([b"step 1 loss " + junk, junk + b"%|" + junk], junk)


@pytest.mark.parametrize(
    ("lines", "curves"),
    [
        (
            ["step 0: train loss 4.28, val loss 4.29", "iter 10: loss 3.1, time 45.2ms, mfu 3.7%"],
            {"train_loss": [[0, 4.28]], "val_loss": [[0, 4.29]], "loss": [[10, 3.1]]},
        ),
        (["Step 7 | loss:1.5 lr:2e-05 "], {"loss": [[7, 1.5]], "lr": [[7, 2e-5]]}),
        (['{"step": 1200, "loss": 0.5}'], {"loss": [[1200, 0.5]]}),
        (["12:00:01 INFO step=1,200 val_acc=91.5%"], {"val_acc": [[1200, 91.5]]}),
        (["step 3 loss: tensor(0.25, grad_fn=<Mean>)"] * 2, {"loss": [[3, 0.25]]}),
        (
            [f"Epoch [{epoch}/5], Step [100/600], Loss: 0.{epoch}" for epoch in (1, 2)],
            {"loss": [[100, 0.1], [700, 0.2]]},
        ),
        (
            [
                "Train Epoch: 1 [30000/60000 (50%)]\tLoss: 0.5",
                "Test set: Average loss: 0.04, Accuracy: 9800/10000 (98%)",
            ],
            {
                "train_loss": [[1.5, 0.5]],
                "test_loss": [[1.5, 0.04]],
                "test_accuracy": [[1.5, 0.98]],
            },
        ),
        (
            ["Epoch 0/24", "-----", "train Loss: 0.6", "val Loss: 0.2 Acc: 0.9"],
            {"train_loss": [[0, 0.6]], "val_loss": [[0, 0.2]], "val_acc": [[0, 0.9]]},
        ),
        (["Iteration 2, loss = 1.25"], {"loss": [[2, 1.25]]}),
        ([" 10%|#  | 1/10 [00:01<00:09,  1.0it/s]step 1 loss 2."], {"loss": [[1, 2]]}),
        (["\x1b[32mepoch 1\x1b[0m loss \x1b[1m-0.5\x1b[0m\r"], {"loss": [[1, -0.5]]}),
        (
            ["{'loss': 2.5, 'learning_rate': 0.1, 'epoch': 0.5}"],
            {"loss": [[0.5, 2.5]], "learning_rate": [[0.5, 0.1]]},
        ),
        (
            [
                "Saving the model of step 500 to out/500",
                "step 3: error 404",
                "Namespace(epoch=3, val_loss=1)",
                "settings: batch=4, iou=0.7",
                "step 9: loss=nan, skipping batch",
                "    loss = 0",
                "step 4 loss information",
            ],
            {},
        ),
    ],
    ids=range(13),
)
def test_printed_lines(job, lines, curves):
    job.start().print(*lines)
    assert job.curves() == curves


def test_patterns_read_the_rest(job):
    job.start([r"^\[(?P<step>\d+)\] L=(?P<loss>\S+)", r"elo (?P<elo>\S+)"], "elo", "max")
    job.print("[5] L=0.5", "elo 1,500", "[6] L=n/a", "elo 1400")
    assert job.curves() == {"loss": [[5, 0.5]], "elo": [[5, 1500], [6, 1400]]}
    assert job.recorder.summary.score == 1500


def test_a_job_that_writes_the_metrics_file_keeps_just_that(job):
    job.start().print("step 1 loss nan")
    job.metrics_file.write_text('{"step": 1, "mine": 2}\n')
    job.wait()
    job.print("step 2 loss 1")
    assert (job.curves(), job.recorder.check()) == ({"mine": [[1, 2]]}, None)


def test_found_curves_give_way_to_a_metrics_file_that_comes_later(job):
    job.start().print("step 1 loss 3")
    assert job.wait().latest == {"loss": 3}
    job.metrics_file.write_text('{"mine": 2}\n')
    assert job.curves() == {"mine": [[1, 2]]}


@pytest.mark.parametrize(
    ("pair", "stops"),
    [("grad_norm: nan", False), ("loss_scale: nan", False), ("loss nan", True), ("elo: nan", True)],
)
def test_only_a_loss_or_the_groups_metric_counts_as_nan(job, pair, stops):
    job.start(metric="elo").print(f"step 4 acc 0.1 {pair}")
    summary, outcome = job.wait(), job.recorder.check()
    assert len(summary.latest) == 2
    assert [bool(each) for each in (outcome, summary.diverged, summary.non_finite)] == [stops] * 3
    assert not stops or "NaN at step 4" in outcome.detail


def test_a_restart_continues_the_curves_and_forgives_their_nans(job):
    job.start().print("step 1 loss 3", "step 2 loss 2", "step 3 loss nan")
    job.curves()
    job.start().print("step 2 loss 2.5", "step 3 loss 1")
    job.wait()
    assert job.recorder.check() is None
    assert job.curves() == {"loss": [[1, 3], [2, 2.5], [3, 1]]}


def test_files_of_others_are_left_alone(job, scheduler):
    job.write("old/metrics.csv", b"step,loss\n1,1\n")
    job.scope = "shared"
    scheduler.clock.sleep(1)
    job.start().write("new/metrics.csv", b"step,acc\n1,1\n")
    job.write("predictions.csv", b"step,score\n1,1\n")
    assert job.curves().keys() == {"acc"}
    job.wait()
    job.start(has_neighbours=True).write("whose/metrics.csv", b"step,f1\n1,1\n")
    assert job.curves().keys() == {"acc"}


def test_a_percentage_is_not_joined_to_a_fraction(job):
    job.start().print("step 1 val acc 50", "step 2 val acc 60")
    job.write("metrics.csv", b"step,Accuracy/val,s3cret-tag\n1,0.5,1\n")
    assert job.curves() == {"val_acc": [[1, 0.5]], "***": [[1, 1]]}


def test_of_a_flood_the_end_and_the_rare_lines_are_read(job, monkeypatch):
    monkeypatch.setattr(output_tap, "BURST_BYTES", 200_000)
    job.start()
    for first in range(0, 80_000, 8000):
        job.print(f"step {first} val loss 1", *(f"step {first + n} loss 2" for n in range(8000)))
        job.wait()
    curves = job.curves()
    assert (len(curves["val_loss"]), curves["loss"][-1]) == (10, [79_999, 2])
    assert len(curves["loss"]) <= MAX_POINTS < job.metrics.job["loss"].count < 40_000


@pytest.mark.parametrize(("trainer", "mark"), [("trainer", "/60 "), ("lightning", "Epoch ")])
def test_progress_follows_the_training_bar(job, trainer, mark):
    output, condenser, shown = (RECORDED / trainer / "output.txt").read_bytes(), Condenser(), []
    job.start()
    for drawing in output.split(b"\r"):
        job.output(b"\r" + drawing)
        condenser.feed(b"\r" + drawing)
        job.wait()
        if b"%|" in drawing and drawing.rstrip().endswith(b"\x1b[A"):
            shown.append(job.recorder.progress(condenser.latest(bytes)))
    assert len(shown) > 5
    assert [progress for progress in shown if mark not in progress] == []
