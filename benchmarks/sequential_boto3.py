"""The script that people write themselves: sequential_boto3.py up|down DIRECTORY BUCKET"""

import sys
from pathlib import Path

import boto3
from boto3.s3.transfer import TransferConfig

direction, directory, bucket = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
client, one_thread = boto3.client("s3"), TransferConfig(use_threads=False)
if direction == "up":
    for file in directory.rglob("*.bin"):
        key = f"tree/{file.relative_to(directory)}"
        client.upload_file(file, bucket, key, Config=one_thread)
else:
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket):
        for item in page["Contents"]:
            file = directory / item["Key"].removeprefix("tree/")
            file.parent.mkdir(parents=True, exist_ok=True)
            client.download_file(bucket, item["Key"], file, Config=one_thread)
