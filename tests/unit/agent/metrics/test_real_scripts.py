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
