"""Commands on a store of 10,000 runs, through the WAN proxy: python -m benchmarks.many_runs"""

import argparse
import io
import json
import re
import resource
import statistics
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from benchmarks.account import WAN, account, far_away
from benchmarks.scale import like_runpod
from launcher.runs.catalogue import week_folder
from launcher.runs.lineage import ID_TIME
from tests.support import stand_in
from tests.support.s3_server import s3_server

GOAL_S = 3.0
DAYS, GROUP_SIZE, BATCHES = 90, 10, 100
RECORDS = ("launch.json", "result.json", "spec.json")
# {run} is the id of a stored run, {part} the end of that id, and {group} its group.
COMMANDS = [
    "status",
    "status --all",
    "status --json",
    "status --project vision --since 7d --status failed",
    "status {run}",
    "status {part}",
    "status {group}",
    "cost",
    "cost --since all --by day",
    "cost --since all --by group --csv",
    "status --mine",
    "ls --by run",
    "rm {group} --keep-best 1 --dry-run",
    "rm --older-than 30d --dry-run",
    "rm --unused --dry-run",
    "rerun {run} --dry-run",
    "fetch {run} --code --list",
]
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")


def copy_of(original, records, number, earlier_by):
    """The id and the objects of a run like `original`, with a pod of its own."""

    def earlier(text):
        return datetime.fromisoformat(text) - earlier_by

    run_id = f"{earlier(original['created_at']):{ID_TIME}}-a-{number:06x}"
    changes = {
        "launch.json": {
            "project": ("project", "speech", "vision")[number // GROUP_SIZE % 3],
            "group": f"earlier-{number // GROUP_SIZE}",
            "name": f"A-n={number}",
            "owner": ("ada", "bo")[number // GROUP_SIZE % 2],
        },
        "result.json": {} if number % 7 else {"status": "failed", "reason": "exit_code"},
    }
    objects = {f"{week_folder(earlier(original['created_at']))}/{run_id}": b""}
    for name, text in records.items():
        text = text.replace(original["run_id"], run_id).replace(original["pod_id"], f"pod{number}")
        text = _TIME.sub(lambda found: earlier(found[0]).isoformat(), text)
        record = json.loads(text) | changes.get(name, {})
        objects[f"runs/{run_id}/{name}"] = json.dumps(record).encode()
    return run_id, objects


def put_all(server, bucket, objects):
    """MinIO unpacks an archive by itself, which spares a request for each object."""
    if not server.is_minio:
        for key, data in objects.items():
            server.client.put_object(Bucket=bucket, Key=key, Body=data)
        return
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for key, data in objects.items():
            member = tarfile.TarInfo(key)
            member.size, member.mtime = len(data), int(time.time())
            tar.addfile(member, io.BytesIO(data))
    unpack = {"snowball-auto-extract": "true"}
    server.client.put_object(Bucket=bucket, Key="a.tar", Body=archive.getvalue(), Metadata=unpack)


def fill(server, user, runpod, count):
    """Copies one real run over the last `DAYS`. Returns the words for `COMMANDS`."""
    volume, metrics = user.env["RUNPOD_VOLUME_ID"], '{"step": 1, "loss": 0.5}'
    original = user.spawn(f"echo '{metrics}' > $MAYFLY_METRICS_FILE", "--wait")
    stored = server.contents(volume, folder := f"runs/{original['run_id']}/")
    records = {name: stored[folder + name].decode() for name in RECORDS}
    batches = [{} for _ in range(BATCHES)]
    for number in range(count):
        earlier_by = timedelta(hours=2, days=DAYS * (1 - number / count))
        run_id, copied = copy_of(original, records, number, earlier_by)
        batches[number % BATCHES] |= copied
        runpod.earlier_charges.append((f"pod{number}", datetime.now(UTC) - earlier_by, 0.001))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(put_all, server, volume), filter(None, batches)))
    return {"run": run_id, "part": run_id[-8:], "group": "earlier-0"}


def measured(user, command):
    """The seconds that it took, and those of CPU in the launcher."""

    def now():
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), used.ru_utime + used.ru_stime

    before = now()
    user.run(*command.split())
    return [after - began for after, began in zip(now(), before, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="the commands that begin so")
    parser.add_argument("--proxy", default=WAN, help="another wan.py")
    args = parser.parse_args()
    stand_in.PAGE_SIZE = 100  # the tests' is tiny, to make every list take several pages
    with (
        tempfile.TemporaryDirectory() as name,
        s3_server(Path(name)) as server,
        account(server) as (user, runpod),
    ):
        words = fill(server, user, runpod, args.runs - 4)
        user.env["MAYFLY_OWNER"] = "ada"
        user.run("spawn", "--models", "B", "C", "D", "--", "sleep 3600")
        like_runpod(runpod)
        with far_away(server.port, args.proxy) as endpoint:
            user.env["RUNPOD_S3_ENDPOINT"] = endpoint
            for first in ("status", "cost --since all", "ls --by run", "rm --unused --dry-run"):
                print(f"The first `{first}`: {measured(user, first)[0]:.1f} s", flush=True)
            assert len(user.json("status")) == args.runs
            print(f"\n{args.runs:,} runs, 3 of them live. The goal is {GOAL_S:g} s.\n")
            print("| Command | Median | Worst | CPU |\n|---|---|---|---|")
            for command in (each for each in COMMANDS if each.startswith(args.only)):
                rounds = [measured(user, command.format(**words)) for _ in range(args.rounds)]
                walls, cpus = zip(*rounds, strict=True)
                times = statistics.median(walls), max(walls), statistics.median(cpus)
                cells = " | ".join(f"{each:.2f} s" for each in times)
                print(f"| `{command}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
