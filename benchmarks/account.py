"""A user with an account on the RunPod stand-in, and a volume on a real S3 server."""

import contextlib
import tempfile
from pathlib import Path

from tests.support.runpod_stand_in import ACCOUNT_KEY, RunPodStandIn
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY
from tests.support.user import User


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
