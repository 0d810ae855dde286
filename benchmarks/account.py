"""A user with an account on the RunPod stand-in, and a volume on a real S3 server."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.processes import free_port, listens, running, until
from tests.support.runpod_stand_in import ACCOUNT_KEY, RunPodStandIn
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY
from tests.support.user import User

WAN = Path(__file__).with_name("wan.py")


@contextlib.contextmanager
def account(server):
    with tempfile.TemporaryDirectory() as name:
        user, runpod, volume = (
            User(Path(name)),
            RunPodStandIn(Path(name, "pods")),
            server.new_bucket(),
        )
        user.write("train.py", "")
        user.in_process = False
        runpod.volumes[volume], runpod.pod_env["SCRATCH"] = "EU-RO-1", str(user.scratch)
        runpod.pod_env["OMP_NUM_THREADS"] = "1"  # idle BLAS threads spin, and starve other pods
        user.env |= {
            "MAYFLY_RUNPOD_API": runpod.url,
            "RUNPOD_API_KEY": ACCOUNT_KEY,
            "RUNPOD_VOLUME_ID": volume,
            "RUNPOD_S3_ENDPOINT": server.url,
            "RUNPOD_S3_REGION": "EU-RO-1",
            "RUNPOD_S3_ACCESS_KEY": ACCESS_KEY,
            "RUNPOD_S3_SECRET": SECRET_KEY,
            "MAYFLY_GPU": "A40",
            "MAYFLY_IMAGE": "127.0.0.1:9/job",
        }
        with contextlib.closing(runpod):
            yield user, runpod


@contextlib.contextmanager
def far_away(port, program=WAN):
    """Yields the URL of a proxy that makes a port on this machine feel like one across a WAN."""
    own_port = free_port()
    argv = [sys.executable, program, str(own_port), str(port), "--rtt-ms", "30", "--mbps", "40"]
    with tempfile.TemporaryDirectory() as name, running(argv, Path(name, "proxy.log")):
        until(lambda: listens(own_port))
        yield f"http://127.0.0.1:{own_port}"


def on_stock_image(runpod, home, python=sys.executable):
    """The next pod gets a new Python with only pip, cold caches, and this machine's index."""
    shutil.rmtree(home, ignore_errors=True)
    subprocess.run([python, "-m", "venv", home], check=True)
    runpod.stock_image, runpod.will_start = True, lambda request: False
    runpod.image_entrypoint = []
    runpod.pod_env |= {name: v for name, v in os.environ.items() if name.startswith("PIP_")}
    runpod.pod_env |= {"PATH": f"{home}/bin:/usr/bin:/bin", "TMPDIR": str(home)}


def start(user, runpod, job):
    """The pod, and when its entrypoint was started. The launcher is gone by then."""
    for mark in user.scratch.iterdir():
        mark.unlink()
    pod = runpod.pods[user.spawn(job, "--detach")["pod_id"]]
    os.sync()
    started_at = time.time()
    pod.start()
    return pod, started_at
