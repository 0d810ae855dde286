"""How each tool is called, with the options under which it is fastest here."""

import shlex
import sys
from pathlib import Path

from tests.support.processes import BIN
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY

AWS_CONFIG = """
[default]
s3 =
  max_concurrent_requests = {requests}
  max_queue_size = 10000
  multipart_threshold = 16MB
  multipart_chunksize = 16MB
  payload_signing_enabled = false
"""
RCLONE_OPTIONS = shlex.split(
    "--transfers 64 --checkers 64 --fast-list --s3-no-check-bucket --s3-no-head "
    "--s3-upload-cutoff 16M --s3-chunk-size 16M "
    "--s3-upload-concurrency 16 --multi-thread-streams 16 --multi-thread-chunk-size 16M "
    # It compares by the listing alone and hashes nothing, which is less than we do.
    "--update --use-server-modtime --s3-disable-checksum --ignore-checksum"
)


def environment(home, endpoint, small_files):
    (home / "aws").write_text(AWS_CONFIG.format(requests=64 if small_files else 16))
    return {
        "HOME": str(home),
        "AWS_CONFIG_FILE": str(home / "aws"),
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required",
        "S3_ENDPOINT_URL": endpoint,
        "RCLONE_S3_PROVIDER": "Minio",
        "RCLONE_S3_ENV_AUTH": "true",
        "RCLONE_S3_ENDPOINT": endpoint,
    }


def _ends(direction, local, remote):
    return [local, remote] if direction == "up" else [remote, local]


def mayfly(direction, local, bucket):
    verb = "upload" if direction == "up" else "download"
    return [BIN / "launcher", verb, *_ends(direction, local, "tree"), "--store", f"s3://{bucket}"]


def rclone(direction, local, bucket):
    return ["rclone", "copy", *RCLONE_OPTIONS, *_ends(direction, local, f":s3:{bucket}/tree")]


def s5cmd(direction, local, bucket):
    remote = f"s3://{bucket}/tree/" + "*" * (direction == "down")
    options = "--log error --numworkers 64 sync --concurrency 16 --part-size 16"
    return ["s5cmd", *options.split(), *_ends(direction, f"{local}/", remote)]


def aws(direction, local, bucket):
    return ["aws", "s3", "sync", "--quiet", *_ends(direction, local, f"s3://{bucket}/tree")]


def boto3(direction, local, bucket):
    return [
        sys.executable,
        Path(__file__).with_name("sequential_boto3.py"),
        direction,
        local,
        bucket,
    ]


TOOLS = {tool.__name__: tool for tool in (mayfly, rclone, s5cmd, aws, boto3)}
