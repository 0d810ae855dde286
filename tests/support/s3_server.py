"""A real S3 server: MinIO where it is installed, and otherwise moto's."""

import contextlib
import os
import shutil
import sys
import uuid

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from agent.core.store.address import StoreAddress
from tests.support.processes import free_port, listens, running, until

ACCESS_KEY = "store-access-key-id"
SECRET_KEY = "store-secret-key-0123456789"


class S3Server:
    def __init__(self, port, is_minio):
        self.port, self.is_minio = port, is_minio
        self.url = f"http://127.0.0.1:{port}"
        self.client = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
            "s3", endpoint_url=self.url, config=Config(retries={"total_max_attempts": 3})
        )

    def new_bucket(self):
        bucket = f"vol{uuid.uuid4().hex[:10]}"
        self.client.create_bucket(Bucket=bucket)
        return bucket

    def abort_unfinished_uploads(self):
        """MinIO lists the uploads of all buckets under each, and does not say whose they are."""
        buckets = self.client.list_buckets()["Buckets"]
        buckets.sort(key=lambda bucket: bucket["CreationDate"], reverse=True)
        for bucket in (bucket["Name"] for bucket in buckets):
            if not (uploads := self.client.list_multipart_uploads(Bucket=bucket).get("Uploads")):
                return
            for upload in uploads:
                with contextlib.suppress(self.client.exceptions.NoSuchUpload):
                    self.client.abort_multipart_upload(
                        Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                    )

    def address(self, bucket, endpoint=None):
        return StoreAddress(f"s3://{bucket}", endpoint or self.url, "", ACCESS_KEY, SECRET_KEY)

    def contents(self, bucket, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        keys = [item["Key"] for page in pages for item in page.get("Contents", [])]
        return {key: self.client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    def is_ready(self):
        with contextlib.suppress(BotoCoreError, ClientError):
            return listens(self.port) and self.new_bucket()
        return False


@contextlib.contextmanager
def s3_server(directory):
    port, minio = free_port(), shutil.which("minio")
    if minio:
        argv = [minio, "server", "--quiet", f"--address=127.0.0.1:{port}", directory / "data"]
        argv += ["--certs-dir", directory / "certs"]
    else:
        argv = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    env = os.environ | {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_SCANNER_SPEED": "slowest",
    }
    with running(argv, directory / "s3.log", env=env):
        server = S3Server(port, bool(minio))
        until(server.is_ready, 60, "the S3 server")
        yield server
