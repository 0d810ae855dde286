"""Search for a support vector machine's hyperparameters, in a study that survives its pod.

The data is the UCI "Optical Recognition of Handwritten Digits" set (E. Alpaydin and C. Kaynak,
1998), as shipped with scikit-learn.
"""

import argparse
import json
import os
from pathlib import Path

import optuna
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

parser = argparse.ArgumentParser()
parser.add_argument("--trials", type=int, default=40)
args = parser.parse_args()

images, digits = load_digits(return_X_y=True)


def objective(trial):
    model = SVC(
        C=trial.suggest_float("C", 0.1, 100, log=True),
        gamma=trial.suggest_float("gamma", 1e-3, 1, log=True),
    )
    return cross_val_score(model, images / 16, digits, cv=3).mean()


def finished(study):
    """A trial that was cut off stays in the study, with no value."""
    return [trial for trial in study.trials if trial.value is not None]


def report(study, trial):
    best = ", ".join(f"{name}={value:.3g}" for name, value in study.best_params.items())
    line = {
        "trial": len(finished(study)),
        "n_trials": args.trials,
        "accuracy": trial.value,
        "best_accuracy": study.best_value,
        "best_trial": f"#{study.best_trial.number}: {best}",
    }
    with open(os.environ.get("MAYFLY_METRICS_FILE", os.devnull), "a") as metrics:
        print(json.dumps(line), file=metrics)


study = optuna.create_study(
    storage="sqlite:///study.db", study_name="svm", direction="maximize", load_if_exists=True
)
if done := len(finished(study)):
    print(f"going on after {done} trials")
study.sampler = optuna.samplers.TPESampler(seed=done)  # the same seed would repeat the first trials
study.optimize(objective, n_trials=args.trials - done, callbacks=[report])

trials = {t.number: {"number": t.number, "accuracy": t.value, **t.params} for t in finished(study)}
result = {"best": trials[study.best_trial.number], "trials": list(trials.values())}
Path("study.json").write_text(json.dumps(result, indent=2))
print(f"best accuracy {study.best_value:.4f} with {study.best_params}")
