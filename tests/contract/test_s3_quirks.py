"""The store keeps its promises while RunPod's S3 API does all that users report of it."""

import pytest

from agent.core.errors import MissingObjectError, RefusedError, StoreError
from agent.core.store.base import put_bytes
from agent.core.store.opening import open_store
from launcher.doctor.missing_key import missing_key_finding
from launcher.runs import catalogue
from tests.support import s3_proxy, s3_quirks
from tests.support.clock import FakeClock
from tests.support.s3_proxy import error


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def said():
    return []


@pytest.fixture
def store(s3, bucket, proxy, clock, said):
    return open_store(s3.address(bucket, proxy.url), clock, said.append)


def files_in(listing):
    return sorted(item.key for item in listing if not item.key.endswith("/"))


def test_a_missing_key_is_missing_to_every_request(store, proxy):
    assert (store.get("absent"), store.stat("absent"), store.delete("absent")) == (
        None,
        None,
        False,
    )
    with pytest.raises(MissingObjectError):
        list(store.read("absent", 0, 1))
    put_bytes(store, "source", b"x")
    proxy.faults.add("PUT .*target", lambda x: x.request.answer(*s3_quirks.NOT_FOUND))
    with pytest.raises(MissingObjectError):
        store.copy("source", "target")
    assert proxy.quirks.hits[s3_quirks.MISSING_IS_INVALID] == 3


def test_another_invalid_argument_is_never_taken_for_a_missing_key(store, proxy):
    put_bytes(store, "there", b"x")
    proxy.faults.add("(GET|DELETE) .*/(there|absent)", error(400, "InvalidArgument"))
    proxy.faults.add("HEAD", error(400))
    assert (store.get("absent"), store.stat("absent"), store.stat("there").size) == (None, None, 1)
    for ask in (store.get, store.delete):
        with pytest.raises(RefusedError, match="400 InvalidArgument"):
            ask("there")


def test_doctor_says_how_a_missing_key_is_answered(store, proxy):
    finding = missing_key_finding(store)
    assert finding.status == "ok"
    assert "400 InvalidArgument to GET, 403 to HEAD" in finding.detail
    proxy.faults.add("GET .*/absent$", error(409, "Conflict"))
    assert missing_key_finding(store).status == "failed"


@pytest.mark.parametrize("inside", ["", "/under/a/prefix"])
def test_a_listing_that_ignores_its_prefix_shows_nothing_outside(s3, bucket, proxy, store, inside):
    put_bytes(store, "another/store/of/a/longer/name/a/1", b"")
    store = open_store(s3.address(bucket + inside, proxy.url))
    for key in ("a/1", "a/b/2", "ab/3", "top"):
        put_bytes(store, key, b"")
    assert files_in(store.walk("a")) == files_in(store.glance("a", 100)) == ["a/1", "a/b/2"]
    assert proxy.quirks.hits[s3_quirks.PREFIX_IS_IGNORED] == 2


def test_a_key_that_head_refuses_is_not_looked_for_on_one_page_of_the_whole_volume(store, proxy):
    put_bytes(store, "z", b"x")
    proxy.faults.add("HEAD", error(403))
    assert store.stat("z").size == 1
    assert not proxy.quirks.hits[s3_quirks.PREFIX_IS_IGNORED]


def test_a_listing_waits_for_checksums_for_minutes_and_says_so(
    s3, bucket, store, proxy, clock, said
):
    s3.client.put_object(Bucket=bucket, Key="from/the/mount", Body=b"x")
    proxy.quirks.repeats = 20
    assert (store.glance("from", 100), clock.elapsed_s) == ([], 0)
    assert files_in(store.walk("from")) == ["from/the/mount"]
    assert clock.elapsed_s > 120
    assert len(said) == 1


def test_a_listing_that_never_gets_on_fails_in_the_end(s3, bucket, store, proxy, clock):
    s3.client.put_object(Bucket=bucket, Key="from/the/mount", Body=b"x")
    proxy.quirks.repeats = 1000
    with pytest.raises(StoreError, match="repeats a page"):
        list(store.walk("from"))
    assert clock.elapsed_s < 200


def test_a_listing_that_is_slow_to_answer_is_waited_for(s3, bucket, proxy, said, monkeypatch):
    monkeypatch.setattr("agent.core.store.s3.STALL_TIMEOUT_S", 0.3)
    store = open_store(s3.address(bucket, proxy.url), FakeClock(), said.append)

    def slowly(exchange):
        proxy.closing.wait(0.6)
        s3_proxy.pass_on(exchange)

    proxy.faults.add("list-type", slowly)
    assert (list(store.walk("a")), len(said)) == ([], 1)


def test_a_fresh_run_is_found_though_its_folder_is_not_listed(store):
    for run_id in ("entered", "removed"):
        catalogue.enter(store, run_id)
    put_bytes(store, "runs/entered/launch.json", b"{}")
    assert list(store.children("runs")) == []
    assert catalogue.run_ids(store) == ["entered"]
    assert files_in(store.children("runs/entered")) == ["runs/entered/launch.json"]
