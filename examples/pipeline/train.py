"""Train one classifier on the prepared digits."""

import pickle
import sys
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

CLASSIFIERS = {
    "logistic": LogisticRegression(max_iter=1000),
    "forest": RandomForestClassifier(n_estimators=200, random_state=0),
    "svm": SVC(C=10),
}

data = np.load("digits/train.npz")
Path("model.pkl").write_bytes(pickle.dumps(CLASSIFIERS[sys.argv[1]].fit(data["x"], data["y"])))
