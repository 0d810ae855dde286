"""From typing `spawn --on` to the job's first instruction: python -m benchmarks.retry"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.account import account
from tests.support.s3_server import s3_server

GOAL_S = 5.0


def retry_s(user, number):
    """One edit, and one run that fails, as the next would follow only then."""
    user.write("train.py", f"edit = {number}")
    began = time.time()
    job = f"date +%s.%N > $SCRATCH/began-{number}; exit 1"
    run = user.spawn(job, "--on", "A")
    started = float(user.wait_for(f"began-{number}"))
    user.run("wait", run["run_id"], code=1)
    return started - began


def measure(server, args, first_command):
    with account(server) as (user, runpod):
        user.write("launcher.toml", f'setup = "sleep {args.setup_s}; echo x >> $SCRATCH/setups"')
        for number in range(args.files):
            user.write(f"src/{number // 50}/{number}.py", os.urandom(2000).hex())
        first_command(user)
        user.wait_for("setups")
        seconds = [retry_s(user, number) for number in range(args.repeats)]
        assert (len(runpod.pods), user.wait_for("setups")) == (1, "x")
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--files", type=int, default=500, help="of 4 kB each, in the project")
    parser.add_argument("--setup-s", type=float, default=5)
    args = parser.parse_args()
    pods = {
        "held": lambda user: user.spawn("exit 1", "--keep-on-failure", "--wait", code=1),
        "`up`": lambda user: user.run("up", "--model", "A"),
    }
    print(f"| Pod | First | Median | Slowest | Under {GOAL_S:g} s |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name, s3_server(Path(name)) as server:
        for kind, first_command in pods.items():
            seconds = measure(server, args, first_command)
            shown = (seconds[0], statistics.median(seconds), max(seconds))
            within = f"{sum(s < GOAL_S for s in seconds)} of {len(seconds)}"
            print(f"| {kind} | {' | '.join(f'{s:.1f} s' for s in shown)} | {within} |")


if __name__ == "__main__":
    main()
