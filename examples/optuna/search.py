"""Search for a support vector machine's hyperparameters, in a study that survives its pod.

The data is the UCI "Optical Recognition of Handwritten Digits" set (E. Alpaydin and C. Kaynak,
1998), as shipped with scikit-learn.
"""

import argparse
import json
import os
import pickle
from pathlib import Path

import optuna
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

parser = argparse.ArgumentParser()
parser.add_argument("--trials", type=int, default=40)
parser.add_argument("--checkpoints", type=Path, required=True)
parser.add_argument("--out", type=Path, required=True)
args = parser.parse_args()

images, digits = load_digits(return_X_y=True)
saved = args.checkpoints / "study.pkl"


def objective(trial):
    model = SVC(
        C=trial.suggest_float("C", 0.1, 100, log=True),
        gamma=trial.suggest_float("gamma", 1e-3, 1, log=True),
    )
    return cross_val_score(model, images / 16, digits, cv=3).mean()


def save_and_report(study, trial):
    # A file that is closed and renamed into place is committed at once. Optuna's SQLite file
    # stays open, and its journal counts as a log. The pickle also keeps the sampler's state.
    draft = saved.with_suffix(".tmp")
    draft.write_bytes(pickle.dumps(study))
    draft.replace(saved)

    best = ", ".join(f"{name}={value:.3g}" for name, value in study.best_params.items())
    line = {
        "trial": len(study.trials),
        "n_trials": args.trials,
        "accuracy": trial.value,
        "best_accuracy": study.best_value,
        "best_trial": f"#{study.best_trial.number}: {best}",
    }
    with open(os.environ.get("MAYFLY_METRICS_FILE", os.devnull), "a") as metrics:
        print(json.dumps(line), file=metrics)


if saved.exists():
    study = pickle.loads(saved.read_bytes())
    print(f"going on after {len(study.trials)} trials")
else:
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(objective, n_trials=args.trials - len(study.trials), callbacks=[save_and_report])

trials = [{"number": t.number, "accuracy": t.value, **t.params} for t in study.trials]
result = {"best": trials[study.best_trial.number], "trials": trials}
(args.out / "study.json").write_text(json.dumps(result, indent=2))
print(f"best accuracy {study.best_value:.4f} with {study.best_params}")
