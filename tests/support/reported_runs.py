"""Runs with metrics, as a report is given them."""

import math
import random

from agent.core.metrics.judging import judged
from agent.core.metrics.series import Series
from agent.core.metrics.stored import Metrics
from agent.core.records.metrics_summary import Summary
from agent.core.records.run import Objective
from agent.metrics.collecting import Collector
from launcher.api.report_data import ReportedRun
from launcher.launch.sweeps import name_of
from tests.support.runs import CREATED, a_run, after, phases

PRUNED = {"status": "cancelled", "reason": "pruned"}
OUT_OF_MEMORY = {"status": "failed", "reason": "cuda_oom"}
QUEUED = {"status": "starting", "phase": "queued", "phases": [], "finished_at": None, "cost": None}


def reported_run(name, losses=(), metric="loss", log_tail=(), also=None, objective=None, **fields):
    """`also` has the values of further metrics, by name. Steps count from 0."""
    collector = Collector(Metrics())
    for key, values in ({metric: losses} | (also or {})).items():
        for step, value in enumerate(values):
            collector.add({"step": float(step), key: float(value)})
    gpu = collector.metrics.system["gpu_memory_bytes"] = Series("time")
    for second in (20, 30):
        gpu.add(CREATED.timestamp() + second, second * 1e9)
    summary = judged(Summary(), collector.metrics.job, objective or Objective())
    scored = {key: getattr(summary, key) for key in ("score", "score_metric", "goal", "diverged")}
    usual = {"phases": phases(starting=10, training=20, saving=90), "cost": 0.1, **scored}
    return ReportedRun(a_run(name, **usual | fields), [collector.metrics], list(log_tail))


def swept_run(params, accuracy, steps=301, nan_at=(), model="default", **fields):
    """A run whose `val_acc` climbs to `accuracy`. Its `loss` is NaN at the steps `nan_at`."""
    accuracies = [accuracy * (1 - 0.9 * math.exp(-8 * step / steps)) for step in range(steps)]
    accuracies[-1] = accuracy
    losses = [math.nan if step in nan_at else 1 - value for step, value in enumerate(accuracies)]
    params = {key: str(value) for key, value in params.items()}
    also = {"val_acc": accuracies}
    return reported_run(
        name_of(model, params), losses, also=also, params=params, model=model, **fields
    )


def twelve_runs():
    """Three diverge at step 121, one runs out of memory and one is pruned; all five score best."""
    lost = {"nan_at": range(121, 301), "log_tail": ["step 300 loss nan"]}
    log = ["torch.OutOfMemoryError: CUDA out of memory. " + "Tried to allocate 2.00 GiB. " * 8]
    return [
        swept_run({"lr": 0.0001, "width": 32, "act": "relu"}, 0.71),
        swept_run({"lr": 0.0001, "width": 64, "act": "gelu"}, 0.74),
        swept_run({"lr": 0.0001, "width": 96, "act": "tanh"}, 0.77),
        swept_run({"lr": 0.001, "width": 32, "act": "gelu"}, 0.85, nan_at=[40]),
        swept_run({"lr": 0.001, "width": 64, "act": "tanh"}, 0.88),
        swept_run({"lr": 0.001, "width": 96, "act": "relu"}, 0.96, steps=30, **PRUNED),
        swept_run({"lr": 0.01, "width": 32, "act": "tanh"}, 0.9),
        swept_run({"lr": 0.01, "width": 64, "act": "relu"}, 0.93),
        swept_run(
            {"lr": 0.01, "width": 96, "act": "gelu"}, 0.95, steps=3, log_tail=log, **OUT_OF_MEMORY
        ),
        swept_run({"lr": 0.1, "width": 32, "act": "relu"}, 0.97, **lost),
        swept_run({"lr": 0.1, "width": 64, "act": "gelu"}, 0.98, **lost),
        swept_run({"lr": 0.1, "width": 96, "act": "tanh"}, 0.99, **lost),
    ]


def random_search(size):
    """Two models and four parameters, on a pod each. Some runs diverge and many are pruned."""
    dice, entries = random.Random(0), []
    for _ in range(size):
        exponent, dropout = dice.uniform(-5, -1), dice.uniform(0, 0.5)
        params = {
            "lr": f"{10**exponent:.3g}",
            "width": dice.choice([32, 64, 128, 256, 512]),
            "dropout": f"{dropout:.3g}",
            "act": dice.choice(["relu", "gelu", "tanh"]),
        }
        accuracy = 0.97 - 0.04 * (exponent + 2.7) ** 2 - 0.1 * dropout - 0.03 * dice.random()
        ending = {}
        if exponent > -1.4:
            ending = {"nan_at": range(dice.randrange(20, 250), 301)}
        elif accuracy < 0.82:
            ending = {"steps": 34, "finished_at": after(92), **PRUNED}
        entries.append(swept_run(params, accuracy, model=dice.choice(["mlp", "cnn"]), **ending))
    return entries
