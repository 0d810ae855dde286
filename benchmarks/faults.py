"""The fault campaigns at full size.

python -m benchmarks.faults --cases 300
python -m benchmarks.faults --simulated --cases 10000
python -m benchmarks.faults --bills --cases 60
python -m benchmarks.faults --bills --simulated --cases 2000
python -m benchmarks.faults --keeper --cases 10000
"""

import argparse
import contextlib
import io
import os
import statistics
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from tests.support import (
    campaign,
    campaign_bill,
    keeper_campaign,
    simulated_bill,
    simulated_campaign,
)
from tests.support.s3_server import S3Server, s3_server

# By whether the bill is what is tested, and whether the case is simulated.
CASES = {
    (False, False): campaign.Case,
    (False, True): simulated_campaign.Case,
    (True, False): campaign_bill.Case,
    (True, True): simulated_bill.Case,
}
# By the field of a report. Not every kind of report has each.
FAILURES = {
    "lost": "results lost",
    "left_billing": "pods left billing",
    "overspent": "billed past the worst case",
    "replaced_healthy": "healthy runs replaced",
    "trained_twice": "two attempts training at once",
    "broken": "other promises broken",
}


def run_case(new_case, port, seed):
    """With no port, in this process."""
    server = [_server(port)] if port else []
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        case = new_case(seed, *server, Path(name))
        try:
            return case.run()
        except Exception:
            case.report.broken.append(traceback.format_exc())
            return case.report


@cache
def _server(port):
    return S3Server(port, is_minio=True)


def run_all(new_case, seeds, at_once, is_simulated):
    with contextlib.ExitStack() as stack:
        port = None
        if not is_simulated:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            port = stack.enter_context(s3_server(directory)).port
        pool = stack.enter_context(ProcessPoolExecutor(at_once))
        for report in pool.map(partial(run_case, new_case, port), seeds):
            if not is_simulated or any(getattr(report, name, None) for name in FAILURES):
                print(report, file=sys.stderr)
            yield report


def tally(what, values):
    print(f"{what}:", dict(sorted(Counter(values).items())))


def sum_up_keeping(reports):
    tally("endings", (str(ending) for report in reports for ending in report.endings))
    waits = [seconds for report in reports for seconds in report.recovery_s]
    if len(waits) > 1:
        middle, high = statistics.median(waits), statistics.quantiles(waits, n=100)[-1]
        print(f"from a loss to the next create, {len(waits)} times:", end=" ")
        print(f"median {middle:.1f} s, 99% {high:.1f} s, most {max(waits):.1f} s")
    print("disks kept of runs that never finished:", sum(report.disks_kept for report in reports))
    print(
        "past the worst case only by what it leaves out:", sum(r.billed > r.stated for r in reports)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulated", action="store_true")
    parser.add_argument("--bills", action="store_true", help="tight limits of time and money")
    parser.add_argument("--keeper", action="store_true", help="retries and stages, simulated")
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--at-once", type=int)
    args = parser.parse_args()
    args.simulated |= args.keeper
    new_case = keeper_campaign.Case if args.keeper else CASES[args.bills, args.simulated]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    at_once = args.at_once or os.cpu_count() * (1 if args.simulated else 4)
    seeds, began = range(args.first_seed, args.first_seed + args.cases), time.monotonic()
    reports = list(run_all(new_case, seeds, at_once, args.simulated))

    faults = [fault for report in reports for fault in report.faults]
    print(f"cases: {len(reports)}, faults: {len(faults)}, in {time.monotonic() - began:.0f} s")
    failures = {
        what: [report.seed for report in reports if getattr(report, name)]
        for name, what in FAILURES.items()
        if hasattr(reports[0], name)
    }
    if args.simulated:
        tally("by kind", faults)
    else:
        tally("by pod", (report.pod for report in reports))
        tally("by phase", (phase for phase, _ in faults))
        tally("by kind", (kind for _, kind in faults))
        tally("endings", (ending for report in reports for ending in report.endings))
    if args.keeper:
        sum_up_keeping(reports)
    elif args.bills:
        shares = [report.billed / report.stated for report in reports if report.stated]
        print(f"the highest bill: {max(shares, default=0):.0%} of its worst case")
        told = [r.seed for r in reports if getattr(r, "overran_as_stated", False)]
        print(f"overran after a burst of files, with a warning: {len(told)}", *told)
    else:
        tally("starts, by saves behind", (n for report in reports for n in report.saves_behind))
        print("resumed from half of a first save:", sum(r.was_half_a_first_save for r in reports))
    for what, bad_seeds in failures.items():
        print(f"{what}: {len(bad_seeds)}", *bad_seeds)
    sys.exit(any(failures.values()))


if __name__ == "__main__":
    main()
