"""The billed seconds, CPU and memory that are Mayfly's own: python -m benchmarks.overhead"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.processes import until
from tests.support.runpod_stand_in import ACCOUNT_KEY, RunPodStandIn
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY, s3_server
from tests.support.user import User

SMALL_JOB = (
    "date +%s.%N > $SCRATCH/began; head -c 1M /dev/urandom > {output}/model; sleep 1;"
    "date +%s.%N > $SCRATCH/ended"
)
LONG_JOB = (
    "date +%s.%N > $SCRATCH/began; for n in $(seq 9999); do echo step $n; sleep 1;"
    "if ((n % 30 == 0)); then head -c 1M /dev/urandom > {checkpoints}/last; fi; done"
)


def start(user, runpod, job):
    """The pod, and when its entrypoint was started. The launcher is gone by then."""
    for mark in user.scratch.iterdir():
        mark.unlink()
    pod = runpod.pods[user.spawn(job, "--detach")["pod_id"]]
    started_at = time.time()
    pod.start()
    return pod, started_at


def edges(user, runpod):
    asked = []
    runpod.faults.add("DELETE", lambda: asked.append(time.time()), times=1)
    pod, started_at = start(user, runpod, SMALL_JOB)
    until(lambda: not pod.is_billing)
    return float(user.wait_for("began")) - started_at, asked[0] - float(user.wait_for("ended"))


def while_training(user, runpod, seconds):
    pod, _ = start(user, runpod, LONG_JOB)
    user.wait_for("began")
    agent = pod.agent()
    before = sum(agent.cpu_times()[:2])
    time.sleep(seconds)
    peak_kb = Path(f"/proc/{agent.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    return (sum(agent.cpu_times()[:2]) - before) / seconds, int(peak_kb) * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=100)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, s3_server(Path(name)) as server:
        user, runpod, volume = (
            User(Path(name)),
            RunPodStandIn(Path(name, "pods")),
            server.new_bucket(),
        )
        user.write("train.py", "")
        runpod.volumes[volume], runpod.pod_env["SCRATCH"] = "EU-RO-1", str(user.scratch)
        runpod.will_start = lambda request: False
        user.env |= {
            "MAYFLY_RUNPOD_API": runpod.url,
            "RUNPOD_API_KEY": ACCOUNT_KEY,
            "RUNPOD_VOLUME_ID": volume,
            "RUNPOD_S3_ENDPOINT": server.url,
            "RUNPOD_S3_ACCESS_KEY": ACCESS_KEY,
            "RUNPOD_S3_SECRET": SECRET_KEY,
            "MAYFLY_GPU": "A40",
            "MAYFLY_IMAGE": "127.0.0.1:9/job",
        }
        try:
            before, after = zip(*(edges(user, runpod) for _ in range(args.rounds)), strict=True)
            core_share, peak_bytes = while_training(user, runpod, args.seconds)
        finally:
            runpod.close()
    print(f"entrypoint to command: {statistics.median(before):.2f} s (worst {max(before):.2f})")
    print(f"exit to terminate call: {statistics.median(after):.2f} s (worst {max(after):.2f})")
    print(f"while training: {core_share:.2%} of a core, {peak_bytes / 1e6:.0f} MB at most")


if __name__ == "__main__":
    main()
