"""AWS and R2 against their documented formats. tests/e2e/test_pod_keys.py has the real MinIO."""

import base64
import hashlib
import hmac
import json
from datetime import timedelta
from fnmatch import fnmatchcase
from urllib.parse import parse_qsl

import pytest

from agent.core import keyed_store
from agent.core.errors import RecordError
from agent.core.records.pod_key import Access, Key, KeyRing, seal, unseal
from agent.core.store.address import StoreAddress
from agent.core.store.base import put_bytes
from launcher.keys.access import RunOnPod, access_of
from launcher.keys.mints import AwsMint, CannotMintError, R2Mint
from tests.support.clock import FakeClock
from tests.support.memory_store import MemoryStore
from tests.support.processes import LoopbackServer

OTHER = "20260101-000000-other-ffffff"
R2 = "https://0123abcd.r2.cloudflarestorage.com"
MINTED = """<R><GetFederationTokenResult><Credentials><AccessKeyId>ASIA</AccessKeyId>
<SecretAccessKey>narrow</SecretAccessKey><SessionToken>token</SessionToken>
<Expiration>2030-01-01T00:00:00Z</Expiration></Credentials></GetFederationTokenResult></R>"""
REFUSED = (
    "<ErrorResponse><Error><Code>{}</Code><Message>parent-id</Message></Error></ErrorResponse>"
)


def runs(count):
    return [RunOnPod(f"20260101-000000-lr-{n}-{n:06x}", f"model {n}") for n in range(count)]


def address(endpoint=""):
    return StoreAddress("s3://bucket/team", endpoint, "eu-west-1", "parent-id", "parent-secret")


@pytest.fixture
def sts():
    def answer(request):
        asked = dict(parse_qsl(request.body().decode()))
        if len(asked["Policy"]) > server.packs:
            return request.answer(400, REFUSED.format(server.code).encode())
        server.asked.append(asked)
        return request.answer(200, MINTED.encode())

    server = LoopbackServer(answer)
    server.asked, server.packs, server.code = [], 2048, "PackedPolicyTooLarge"
    yield server
    server.close()


def allows(policies, action, key):
    def effects(policy):
        return {
            statement["Effect"]
            for statement in policy["Statement"]
            if action in statement["Action"]
            and any(fnmatchcase(f"arn:aws:s3:::bucket/{key}", r) for r in statement["Resource"])
        }

    return any(effects(policy) == {"Allow"} for policy in policies)


@pytest.mark.parametrize(("count", "packs"), [(1, 2048), (60, 2048), (3, 1400)])
def test_aws_gets_requests_within_its_limits(sts, count, packs):
    sts.packs = packs
    access = access_of(runs(count), ["sets/a/1", "sets/a/2", "top"], [], nodes=1)
    keys, _ = AwsMint(address(), sts.url).mint(access, runs(1)[0].run_id)

    assert (len(keys) == 1) == (count == 1)
    for asked in sts.asked:
        assert (asked["Action"], asked["DurationSeconds"]) == ("GetFederationToken", "129600")
        assert 2 <= len(asked["Name"]) <= 32
    policies = [json.loads(asked["Policy"]) for asked in sts.asked]
    for run in runs(count):
        assert allows(policies, "s3:PutObject", f"team/models/{run.model}/{run.run_id}/x")
        assert not allows(policies, "s3:PutObject", f"team/runs/{run.run_id}/spec.json")
    for key in ("team/sets/a/2", "team/top"):
        assert allows(policies, "s3:GetObject", key)
        assert not allows(policies, "s3:DeleteObject", key)
    for key in (f"team/runs/{OTHER}/spec.json", "team/sets/b", "team/topic", "sets/a/1"):
        assert not allows(policies, "s3:GetObject", key)


def test_a_refusal_says_what_would_help_and_quotes_no_key(sts):
    sts.packs, sts.code = 0, "AccessDenied"
    with pytest.raises(CannotMintError, match="allowed sts:GetFederationToken") as refusal:
        AwsMint(address(), sts.url).mint(access_of(runs(1), [], [], 1), OTHER)
    assert "parent" not in str(refusal.value)


def test_r2_gets_one_token_that_writes_and_one_that_reads():
    clock, (run,) = FakeClock(), runs(1)
    keys, expires_at = R2Mint(address(R2), clock).mint(access_of([run], ["top"], [], 1), OTHER)

    def claims(key):
        jwt = base64.b64decode(key.session_token).removeprefix(b"jwt/")
        assert (key.access_key, key.secret_key) == ("parent-id", hashlib.sha256(jwt).hexdigest())
        header, body, signature = (base64.urlsafe_b64decode(p + b"==") for p in jwt.split(b"."))
        assert signature == hmac.digest(b"parent-secret", jwt.rpartition(b".")[0], "sha256")
        assert json.loads(header) == {"alg": "HS256", "typ": "JWT"}
        return json.loads(body)

    writing, reading = map(claims, keys)
    assert (writing["scope"], reading["scope"]) == ("object-read-write", "object-read-only")
    assert [writing[name] for name in ("bucket", "sub", "iss", "aud")] == [
        *("bucket", "0123abcd", "parent-id", R2.removeprefix("https://"))
    ]
    assert all(path.endswith(f"/{run.run_id}/") for path in writing["paths"]["prefixPaths"])
    assert reading["paths"]["objectPaths"] == ["team/top"]
    assert writing["exp"] == expires_at.timestamp() == writing["iat"] + 7 * 24 * 3600


def test_a_group_of_any_size_is_read_with_few_patterns():
    siblings = [run.run_id for run in runs(200)[1:]]
    access = access_of(runs(1), [], siblings, 1)
    assert all(access.may_read(f"runs/{run_id}/state.json") for run_id in siblings)
    assert not access.may_write(f"runs/{siblings[0]}/state.json")
    assert not access.may_read(f"models/m/{siblings[0]}/weights")
    assert len(access.reads) == 5


def test_a_sealed_ring_opens_only_with_its_secret_and_unchanged():
    now = FakeClock().now()
    ring = KeyRing([Key(Access(), "id", "narrow-secret", "token")], now, now + timedelta(1))
    sealed = seal(ring, bytes(32))
    assert b"narrow" not in sealed
    assert unseal(sealed, bytes(32)) == ring
    for data, secret in ((sealed, b"x" * 32), (sealed[:-1] + b"?", bytes(32)), (b"", bytes(32))):
        with pytest.raises(RecordError):
            unseal(data, secret)


@pytest.mark.parametrize("size", [0, 10, 25])
def test_a_copy_between_two_keys_goes_through_the_pod(monkeypatch, size):
    memory, data = MemoryStore(FakeClock()), bytes(range(size))
    put_bytes(memory, "old/file", data)
    monkeypatch.setattr(memory, "copy", lambda *_: pytest.fail("no one key may do this"))
    monkeypatch.setattr(keyed_store, "open_store", lambda *_: memory)
    monkeypatch.setattr(keyed_store, "RELAY_BYTES", 10)
    keys = [Key(Access(writes=("new/*",)), "w", "", ""), Key(Access(reads=("old/*",)), "r", "", "")]
    keyed_store.KeyedStore(address(), lambda: keys, FakeClock()).copy("old/file", "new/file")
    assert memory.get("new/file") == data
