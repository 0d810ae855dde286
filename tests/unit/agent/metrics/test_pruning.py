"""Runs that prune themselves from the store decide as Optuna's own pruner does."""

import math
import random

import optuna
import pytest

from agent.core.errors import StoreError
from agent.core.metrics.series import Series
from agent.core.records.run import Pruning
from agent.metrics.pruning import Pruner
from tests.support.memory_store import MemoryStore
from tests.support.watched_job import WatchedJob


def curves_of(dice):
    """With ties, NaNs, and steps that jump over a rung."""
    stride, digits = dice.choice([1, 1, 2, 7]), dice.choice([1, 6])
    for _ in range(dice.randint(5, 30)):
        level = dice.random()
        yield [
            (step, math.nan if dice.random() < 0.02 else round(level + dice.gauss(0, 0.2), digits))
            for step in range(stride, 60, stride)
        ]


@pytest.mark.parametrize("seed", range(25))
def test_the_same_decisions_as_optuna(seed):
    dice, store = random.Random(seed), MemoryStore()
    first, eta, goal = dice.randint(1, 4), dice.randint(2, 4), dice.choice(["min", "max"])
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    halving = optuna.pruners.SuccessiveHalvingPruner(min_resource=first, reduction_factor=eta)
    study = optuna.create_study(direction=f"{goal}imize", pruner=halving)
    waiting, running, decisions = list(curves_of(dice)), [], []
    while waiting or running:
        if waiting and len(running) < 3:
            ours = Pruner(store, Pruning("rungs", f"run-{len(waiting)}", first, eta))
            running.append((waiting.pop(), study.ask(), ours, Series("step")))
        points, trial, ours, series = running[index := dice.randrange(len(running))]
        step, value = points.pop(0)
        trial.report(value, step)
        series.add(step, value)
        ours.see("loss", goal, series, None)
        ours.decide()
        decisions.append(trial.should_prune())
        assert bool(ours.verdict) == decisions[-1]
        if ours.verdict or not points:
            state = optuna.trial.TrialState.PRUNED if ours.verdict else None
            study.tell(trial, None if ours.verdict else 0, state)
            del running[index]
    assert {*decisions} == {True, False}


@pytest.fixture
def start(tmp_path, scheduler):
    def started(name, lineage=None):
        pruner = Pruner(started.store, Pruning("rungs", lineage or name, 2, 3))
        return WatchedJob(tmp_path / name, scheduler, started.store, name).start(pruner=pruner)

    started.store = MemoryStore()
    return started


def verdict_after(job, *lines):
    job.print(*lines)
    job.wait(2)
    outcome = job.recorder.check()
    return outcome and (outcome.status, outcome.reason, outcome.detail)


def test_a_loser_is_stopped_at_its_rung(start):
    assert not verdict_after(start("a"), "epoch 2 val loss 1")
    loser = start("b")
    assert not verdict_after(loser, "epoch 1 val loss 9")
    assert verdict_after(loser, "epoch 2 val loss 2") == (
        "cancelled",
        "pruned",
        "val_loss was 2 at epoch 2, where the best of 2 runs had 1.",
    )


def test_no_run_is_stopped_at_its_last_step(start):
    assert not verdict_after(start("a"), "epoch 2/2 val loss 1")
    assert not verdict_after(start("b"), "epoch 2/2 val loss 2")


def test_a_resumed_run_is_not_judged_again_at_a_rung_that_it_has_passed(start):
    assert not verdict_after(start("a"), "epoch 2 val loss 2")
    assert not verdict_after(start("b"), "epoch 2 val loss 1")
    assert not verdict_after(start("a-again", "a"), "epoch 2 val loss 2.1")


def test_a_run_that_cannot_read_the_store_goes_on_and_counts_later(start, monkeypatch):
    def down(_):
        raise StoreError("The store is down.")

    assert not verdict_after(start("a"), "epoch 2 val loss 1")
    with monkeypatch.context() as patch:
        patch.setattr(start.store, "children", down)
        cut_off = start("b")
        assert not verdict_after(cut_off, "epoch 2 val loss 2")
    cut_off.wait(60)
    assert not cut_off.recorder.check()
    assert "of 3 runs" in verdict_after(start("c"), "epoch 2 val loss 3")[2]


def test_trainer_is_not_stopped_at_the_last_step_of_its_bar(start):
    bar = "\r100%|##| 2/2 [00:01<00:00, 2it/s]"
    for name, loss in (("a", 1), ("b", 2)):
        line = f"{{'eval_loss': {loss}, 'eval_runtime': 0.1, 'epoch': 1.0}}"
        assert not verdict_after(job := start(name), bar, line, bar)
    assert job.recorder.summary.score == 2


def test_a_metric_that_is_late_is_warned_of_until_it_comes(tmp_path, scheduler):
    job = WatchedJob(tmp_path, scheduler).start(metric="val_acc")
    job.print("epoch 1 loss 2")
    job.wait(500)
    assert not job.warnings
    job.wait(110)
    assert "val_acc was not printed or logged" in job.warnings["metric_missing"]
    job.print("epoch 1 val accuracy 0.5")
    job.wait()
    assert not job.warnings["metric_missing"]


def test_pruning_with_nothing_to_judge_by_is_warned_of(start):
    job = start("a")
    job.curves()
    assert "is not pruned. No metric was found" in job.warnings["metric_missing"]


def test_a_run_that_got_to_its_final_test_is_not_stopped_by_it(start):
    for name, loss in (("a", 1), ("b", 2)):
        assert not verdict_after(job := start(name), "epoch 2 train loss 1")
        assert not verdict_after(job, f"epoch 9 test loss {loss}")
