"""From a stock image's start to the job's, on each Python here: python -m benchmarks.bootstrap"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.account import account, far_away, on_stock_image, start
from tests.support.processes import until
from tests.support.pythons import MINORS, bare_python
from tests.support.s3_server import s3_server


def seconds_to_command(user, runpod, home, python):
    on_stock_image(runpod, home, python)
    runpod.pod_env["PIP_NO_INDEX"] = "1"
    pod, started_at = start(user, runpod, "date +%s.%N > $SCRATCH/began")
    until(lambda: not pod.is_billing)
    return float(user.wait_for("began")) - started_at


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        s3_server(Path(name)) as server,
        far_away(server.port) as endpoint,
        account(server) as (user, runpod),
    ):
        user.reach_package_index()
        user.env["RUNPOD_S3_ENDPOINT"] = endpoint
        for minor in MINORS:
            if python := bare_python(minor):
                home = Path(name, "image")
                took = [seconds_to_command(user, runpod, home, python) for _ in range(args.rounds)]
                print(f"3.{minor}: {statistics.median(took):.2f} s (worst {max(took):.2f})")


if __name__ == "__main__":
    main()
