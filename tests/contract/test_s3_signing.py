"""Our requests beside those that botocore makes for the same object."""

from datetime import UTC, datetime
from functools import cache
from unittest import mock

import botocore.session
import pytest
from botocore.config import Config
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.core.store.address import StoreAddress
from agent.core.store.s3_documents import Document, timestamp
from agent.core.store.s3_signing import Signer

NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
KEYS = "AKIAEXAMPLE", "a/secret+key"
PLACES = [
    ("my-bucket", "", "eu-west-2"),
    ("my.dotted.bucket", "", "us-east-2"),
    ("Old_Style", "", "us-west-1"),
    ("my-bucket", "", "cn-north-1"),
    ("my-bucket", "", "us-gov-west-1"),
    ("fast--usw2-az1--x-s3", "", "us-west-2"),
    ("volume1", "https://s3api-eu-ro-1.runpod.io", "EU-RO-1"),
    ("my-bucket", "https://store.example:443/under", "auto"),
    ("my-bucket", "http://[::1]:9000", "us-east-1"),
]


class Sent(Exception):
    pass


@cache
def botocores(endpoint, region, token):
    def stop(request, **_):
        raise Sent(request)

    style = {"payload_signing_enabled": False, "addressing_style": "path" if endpoint else "auto"}
    config = Config(s3=style, response_checksum_validation="when_required")
    session = botocore.session.Session({"profile": (None, None, None, None)})
    session.set_config_variable("s3_disable_express_session_auth", True)
    client = session.create_client(
        "s3", region, None, True, None, endpoint or None, *KEYS, token or None, config
    )
    client.meta.events.register("before-send", stop)
    return client


@pytest.mark.parametrize(("bucket", "endpoint", "region"), PLACES)
@settings(max_examples=15)
@given(name=st.text(min_size=1, max_size=12), token=st.sampled_from(["", "a+session/token="]))
def test_the_url_and_the_signature_are_botocores(bucket, endpoint, region, name, token):
    key, span = f"runs/x{name}", "bytes=0-9"
    with (
        mock.patch("botocore.auth.get_current_datetime", return_value=NOON),
        pytest.raises(Sent) as sent,
    ):
        botocores(endpoint, region, token).get_object(
            Bucket=bucket, Key=key, VersionId=name, Range=span
        )
    theirs = sent.value.args[0]

    signer = Signer(StoreAddress(f"s3://{bucket}/runs", endpoint, region, *KEYS, token), region)
    with mock.patch("time.gmtime", NOON.timetuple):
        path, headers = signer.sign("GET", key, {"versionId": name}, {"range": span})
    assert signer.origin + path == theirs.url.replace(":443", "")
    assert headers["authorization"] == theirs.headers["Authorization"].decode()


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-02T12:00:00Z",
        "2026-01-02T12:00:00.000000000Z",
        "2026-01-02T14:00:00.0+02:00",
        "Fri, 02 Jan 2026 12:00:00 GMT",
        "Fri, 02 Jan 2026 12:00:00 UTC",
    ],
)
def test_dates_as_servers_write_them(text):
    assert timestamp(text) == NOON.timestamp()


@pytest.mark.parametrize("namespace", ["", ' xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'])
@pytest.mark.parametrize(("encoding", "key"), [("", "a+b%2Bc"), ("url", "a b+c")])
def test_keys_are_decoded_only_if_the_store_says_that_it_encoded_them(namespace, encoding, key):
    page = (
        f"<ListBucketResult{namespace}><EncodingType>{encoding}</EncodingType>"
        "<Contents><Key>a+b%2Bc</Key></Contents></ListBucketResult>"
    )
    assert Document(page.encode()).rows("Contents") == [{"Key": key}]
