"""Peak memory with very many input files: python -m benchmarks.memory  (needs GNU time on PATH)"""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path

from benchmarks.account import account
from benchmarks.transfer import KIB, make_files, measure
from tests.support.processes import until
from tests.support.s3_server import s3_server

LIMIT_S = 900


def peak_of_agent(pod):
    pod.start()
    status, kilobytes = Path(f"/proc/{until(pod.agent).pid}/status"), 0
    while pod.is_billing:
        with contextlib.suppress(OSError, IndexError):
            kilobytes = int(status.read_text().split("VmHWM:")[1].split()[0])
        time.sleep(0.05)
    return kilobytes * KIB / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=200_000)
    parser.add_argument("--kib", type=int, default=4, help="of each file")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        s3_server(Path(name)) as server,
        account(server) as (user, runpod),
    ):

        def show(title, *words):
            argv = [user.launcher, "--config", user.project / "launcher.toml", *words]
            seconds, megabytes, _ = measure(argv, user.env, LIMIT_S)
            print(f"{title}: {megabytes:.0f} MB, {seconds:.0f} s", flush=True)

        runpod.will_start = lambda request: False
        make_files(user.project / "data", args.files, args.kib * KIB)
        user.write("launcher.toml", 'inputs.data = ["data"]')
        for title in ("the first spawn", "the next spawn"):
            show(title, "spawn", "--detach", "--again", "--", "sleep 5; date > result")
        print(f"the agent: {peak_of_agent(list(runpod.pods.values())[-1]):.0f} MB", flush=True)
        assert user.json("status")[-1]["status"] == "succeeded"
        for title in ("download", "download again"):
            show(title, "download", "test_data/data", user.scratch / "data")


if __name__ == "__main__":
    main()
