"""Mayfly beside other S3 tools, against MinIO across a modelled WAN.

python -m benchmarks.transfer     (needs minio, rclone, s5cmd, aws and GNU time on PATH)
"""

import argparse
import filecmp
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.account import WAN, far_away
from benchmarks.tools import TOOLS, environment
from tests.support.s3_server import s3_server

KIB, MIB = 2**10, 2**20
WORKLOADS = {
    "small": ("10,000 x 16 KiB", 10_000, 16 * KIB),
    "large": ("1 x 1 GiB", 1, 1024 * MIB),
    "medium": ("200 x 4 MiB", 200, 4 * MIB),
    "small-x10": ("100,000 x 16 KiB", 100_000, 16 * KIB),
    "large-x10": ("1 x 10 GiB", 1, 10 * 1024 * MIB),
}
REPEAT_BELOW_S = 15  # a slower tool is measured once


def make_files(root, number, size):
    noise = random.Random(0)
    for n in range(number):
        (root / f"{n // 100}").mkdir(parents=True, exist_ok=True)
        with open(root / f"{n // 100}/{n}.bin", "wb") as file:
            for _ in range(math.ceil(size / MIB)):
                file.write(noise.randbytes(min(size, MIB)))


def measure(argv, env, limit_s):
    """Whole-process seconds (infinite if cut off), peak megabytes and CPU seconds."""
    os.sync()
    memory = Path(env["HOME"], "memory")
    argv = ["time", "-f", "%M %U %S", "-o", memory, "timeout", "-s", "KILL", str(limit_s), *argv]
    started = time.perf_counter()
    done = subprocess.run(argv, env=env, cwd=env["HOME"], capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if seconds >= limit_s:
        return math.inf, 0, math.inf
    if done.returncode:
        sys.exit(f"{argv} failed: {done.stderr}")
    kilobytes, user_s, system_s = map(float, memory.read_text().split()[-3:])
    return seconds, kilobytes * KIB / 1e6, user_s + system_s


def one_round(tool, workload, source, server, endpoint, limit_s):
    """Yields each step's figures, starting from a new bucket, an empty target and a cold cache."""
    bucket, home = server.new_bucket(), source.with_name("home")
    home.mkdir()
    target, is_small = home / "target", workload.startswith("small")
    env = environment(home, endpoint, is_small) | {"PATH": os.environ["PATH"]}
    for direction, local in (("up", source), ("down", target)):
        argv = TOOLS[tool](direction, local, bucket)
        seconds, *used = measure(argv, env, limit_s)
        yield direction, seconds, *used
        if seconds == math.inf:
            break
        if is_small and tool != "boto3":
            yield f"{direction}, unchanged", *measure(argv, env, limit_s)
    else:
        names = [file.relative_to(source) for file in source.rglob("*.bin")]
        filecmp.BUFSIZE = MIB
        if filecmp.cmpfiles(source, target, names, shallow=False)[0] != names:
            sys.exit(f"{tool} did not bring the same bytes back")
    shutil.rmtree(home)
    shutil.rmtree(source.with_name("data") / bucket)


def print_table(times, memory, tools, limit_s):
    print(f"| Workload | {' | '.join(tools)} | Against the fastest peer | Our peak memory |")
    print("|---" * (len(tools) + 3) + "|")
    for row, by_tool in times.items():
        medians = {tool: statistics.median(samples) for tool, samples in by_tool.items()}
        cells = [
            "-"
            if tool not in medians
            else f"over {limit_s} s"
            if medians[tool] == math.inf
            else f"{medians[tool]:.2f} s" + "*" * (len(by_tool[tool]) == 1)
            for tool in tools
        ]
        peers = [median for tool, median in medians.items() if tool != "mayfly"]
        ratio = f"{min(peers) / medians['mayfly']:.2f}x" if peers and "mayfly" in medians else "-"
        print(f"| {row} | {' | '.join(cells)} | {ratio} | {memory[row]:.0f} MB |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS)[:3])
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--limit", type=int, default=120, help="seconds before a tool is cut off")
    parser.add_argument("--proxy", default=WAN, help="another wan.py")
    args = parser.parse_args()
    programs = {"minio", "time", *args.tools} - {"mayfly", "boto3"}
    if missing := [program for program in programs if not shutil.which(program)]:
        parser.error(f"not on PATH: {', '.join(missing)}")

    times, cpu = defaultdict(lambda: defaultdict(list)), defaultdict(lambda: defaultdict(list))
    memory = defaultdict(float)
    with (
        tempfile.TemporaryDirectory() as name,
        s3_server(Path(name)) as server,
        far_away(server.port, args.proxy) as endpoint,
    ):
        for workload in args.workloads:
            title, number, size = WORKLOADS[workload]
            make_files(source := Path(name, "source"), number, size)
            tools = list(args.tools)
            for tool in args.tools * args.rounds:  # in turns, so that noise hits all alike
                if tool not in tools:
                    continue
                steps = list(one_round(tool, workload, source, server, endpoint, args.limit))
                for step, seconds, megabytes, cpu_s in steps:
                    row = f"{title}, {step}"
                    print(f"{row}: {tool} {seconds:.2f} s, {cpu_s:.2f} s of CPU", file=sys.stderr)
                    times[row][tool].append(seconds)
                    memory[row] = max(memory[row], megabytes * (tool == "mayfly"))
                    if "unchanged" not in step:
                        cpu[row][tool].append(cpu_s / (number * size / 2**30))
                slowest = max(seconds for _, seconds, *_ in steps)
                if tool not in ("mayfly", "rclone") and slowest > REPEAT_BELOW_S:
                    tools.remove(tool)
            shutil.rmtree(source)
    print_table(times, memory, args.tools, args.limit)
    print("\nCPU seconds a GiB:")
    print_table(cpu, memory, args.tools, args.limit)


if __name__ == "__main__":
    main()
