"""Fifty pods, a thousand stored runs, and twenty short runs: python -m benchmarks.scale"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.account import WAN, account, far_away
from tests.support import stand_in
from tests.support.processes import until
from tests.support.s3_server import s3_server

LATENCY_S, CALLS_A_MINUTE = 0.3, 60
ONE_AT_A_TIME = (
    "from launcher.providers.runpod.provider import RunPodProvider;"
    "RunPodProvider.creates_at_once = 1;"
    "from launcher.cli import main; main()"
)


def like_runpod(runpod):
    runpod.latency_s, runpod.rate_limit = LATENCY_S, CALLS_A_MINUTE


def timed(task):
    began = time.monotonic()
    task()
    return time.monotonic() - began


def creating(server, one_at_a_time):
    """The seconds from the first create to the last, and those of the whole command."""
    with account(server) as (user, runpod):
        like_runpod(runpod)
        created_at = []
        runpod.will_start = lambda request: created_at.append(time.monotonic())
        if one_at_a_time:
            user.launcher = user.scratch / "launcher"
            user.launcher.write_text(f"#!{sys.executable}\n{ONE_AT_A_TIME}")
            user.launcher.chmod(0o755)
        grid = "n=" + ",".join(map(str, range(50)))
        whole_s = timed(lambda: user.run("spawn", "--grid", grid, "--detach", "--", "echo {n}"))
        assert len(runpod.billing()) == 50
        return max(created_at) - min(created_at) + LATENCY_S, whole_s


def fifty_pods(server, args):
    together, singly = (
        [
            statistics.median(times)
            for times in zip(*(creating(server, slow) for _ in range(args.rounds)), strict=True)
        ]
        for slow in (False, True)
    )
    for what, ours, theirs in zip(
        ("the creates", "the whole command"), together, singly, strict=True
    ):
        print(f"50 pods, {what}: {ours:.2f} s, one at a time {theirs:.2f} s, {theirs / ours:.1f}x")


def thousand_runs(server, args):
    with account(server) as (user, runpod):
        volume, metrics = user.env["RUNPOD_VOLUME_ID"], '{"step": 1, "loss": 0.5}'
        run_id = user.spawn(f"echo '{metrics}' > $MAYFLY_METRICS_FILE", "--wait")["run_id"]
        records = server.contents(volume, f"runs/{run_id}/")

        def copy(n):
            for key, data in records.items():
                if key.endswith("launch.json"):
                    data = json.dumps(json.loads(data) | {"group": f"earlier-{n // 10}"})
                key = key.replace(run_id, f"20260101-{n:06d}-a-000000")
                server.client.put_object(Bucket=volume, Key=key, Body=data)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(copy, range(996)))
        user.run("spawn", "--models", "B", "C", "D", "--", "sleep 600")
        like_runpod(runpod)
        with far_away(server.port, args.proxy) as endpoint:
            user.env["RUNPOD_S3_ENDPOINT"] = endpoint
            first_s, *later = (
                timed(lambda: user.run("status")) for _ in range(1 + 2 * args.rounds)
            )
            assert len(user.json("status")) == 1000
    print(
        f"status over 1,000 runs, 3 of them live: {first_s:.1f} s at first, then "
        f"{statistics.median(later):.2f} s (worst {max(later):.2f})"
    )


def short_runs(server, args):
    # Two pods at a time either way, so that neither is billed for waiting on this machine's cores.
    launches = {
        "--pods 2": [("--grid", "n=" + ",".join(map(str, range(20))), "--pods", "2")],
        "twenty pods": [("--grid", f"n={n},{n + 1}") for n in range(0, 20, 2)],
    }
    for name, flags_of_each in launches.items():
        with account(server) as (user, runpod):
            runpod.latency_s = LATENCY_S
            user.write("launcher.toml", f'setup = "sleep {args.setup}"')
            for flags in flags_of_each:
                user.run("spawn", *flags, "--", "sleep 2; echo {n} > {output}/n")
                until(lambda: not runpod.billing(), 300)
            assert [run["status"] for run in user.json("status")] == ["succeeded"] * 20
            billed_s = sum(pod.billed_s for pod in runpod.pods.values())
        print(f"20 runs of 2 s after {args.setup} s of setup, {name}: {billed_s:.0f} s billed")


def main():
    parts = {part.__name__: part for part in (fifty_pods, thousand_runs, short_runs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--setup", type=int, default=10, help="seconds")
    parser.add_argument("--proxy", default=WAN, help="another wan.py")
    args = parser.parse_args()
    stand_in.PAGE_SIZE = 100  # the tests' is tiny, to make every list take several pages
    with tempfile.TemporaryDirectory() as name, s3_server(Path(name)) as server:
        for part in [parts[args.only]] if args.only else parts.values():
            part(server, args)


if __name__ == "__main__":
    main()
