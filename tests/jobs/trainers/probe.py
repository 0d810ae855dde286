"""Lets a test see which steps a job takes, and hold it before one. It writes only to $SCRATCH."""

import os
import time
from pathlib import Path

SCRATCH = Path(os.environ["SCRATCH"])


def before_step(step):
    with (SCRATCH / "steps").open("a") as steps:
        print(step, file=steps)
    hold = SCRATCH / f"hold-{step}"
    if hold.exists():
        (SCRATCH / f"held-{step}").write_text(os.getcwd())
    while hold.exists():
        time.sleep(0.1)
