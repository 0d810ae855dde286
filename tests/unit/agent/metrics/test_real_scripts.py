"""What well-known scripts print and log must not make a wrong score."""

import time

import pytest

from agent.core.metrics.judging import metric_and_goal
from agent.core.records.run import Objective
from agent.metrics.found.printed import Printed
from tests.support.watched_job import WatchedJob


@pytest.fixture
def job(tmp_path, scheduler):
    return WatchedJob(tmp_path, scheduler)


HIGHER = """val_dice val_r2 val_psnr val_ssim eval_rouge1 eval_rougeL val_auroc val_top1 val_AP50
    eval_exact_match eval_matthews_correlation eval_pearson eval_sacrebleu val_ndcg valAcc
    val_macroF1 charts/episodic_return rollout/ep_rew_mean val_mAP val_mIoU"""
LOWER = "val_mape val_bpb val_lpips val_brier_score val_dice_loss val_top1_err valLoss"


@pytest.mark.parametrize(("names", "goal"), [(HIGHER, "max"), (LOWER, "min")], ids=["max", "min"])
def test_the_usual_scores_have_their_goal(names, goal):
    for name in names.split():
        assert metric_and_goal([name], Objective()) == (name, goal)


@pytest.mark.parametrize(
    "names",
    [
        "train_loss test_accuracy",
        "test_acc val_loss",
        "val_acc_step val_acc_epoch",
        "val_acc_top5 val_acc_top1",
        "best_val_loss val_loss",
        "trainLoss valLoss",
    ],
)
def test_the_second_name_judges(names):
    assert metric_and_goal(names.split(), Objective())[0] == names.split()[1]


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("Val Acc: 0.8 - Best Acc: 0.9", {"val_acc": 0.8, "best_val_acc": 0.9}),
        ("best val_loss: inf, val loss 0.5", {"best_val_loss": "inf", "val_loss": 0.5}),
        ("new best model, val loss 0.5", {"val_loss": 0.5}),
        ("val acc 0.5, top5 acc: 0.9", {"val_acc": 0.5}),
        ("val loss 0.5, train_loss 0.3", {"val_loss": 0.5, "train_loss": 0.3}),
        ("loss=tensor(0.5, device='cuda:0')", {"loss": 0.5}),
    ],
)
def test_another_number_of_the_line_is_not_taken_for_the_metric(job, line, values):
    job.start().print(f"Epoch 1: {line}")
    assert job.curves() == {name: [[1, value]] for name, value in values.items()}
    assert not job.recorder.summary.diverged


def test_a_line_about_the_best_epoch_does_not_go_back(job):
    job.start().print("epoch 1 val acc 0.7", "epoch 2 val acc 0.6", "Best epoch 1 val acc 0.7")
    assert job.curves()["val_acc"] == [[1, 0.7], [2, 0.6]]


@pytest.mark.parametrize("batch", ["Validation step 1 loss 0.01", "Val: [ 1/196]\tLoss 0.01 (0.5)"])
def test_one_batch_of_validation_is_no_score(job, batch):
    job.start()
    for epoch in (1, 2):
        job.print(f"Epoch {epoch} step 100 loss 3", batch, f"Epoch {epoch} val loss 0.{epoch}")
    assert job.curves() == {"loss": [[100, 3], [200, 3]], "val_loss": [[1, 0.1], [2, 0.2]]}


def test_validation_that_counts_epochs_in_brackets_is_read(job):
    job.start().print("Epoch 1/5 loss 3", "Val [1/5] loss 2")
    assert job.curves()["val_loss"] == [[1, 2]]


@pytest.mark.parametrize(
    "line",
    ["step a" + " " * 990, "step " + "a(" * 490, "1" * 4000 + "%|", "x 1%|a| " + "1/" * 2000],
    ids=range(4),
)
def test_no_line_holds_up_the_agent(line):
    began_s = time.thread_time()
    Printed([]).read([line.encode()] * 10, b"")
    assert time.thread_time() - began_s < 0.3
