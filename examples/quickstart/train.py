"""Train one classifier on handwritten digits, and save it with its score.

The data is the UCI "Optical Recognition of Handwritten Digits" set (E. Alpaydin and C. Kaynak,
1998), of which scikit-learn ships 1,797 images.
"""

import argparse
import json
import os
import pickle
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

CLASSIFIERS = {
    "logistic": LogisticRegression(max_iter=1000),
    "forest": RandomForestClassifier(n_estimators=200, random_state=0),
    "svm": SVC(C=10),
}

parser = argparse.ArgumentParser()
parser.add_argument("kind", choices=CLASSIFIERS)
parser.add_argument("--out", type=Path, default=".")
args = parser.parse_args()

images, digits = load_digits(return_X_y=True)
train_x, test_x, train_y, test_y = train_test_split(
    images / 16, digits, test_size=0.25, stratify=digits, random_state=0
)
model = CLASSIFIERS[args.kind].fit(train_x, train_y)
accuracy = model.score(test_x, test_y)

(args.out / "model.pkl").write_bytes(pickle.dumps(model))
(args.out / "metrics.json").write_text(json.dumps({"kind": args.kind, "accuracy": accuracy}))
with open(os.environ.get("MAYFLY_METRICS_FILE", os.devnull), "a") as metrics:
    print(json.dumps({"accuracy": accuracy}), file=metrics)
print(f"{args.kind}: accuracy {accuracy:.3f} on {len(test_y)} held-out digits")
