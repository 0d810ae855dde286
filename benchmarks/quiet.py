"""A running pod's requests, and how soon `logs -f` and `down` are through, beside the release.

python -m benchmarks.quiet
"""

import argparse
import contextlib
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.account import account, far_away
from tests.support.release import Release
from tests.support.s3_proxy import S3Proxy
from tests.support.s3_server import s3_server

WEEK_S = 7 * 24 * 3600
JOB = "while true; do date +at-%s.%N; sleep 7; done"
SETTLE_S, FOLLOW_S = 150, 45


def lags_of_log(user, model):
    """Of the lines that are printed while it follows."""
    lags, began = [], time.time()
    with user.start("logs", "-f", model) as following:
        for line in following.stdout:
            if line.startswith("at-") and (printed := float(line[3:])) > began:
                lags.append(time.time() - printed)
            if time.time() - began > FOLLOW_S:
                following.kill()
    return lags


def measure(server, launcher, python, pods, seconds):
    with (
        contextlib.closing(S3Proxy(server.port)) as counter,
        far_away(counter.url.rpartition(":")[2]) as endpoint,
        account(server) as (user, runpod),
    ):
        user.env["RUNPOD_S3_ENDPOINT"], models = endpoint, [f"M{n}" for n in range(pods)]
        counter.quirks.clear()
        if launcher:
            user.launcher, runpod.pod_env["MAYFLY_PYTHON"] = launcher, str(python)
        user.run("spawn", "--models", *models, "--", JOB)
        time.sleep(SETTLE_S)
        before = len(counter.requests)
        time.sleep(seconds)
        weekly = (len(counter.requests) - before) / pods / seconds * WEEK_S
        lags, downs, pauses = lags_of_log(user, models[0]), [], random.Random(0)
        for model in models[1:]:
            time.sleep(pauses.uniform(0, 4))
            began = time.monotonic()
            user.run("down", model)
            downs.append(time.monotonic() - began)
        user.run("down", models[0])
    return (
        f"{weekly:,.0f} requests a week; a line shows after {statistics.mean(lags):.1f} s "
        f"(worst {max(lags):.1f}); down takes {statistics.mean(downs):.1f} s "
        f"(worst {max(downs):.1f})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=13)
    parser.add_argument("--seconds", type=int, default=120)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, s3_server(Path(name)) as server:
        release = Release(Path(name, "release"))
        versions = {"mayfly": (None, None), "release": (release.launcher, release.python)}
        with ThreadPoolExecutor() as pool:  # both mostly wait
            said = pool.map(
                lambda version: measure(server, *version, args.pods, args.seconds),
                versions.values(),
            )
            for version, figures in zip(versions, said, strict=True):
                print(f"{version}: {figures}")


if __name__ == "__main__":
    main()
