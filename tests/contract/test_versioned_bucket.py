"""A bucket that keeps every version, as all of Backblaze B2's do."""

import io
import re

import pytest

from agent.core.store.base import put_bytes
from agent.core.store.opening import open_store
from tests.support import s3_proxy
from tests.support.s3_proxy import error
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY
from tests.support.simulated_pod import SimulatedPod

RUN = "20260101-000000-a-abcdef"
REMOVAL = "DELETE .*versionId"


@pytest.fixture
def plain_bucket(bucket, proxy, quick_retries):
    proxy.quirks.clear()
    return bucket


@pytest.fixture
def versioned(s3, plain_bucket, user, proxy):
    s3.client.put_bucket_versioning(
        Bucket=plain_bucket, VersioningConfiguration={"Status": "Enabled"}
    )
    user.env |= {
        "MAYFLY_STORE": f"s3://{plain_bucket}",
        "AWS_ENDPOINT_URL": proxy.url,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    }
    return plain_bucket


@pytest.fixture
def store(s3, versioned, proxy):
    return open_store(s3.address(versioned, proxy.url))


@pytest.fixture
def kept(s3, versioned):
    """The sizes of all the versions under a prefix. A marker has none."""

    def kept(prefix, markers=False):
        listed = s3.client.list_object_versions(Bucket=versioned, Prefix=prefix)
        sizes = sorted(version["Size"] for version in listed.get("Versions", []))
        return sizes + [None] * len(listed.get("DeleteMarkers", []) if markers else [])

    return kept


@pytest.fixture
def put_as_another(s3, versioned):
    return lambda key, size: s3.client.put_object(Bucket=versioned, Key=key, Body=bytes(size))


def test_a_writer_frees_its_own_versions_and_no_others(store, kept, put_as_another):
    put_as_another("log", 100)
    for size in (1, 2):
        put_bytes(store, "log", bytes(size))
    put_as_another("log", 200)
    put_bytes(store, "other", bytes(3))
    store.copy("other", "log")
    assert kept("log") == [3, 100, 200]
    upload_id = store.begin_parts("log")
    store.finish_parts(
        "log", upload_id, [store.put_part("log", upload_id, 1, 0, io.BytesIO(b"4444"), 4)]
    )
    assert (kept("log"), store.get("log")) == ([4, 100, 200], b"4444")
    assert store.delete("log")
    assert (kept("log"), store.get("log"), store.stuck_bytes()) == ([100, 200], None, 0)


def test_a_version_that_an_outage_left_goes_with_the_next_write(store, proxy, kept):
    proxy.faults.add(REMOVAL, error(503), times=1)
    for size in (1, 2, 3):
        put_bytes(store, "log", bytes(size))
    assert kept("log") == [3]


def test_a_store_that_gives_ids_and_ignores_them_loses_nothing(s3, plain_bucket, proxy):
    def with_an_id(exchange):
        status, data, headers = exchange.forward()
        exchange.request.answer(status, data, headers | {"x-amz-version-id": len(proxy.requests)})

    proxy.faults.add("PUT", with_an_id)
    proxy.faults.add("HEAD .*versionId", lambda exchange: exchange.request.answer(200))
    store = open_store(s3.address(plain_bucket, proxy.url))
    for data in (b"1", b"2", b"3"):
        put_bytes(store, "result", data)
    assert store.get("result") == b"3"
    assert [line for line, _ in proxy.requests if line.startswith("DELETE")] == []


def test_a_run_and_doctor_warn_where_versions_cannot_be_removed(store, proxy, tmp_path, user):
    proxy.faults.add(REMOVAL, error(403, "AccessDenied"))
    pod = SimulatedPod(tmp_path, store).start()
    for data in (b"1", b"22"):
        pod.save({"output/score.txt": data})
    pod.wait(60, every_s=20)
    assert "s3:DeleteObjectVersion" in pod.warnings["versions_pile_up"]
    user.env["DOCKER_HOST"] = f"unix://{user.scratch}/none.sock"
    assert "does not let this key remove any" in " ".join(user.run("doctor").stdout.split())


def test_a_run_leaves_one_version_of_its_log_and_rm_frees_all_of_it(user, kept, proxy):
    run_id = user.spawn("echo 1 > {output}/a; echo hello", "--provider", "local", "--wait")[
        "run_id"
    ]
    rewrites = [line for line, _ in proxy.requests if re.match("PUT .*(log|state.json)$", line)]
    assert len(rewrites) > 2
    assert len(kept(f"logs/{run_id}") + kept(f"runs/{run_id}/state.json")) == 2

    done = user.run("rm", "--yes", "runs", "logs", "models")

    assert kept("runs", True) == kept("logs", True) == kept("models", True) == []
    assert "keeps versions" not in done.stderr


def test_rm_frees_what_was_uploaded_and_says_what_stays(user, kept, put_as_another, store):
    put_as_another("sets/both", 1000)
    put_as_another("sets/theirs", 2000)
    put_as_another("sets-beside", 5)
    user.write("sets/both", "12")
    user.write("sets/ours", "123")
    user.run("upload", "sets")

    done = user.run("rm", "--yes", "sets")

    assert "freeing 5 bytes" in done.stdout
    assert "3.0 kB of them stay" in done.stderr
    assert (kept("sets"), kept("sets/ours", True)) == ([5, 1000, 2000], [])
    assert list(store.walk("sets")) == []


def test_rm_frees_what_an_older_version_left(user, kept, put_as_another, s3, versioned):
    for key in (f"logs/{RUN}/000001.log", f"models/A/{RUN}/model", f"checkpoints/{RUN}/pruned"):
        for size in (1, 2):
            put_as_another(key, size)
    s3.client.delete_object(Bucket=versioned, Key=f"checkpoints/{RUN}/pruned")
    user.run("rm", "--yes", "--unused")
    assert (kept("logs"), kept("models"), kept("checkpoints")) == ([2], [1, 2], [1, 2])
    assert "freeing 3 bytes" in user.run("rm", "--yes", f"checkpoints/{RUN}").stdout
    assert kept("checkpoints", True) == []


@pytest.mark.parametrize("refused", [REMOVAL, r"GET .*\?versioning", r"GET .*[?&]versions\b"])
def test_rm_says_when_it_cannot_free(user, kept, put_as_another, proxy, refused):
    put_as_another(f"logs/{RUN}/000001.log", 7)
    proxy.faults.add(refused, s3_proxy.error(403, "AccessDenied"))
    done = user.run("rm", "--yes", "logs")
    assert ("freeing 0 bytes" in done.stdout, kept("logs")) == (True, [7])
    assert "could not be removed" in done.stderr
