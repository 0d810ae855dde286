"""Ten trials of a study whose SQLite file stays open, with the best weights so far beside it."""

import argparse

import numpy
import optuna
import probe

parser = argparse.ArgumentParser()
parser.add_argument("--folder", default=".")
folder = parser.parse_args().folder


def objective(trial):
    weights = numpy.array([trial.suggest_float(name, -1, 1) for name in "ab"])
    loss = float(numpy.square(weights - 0.3).sum())
    if trial.number == 0 or loss < study.best_value:
        numpy.save(f"{folder}/best_weights.npy", weights)
    return loss


study = optuna.create_study(
    storage=f"sqlite:///{folder}/study.db", study_name="study", load_if_exists=True
)
for number in range(len(study.trials), 10):
    probe.before_step(number)
    study.sampler = optuna.samplers.TPESampler(seed=number)  # the study holds no random state
    study.optimize(objective, n_trials=1)
