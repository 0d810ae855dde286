"""Makes S3 clients that suit RunPod, and that start quickly, since every command makes one."""

from __future__ import annotations

import gzip
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import boto3
import botocore.session
import msgspec
from botocore.config import Config
from botocore.handlers import add_expect_header
from botocore.loaders import JSONFileLoader, Loader
from botocore.utils import parse_timestamp

from agent import USER_AGENT
from agent.core.store.base import CONNECTIONS

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

    from agent.core.store.address import StoreAddress


def open_session(address: StoreAddress) -> boto3.Session:
    # The keys are passed in, so an AWS profile that the environment names is ignored.
    core = botocore.session.Session({"profile": (None, None, None, None)})
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
    core.register_component("data_loader", _S3Loader(file_loader=_QuickFileLoader()))
    keys = address.access_key, address.secret_key, address.session_token or None
    return boto3.Session(*keys, botocore_session=core)


def connect(session: boto3.Session, address: StoreAddress, read_timeout_s: float) -> S3Client:
    client = session.client(
        "s3",
        endpoint_url=address.endpoint or None,
        region_name=address.region or "us-east-1",
        config=Config(
            connect_timeout=min(10, read_timeout_s),
            read_timeout=read_timeout_s,
            retries={"total_max_attempts": 1},
            max_pool_connections=CONNECTIONS,
            user_agent_extra=USER_AGENT,
            # RunPod refuses aws-chunked checksums, and the engine hashes every byte anyway.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            s3={
                "payload_signing_enabled": False,
                "addressing_style": "path" if address.endpoint else "auto",
            },
        ),
    )
    # Waiting for "100 Continue" costs a round trip for every object and part.
    client.meta.events.unregister("before-call.s3", add_expect_header)
    return client


class _S3Loader(Loader):
    def list_available_services(self, type_name: str) -> list[str]:
        return ["s3"]  # this saves listing the folders of all the other services


class _QuickFileLoader(JSONFileLoader):
    """Parses botocore's megabytes of service descriptions with msgspec."""

    def load_file(self, file_path: str) -> Any:
        if (plain := Path(f"{file_path}.json")).is_file():
            return msgspec.json.decode(plain.read_bytes())
        if (packed := Path(f"{file_path}.json.gz")).is_file():
            return msgspec.json.decode(gzip.decompress(packed.read_bytes()))
        return None


def _parse_time(text: str) -> datetime:
    """botocore's own parser takes a fifth of the CPU time of a whole request."""
    try:
        if text.endswith("Z"):
            return datetime.fromisoformat(f"{text[:-1]}+00:00")
        return parsedate_to_datetime(text)
    except (TypeError, ValueError):
        return parse_timestamp(text)
