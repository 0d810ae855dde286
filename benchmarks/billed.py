"""Billed seconds outside the training loop, beside the release and a script of one's own.

python -m benchmarks.billed     (needs minio and rclone on PATH, and a package index)
"""

import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path

from benchmarks import tools
from benchmarks.account import WAN, account, far_away, on_stock_image, start
from benchmarks.transfer import KIB, MIB, make_files
from tests.support.processes import BIN, until
from tests.support.release import Release
from tests.support.s3_server import s3_server

DATA = {"large": (1, 950 * MIB), "medium": (190, 4 * MIB), "small": (10_000, 20 * KIB)}
RESULTS = 5001
TRAIN = """
import os, pathlib, random, sys, time

def mark(name):
    pathlib.Path(os.environ["SCRATCH"], name).write_text(str(time.time()))

mark("command")
import sklearn.linear_model, transformers
mark("loop")
assert len(list(pathlib.Path("data").rglob("*.bin"))) == 10_191
time.sleep(10)
out, noise = pathlib.Path(sys.argv[1]), random.Random(0)
(out / "samples").mkdir(parents=True)
for n in range(5000):
    (out / f"samples/{n}.txt").write_bytes(noise.randbytes(4096))
with open(out / "model.bin", "wb") as model:
    for _ in range(500):
        model.write(noise.randbytes(10**6))
mark("done")
"""
SCRIPT = """
pip install -q -r requirements.txt
date +%s.%N > $SCRATCH/installed
{down}
python train.py out
{up}
"""
PHASES = ("bootstrap", "data", "install", "imports", "results")


def marks(user, *names):
    return [float(user.wait_for(name)) for name in names]


def with_mayfly(user, runpod, server):
    """An install that overlaps the data is counted from when the data is there."""
    asked = []
    runpod.faults.add("DELETE", lambda: asked.append(time.time()), times=1)
    pod, started_at = start(user, runpod, "python train.py {output}")
    until(lambda: not pod.is_billing, 900)
    run = user.json("status")[-1]
    stored = server.client.get_paginator("list_objects_v2").paginate(
        Bucket=user.env["RUNPOD_VOLUME_ID"], Prefix=f"models/A/{run['run_id']}/"
    )
    plain = [item for page in stored for item in page["Contents"] if "/.mayfly/" not in item["Key"]]
    assert (run["status"], len(plain)) == ("succeeded", RESULTS), run
    began = {name: datetime.fromisoformat(at).timestamp() for name, at in run["phases"]}
    command, loop, done = marks(user, "command", "loop", "done")
    return {
        "bootstrap": began["pulling"] - started_at,
        "data": began["setup"] - began["pulling"],
        "install": command - began["setup"],
        "imports": loop - command,
        "results": asked[0] - done,
    }


def with_script(user, runpod, server, endpoint, is_tuned):
    """rclone is there already, and the pod ends the moment that the script does."""
    bucket, results = user.env["RUNPOD_VOLUME_ID"], server.new_bucket()
    with tempfile.TemporaryDirectory() as name:
        for file in ("train.py", "requirements.txt"):
            shutil.copy(user.project / file, name)
        rclone = [shutil.which("rclone"), "copy", *tools.RCLONE_OPTIONS * is_tuned]
        script = SCRIPT.format(
            down=shlex.join([*rclone, f":s3:{bucket}/of-the-script", "data"]),
            up=shlex.join([*rclone, "out", f":s3:{results}"]),
        )
        env = tools.environment(Path(name), endpoint, True) | runpod.pod_env
        os.sync()
        started_at = time.time()
        subprocess.run(["bash", "-ec", script], cwd=name, env=env, check=True, capture_output=True)
        ended_at = time.time()
    installed, command, loop, done = marks(user, "installed", "command", "loop", "done")
    return {
        "bootstrap": 0,
        "install": installed - started_at,
        "data": command - installed,
        "imports": loop - command,
        "results": ended_at - done,
    }


def main():
    names = ["mayfly", "release", "script", "tuned-script"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ways", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--proxy", default=WAN, help="another wan.py")
    args = parser.parse_args()
    seconds = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as name,
        s3_server(Path(name)) as server,
        far_away(server.port, args.proxy) as endpoint,
        account(server) as (user, runpod),
    ):
        release = Release(Path(name, "release"))
        user.reach_package_index()
        user.env["RUNPOD_S3_ENDPOINT"] = endpoint
        user.write("train.py", TRAIN)
        user.write("requirements.txt", "transformers\nscikit-learn\n")
        for folder, (number, size) in DATA.items():
            make_files(user.project / "data" / folder, number, size)
        if any("script" in way for way in args.ways):
            remote = f":s3:{user.env['RUNPOD_VOLUME_ID']}/of-the-script"
            copy = [shutil.which("rclone"), "copy", *tools.RCLONE_OPTIONS, user.project / "data"]
            env = tools.environment(Path(name), server.url, True)
            subprocess.run([*copy, remote], env=env, check=True)
        for way in args.ways * args.rounds:
            on_stock_image(runpod, Path(name, "image"))
            if "script" in way:
                took = with_script(user, runpod, server, endpoint, way != "script")
            else:
                is_old = way == "release"
                user.launcher = release.launcher if is_old else BIN / "launcher"
                line = 'setup = "pip install -r ' if is_old else 'requirements = "'
                user.write("launcher.toml", f'{line}requirements.txt"\ninputs.data = ["data"]')
                took = with_mayfly(user, runpod, server)
            print(way, {phase: round(s, 1) for phase, s in took.items()}, file=sys.stderr)
            seconds[way].append(took | {"all": sum(took.values())})
    print(f"| | {' | '.join(seconds)} |\n" + "|---" * (len(seconds) + 1) + "|")
    for phase in (*PHASES, "all"):
        medians = (statistics.median(took[phase] for took in way) for way in seconds.values())
        print(f"| {phase} | {' | '.join(f'{median:.1f} s' for median in medians)} |")


if __name__ == "__main__":
    main()
