"""The billed seconds, CPU and memory that are Mayfly's own: python -m benchmarks.overhead"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.account import account, start
from tests.support.processes import until
from tests.support.s3_server import s3_server

FIRST_S = 60
SMALL_JOB = (
    "date +%s.%N > $SCRATCH/began; head -c 1M /dev/urandom > {output}/model; sleep 1;"
    "date +%s.%N > $SCRATCH/ended"
)
LONG_JOB = (
    "date +%s.%N > $SCRATCH/began; for n in $(seq 9999); do echo step $n; sleep 1;"
    """echo '{"step":' $n ', "loss": 0.'$RANDOM'}' >> $MAYFLY_METRICS_FILE;"""
    "if ((n % 30 == 0)); then head -c 1M /dev/urandom > {checkpoints}/last; fi; done"
)
# It has no metrics file. It draws a bar and prints ten lines a second, and logs each to a table.
UNCHANGED_JOB = (
    "date +%s.%N > $SCRATCH/began; echo step,loss > metrics.csv; for n in $(seq 99999); do "
    "x=0.$RANDOM; echo step $n loss $x; echo $n,$x >> metrics.csv; sleep 0.1;"
    """printf '\\r 1%%|#  | %d/99999 [00:01<00:09, 9it/s]\\r' $n;"""
    "if ((n % 300 == 0)); then head -c 1M /dev/urandom > last.bin; fi; done"
)


def edges(user, runpod):
    asked = []
    runpod.faults.add("DELETE", lambda: asked.append(time.time()), times=1)
    pod, started_at = start(user, runpod, SMALL_JOB)
    until(lambda: not pod.is_billing)
    return float(user.wait_for("began")) - started_at, asked[0] - float(user.wait_for("ended"))


def while_training(user, runpod, job, seconds):
    pod, _ = start(user, runpod, job)
    user.wait_for("began")
    agent, shares = pod.agent(), []
    for span_s in (FIRST_S, seconds):
        before = sum(agent.cpu_times()[:2])
        time.sleep(span_s)
        shares.append((sum(agent.cpu_times()[:2]) - before) / span_s)
    peak_kb = Path(f"/proc/{agent.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    pod.end("TERMINATED", "the host")
    return *shares, int(peak_kb) * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=120, help="after the first minute")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        s3_server(Path(name)) as server,
        account(server) as (user, runpod),
    ):
        runpod.will_start = lambda request: False
        before, after = zip(*(edges(user, runpod) for _ in range(args.rounds)), strict=True)
        jobs = {"with a metrics file": LONG_JOB, "with none": UNCHANGED_JOB}
        used = {kind: while_training(user, runpod, jobs[kind], args.seconds) for kind in jobs}
    print(f"entrypoint to command: {statistics.median(before):.2f} s (worst {max(before):.2f})")
    print(f"exit to terminate call: {statistics.median(after):.2f} s (worst {max(after):.2f})")
    for kind, (first, later, peak_bytes) in used.items():
        cpu = f"{first:.2%} of a core in the first minute, then {later:.2%}"
        print(f"training {kind}: {cpu}, {peak_bytes / 1e6:.0f} MB at most")


if __name__ == "__main__":
    main()
