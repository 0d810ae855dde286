"""The fault campaign at full size: python -m benchmarks.faults --cases 1000"""

import argparse
import contextlib
import io
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from tests.support.campaign import Case
from tests.support.s3_server import S3Server, s3_server


def run_case(port, seed):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        os.environ["XDG_CACHE_HOME"] = name
        with contextlib.redirect_stderr(io.StringIO()):
            return Case(seed, _server(port), Path(name)).run()


@cache
def _server(port):
    return S3Server(port, is_minio=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=6 * os.cpu_count())
    args = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    reports = []
    with (
        tempfile.TemporaryDirectory() as name,
        s3_server(Path(name)) as server,
        ProcessPoolExecutor(args.at_once) as pool,
    ):
        seeds = range(args.first_seed, args.first_seed + args.cases)
        for report in pool.map(partial(run_case, server.port), seeds):
            reports.append(report)
            print(report, file=sys.stderr)

    faults = [fault for report in reports for fault in report.faults]
    print(f"cases: {len(reports)}, faults that struck: {len(faults)}")
    print("by phase:", dict(Counter(phase for phase, _ in faults)))
    print("by kind:", dict(Counter(kind for _, kind in faults)))
    print("endings:", dict(Counter(report.ending for report in reports)))
    print("finished, but never committed:", sum(r.finished_but_unsaved for r in reports))
    failures = {
        "pods left billing": [r.seed for r in reports if r.left_billing],
        "committed results lost": [r.seed for r in reports if r.lost],
        "other promises broken": [r.seed for r in reports if r.broken],
    }
    for what, seeds in failures.items():
        print(f"{what}: {len(seeds)}", *seeds)
    sys.exit(any(failures.values()))


if __name__ == "__main__":
    main()
