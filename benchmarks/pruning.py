"""What pruning saves, and what it costs in quality: python -m benchmarks.pruning"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.account import account
from tests.support.processes import until
from tests.support.s3_server import s3_server

# Each epoch is padded, so that three pods on few cores do not slow each other down.
TRAIN = """
    import sys, time
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    lr, width, alpha, epoch_s, seed = map(float, sys.argv[1:])
    x, y = load_digits(return_X_y=True)
    x, held_x, y, held_y = train_test_split(x / 16, y, test_size=0.3, random_state=int(seed))
    model = MLPClassifier([int(width)], alpha=alpha, learning_rate_init=lr, random_state=int(seed))
    for epoch in range(1, 82):
        ends_at = time.monotonic() + epoch_s
        model.partial_fit(x, y, classes=range(10))
        time.sleep(max(0, ends_at - time.monotonic()))
        print(f"epoch {epoch}/81 loss {model.loss_:.5f} val_acc {model.score(held_x, held_y):.5f}")
"""
SEARCH = "--search lr=log:1e-4..1e-1 width=log:8..256 alpha=log:1e-6..1.0 --samples 27 --pods 3"


def sweep(server, epoch_s, seed, *flags):
    """The seconds that the stand-in has billed, and the best score of a run that succeeded."""
    with account(server) as (user, runpod):
        user.write("train.py", TRAIN)
        command = f"python train.py {{lr}} {{width}} {{alpha}} {epoch_s} {seed}"
        judging = "--metric", "val_acc", "--group", "g", "--seed", seed
        user.run("spawn", *SEARCH.split(), *judging, *flags, "--", command)
        until(lambda: not any(pod.is_billing for pod in runpod.pods.values()), 3600)
        runs = user.json("wait", "g")
        best = max(run["score"] for run in runs if run["status"] == "succeeded")
        return sum(pod.billed_s for pod in runpod.pods.values()), best


def compare(server, args, seed):
    time.sleep(seed % args.at_once * args.stagger_s)  # a pruned sweep starts many runs in a hurry
    pruned = sweep(server, args.epoch_s, seed, "--prune-after", args.prune_after)
    full = sweep(server, args.epoch_s, seed)
    return (
        f"| {seed} | {full[0]:.0f} s | {pruned[0]:.0f} s | {pruned[0] / full[0]:.2f} "
        f"| {full[1]:.4f} | {pruned[1]:.4f} | {1 - pruned[1] / full[1]:.2%} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epoch-s", type=float, default=0.6)
    parser.add_argument("--prune-after", type=int, default=3)
    parser.add_argument("--at-once", type=int, default=5)
    parser.add_argument("--stagger-s", type=float, default=70)
    args = parser.parse_args()
    print("| Seed | Billed, in full | Pruned | Ratio | Best, in full | Pruned | Behind by |")
    with (
        tempfile.TemporaryDirectory() as name,
        s3_server(Path(name)) as server,
        ThreadPoolExecutor(args.at_once) as pool,
    ):
        for row in pool.map(partial(compare, server, args), range(args.seeds)):
            print(row, flush=True)


if __name__ == "__main__":
    main()
