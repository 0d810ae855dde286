"""Score the model in each of the given folders on the test set."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np

data, scores = np.load("digits/test.npz"), {}
for folder in map(Path, sys.argv[1:]):
    model = pickle.loads((folder / "model.pkl").read_bytes())
    scores[folder.name] = model.score(data["x"], data["y"])
    print(f"{folder.name}: accuracy {scores[folder.name]:.3f}")
Path("scores.json").write_text(json.dumps(scores))
