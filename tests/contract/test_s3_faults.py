"""Every fault of RunPod's S3 API is survived, or ends in a clear error."""

import re

import pytest

from agent.core.errors import StoreError
from agent.core.store.opening import open_store
from agent.core.transfer.journal import Journal
from launcher.base.reporter import Reporter
from launcher.files.stored_tree import stored_tree
from tests.support import s3_proxy
from tests.support.clock import FakeClock
from tests.support.processes import until
from tests.support.s3_proxy import error
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY
from tests.support.stores import SMALLEST_PART_BYTES
from tests.support.trees import make_tree, noise, pull, push
from tests.support.user import files_of

SMALL = {"a #1+%20.txt": b"small", "empty": b"", "mid": noise(300_000)}
LARGE = {"big": noise(SMALLEST_PART_BYTES + 1000)}
COMPLETE = r"POST .*uploadId"
PASSING = {
    "502": error(502),
    "520": error(520),
    "524": error(524),
    "AccessDenied": error(403, "AccessDenied"),
    "SlowDown": error(503, "SlowDown"),
    "hang up": s3_proxy.hang_up,
    "stall": s3_proxy.stall,
}


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def store(s3, bucket, proxy, clock, monkeypatch):
    monkeypatch.setattr("agent.core.store.s3.STALL_TIMEOUT_S", 2)
    monkeypatch.setattr("agent.core.transfer.sender.CONFIRM_PAUSE_S", 0)
    monkeypatch.setattr("agent.core.transfer.hashing.CHUNK_BYTES", SMALLEST_PART_BYTES)
    return open_store(s3.address(bucket, proxy.url), clock)


def round_trip(store, tmp_path, files, known=()):
    entries, sent = push(store, make_tree(tmp_path / "source", files), known)
    received = pull(store, entries, tmp_path)
    assert (sent.failed, received.failed) == ({}, {})
    assert files_of(tmp_path / "tree") == files
    return entries


@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_is_survived_by_every_request(store, proxy, tmp_path, fault):
    requests = [
        "PUT .*/mid",
        "HEAD",
        "GET .*/mid",
        r"POST .*\?uploads",
        "PUT .*partNumber",
        COMPLETE,
    ]
    if fault == "stall":
        requests = requests[:3:2]
    rules = [proxy.faults.add(request, PASSING[fault], times=1) for request in requests]
    round_trip(store, tmp_path, SMALL if fault == "stall" else SMALL | LARGE)
    assert [rule.hits for rule in rules] == [1] * len(rules)


@pytest.mark.parametrize("fault", [s3_proxy.cut_short, s3_proxy.corrupt_reply])
def test_a_bad_body_after_200_is_fetched_again(store, proxy, tmp_path, fault):
    rule = proxy.faults.add("GET .*/mid", fault, times=2)
    round_trip(store, tmp_path, SMALL)
    assert rule.hits == 2


def test_a_file_that_never_arrives_whole_never_appears(store, proxy, tmp_path):
    entries, _ = push(store, make_tree(tmp_path / "source", SMALL))
    make_tree(tmp_path / "tree", {"mid": b"the old one"})
    proxy.faults.add("GET .*/mid", s3_proxy.corrupt_reply)
    assert "does not match its manifest" in pull(store, entries, tmp_path).failed["tree/mid"]
    assert files_of(tmp_path / "tree") == SMALL | {"mid": b"the old one"}


def test_a_completion_that_times_out_and_succeeds_sends_nothing_twice(store, proxy, tmp_path):
    proxy.faults.add(COMPLETE, s3_proxy.take_effect_then(error(524)), times=1)
    proxy.faults.add(COMPLETE, error(404, "NoSuchUpload"))
    round_trip(store, tmp_path, LARGE)
    assert proxy.bytes_put() == len(LARGE["big"])


def test_a_completion_that_leaves_the_old_object_there_is_not_believed(store, proxy, tmp_path):
    known = round_trip(store, tmp_path, LARGE)
    rule = proxy.faults.add(COMPLETE, s3_proxy.acknowledge_and_drop, times=1)
    round_trip(store, tmp_path, {"big": LARGE["big"][::-1]}, known)
    assert (rule.hits, store.unfinished()) == (1, [])


def test_a_store_that_never_keeps_the_object_ends_in_a_clear_error(store, proxy, tmp_path):
    proxy.faults.add(COMPLETE, s3_proxy.acknowledge_and_drop)
    entries, progress = push(store, make_tree(tmp_path / "source", LARGE))
    assert "does not hold it whole" in progress.failed["tree/big"]
    assert (entries, store.unfinished()) == ([], [])


def test_head_giving_403_means_neither_absent_nor_present(store, proxy, tmp_path):
    proxy.faults.add("HEAD", error(403))
    round_trip(store, tmp_path, SMALL)
    assert (store.stat("tree/mi"), store.stat("tree/empty").size) == (None, 0)
    proxy.faults.add("GET", error(403, "AccessDenied"))
    for ask in (store.stat, store.get):
        with pytest.raises(StoreError, match="Check the S3 access key"):
            ask("tree/mid")


def test_a_request_is_tried_seven_times_with_pauses_and_then_fails_clearly(store, proxy, clock):
    rule = proxy.faults.add("", error(503))
    with pytest.raises(StoreError, match=r"answered 503 for key\. Try again later"):
        store.get("key")
    assert rule.hits == 7
    assert 0.5 < clock.elapsed_s < 13


def test_a_store_that_is_down_is_not_asked_for_every_file(store, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr("agent.core.store.s3.ATTEMPTS", 1)
    proxy.faults.add("", error(503))
    _, progress = push(store, make_tree(tmp_path / "source", {str(n): b"" for n in range(200)}))
    assert len(progress.failed) == 200
    assert len({line for line, _ in proxy.requests}) < 100


def test_an_error_never_quotes_a_key(store, proxy):
    page = f"<Error><Code>InvalidAccessKeyId</Code><Message>{ACCESS_KEY}</Message></Error>"
    proxy.faults.add("", lambda exchange: exchange.request.answer(403, page.encode()))
    with pytest.raises(StoreError, match="InvalidAccessKeyId") as raised:
        store.get("key")
    assert not re.search(f"{ACCESS_KEY}|{SECRET_KEY}", str(raised.value))
    assert len(proxy.requests) == len(set(proxy.requests)), "wrong keys are not retried"


def test_nothing_that_runpod_lacks_is_used(store, proxy, tmp_path):
    headers = set()

    def note(exchange):
        headers.update(name.lower() for name in exchange.request.headers)
        s3_proxy.pass_on(exchange)

    proxy.faults.add("", note)
    round_trip(store, tmp_path, SMALL | LARGE)
    lacking = "x-amz-(meta|checksum|sdk-checksum|trailer|acl)|if-|content-encoding"
    assert "authorization" in headers
    assert [name for name in headers if re.match(lacking, name)] == []


def test_an_interrupted_upload_sends_only_the_missing_parts(store, proxy, tmp_path):
    source = make_tree(tmp_path / "source", SMALL | LARGE)

    def fail_once_the_first_part_is_in(exchange):
        until(lambda: Journal(tmp_path / "journal").parts)
        error(400, "Interrupted")(exchange)

    proxy.faults.add("partNumber=2", fail_once_the_first_part_is_in, times=1)
    assert push(store, source, journal=Journal(tmp_path / "journal"))[1].failed
    proxy.requests.clear()

    entries, _ = push(store, source, journal=Journal(tmp_path / "journal"))

    assert proxy.bytes_put() == 1000
    pull(store, entries, tmp_path)
    assert files_of(tmp_path / "tree") == SMALL | LARGE


def test_an_interrupted_download_fetches_only_the_missing_chunks(store, proxy, tmp_path):
    entries, _ = push(store, make_tree(tmp_path / "source", LARGE))

    def fail_the_last_chunk(exchange):
        is_first = exchange.request.headers["Range"].startswith("bytes=0-")
        (s3_proxy.pass_on if is_first else error(400, "Interrupted"))(exchange)

    proxy.faults.add("GET", fail_the_last_chunk, times=2)
    assert pull(store, entries, tmp_path).failed
    assert not (tmp_path / "tree/big").exists()

    assert pull(store, entries, tmp_path).moved_bytes == 1000
    assert files_of(tmp_path / "tree") == LARGE


def listing(*keys, token=None):
    page = "".join(f"<Contents><Key>{k}</Key><Size>0</Size><ETag>e</ETag></Contents>" for k in keys)
    if token:
        page += (
            f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>"
        )
    data = f"<ListBucketResult>{page}</ListBucketResult>".encode()
    return lambda exchange: exchange.request.answer(200, data)


def test_a_listing_that_repeats_its_token_is_an_error_not_a_short_tree(store, proxy):
    proxy.faults.add("list-type", listing("theirs/a", token="again"))
    with pytest.raises(StoreError, match="repeats a page"):
        stored_tree(store, "theirs", Reporter())


def test_directories_and_staging_in_a_listing_are_no_files(store, proxy):
    keys = ("d/", "d/sub", "d/sub/file", ".s3compat_uploads/1/part")
    proxy.faults.add("list-type=2&prefix=$", listing(*keys))
    kinds = {entry.path: entry.kind for entry in stored_tree(store, "", Reporter())}
    assert kinds == {"d": "dir", "d/sub": "dir", "d/sub/file": "file"}
