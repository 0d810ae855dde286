"""A run's results are verified by their ETags and a listing, where the store gives those."""

import hashlib
import re

import pytest

from agent.core.store.opening import open_store
from agent.runtime.stop import INTERRUPTED
from tests.support import s3_proxy
from tests.support.clock import FakeClock
from tests.support.simulated_pod import SUCCEEDED, SimulatedPod
from tests.support.stores import SMALLEST_PART_BYTES
from tests.support.trees import noise
from tests.support.user import files_of

MANY = {f"samples/{n}.txt": f"sample {n}".encode() for n in range(150)}
LARGE = {"model.bin": noise(SMALLEST_PART_BYTES + 1000)}


@pytest.fixture
def save(s3, bucket, proxy, tmp_path, monkeypatch, quick_retries):
    """Saves a job's outputs, checks them, and returns the requests that the save made."""
    monkeypatch.setattr("agent.core.transfer.hashing.CHUNK_BYTES", SMALLEST_PART_BYTES)

    def requests_for(files, outcome=SUCCEEDED):
        pod = SimulatedPod(tmp_path, open_store(s3.address(bucket, proxy.url), FakeClock())).start()
        pod.write({f"output/{path}": data for path, data in files.items()})
        proxy.requests.clear()
        assert pod.finish(outcome) == []
        requests = [line for line, _ in proxy.requests]
        stored = s3.contents(bucket, "models/A/run/")
        assert {path: stored[f"models/A/run/{path}"] for path in files} == files
        assert files_of(pod.fetch()) == files
        return requests

    return requests_for


def claim_the_md5_and_drop(exchange):
    exchange.request.answer(200, b"", {"ETag": f'"{hashlib.md5(exchange.body).hexdigest()}"'})


def give_another_etag(exchange):
    """As a bucket with KMS does."""
    status, data, _ = exchange.forward()
    exchange.request.answer(status, data, {"ETag": f'"{"0" * 32}"'})


def test_a_small_result_takes_about_one_request(save):
    assert len(save(MANY)) <= 1.2 * len(MANY)


def test_a_large_result_is_not_read_back(save):
    assert not [line for line in save(LARGE) if re.match("GET .*model.bin", line)]


@pytest.mark.parametrize("fault", [claim_the_md5_and_drop, s3_proxy.corrupt_request])
@pytest.mark.parametrize(("files", "key"), [(MANY, "/99.txt"), (LARGE, "model.bin.*partNumber=1")])
def test_a_write_that_is_lost_or_damaged_is_sent_again(save, proxy, fault, files, key):
    rule = proxy.faults.add(f"PUT .*{key}", fault, times=1)
    save(files)
    assert rule.hits == 1


def test_what_an_etag_does_not_prove_is_read_back(save, proxy):
    proxy.faults.add("PUT .*/99.txt", give_another_etag)
    assert any(re.match("GET .*/99.txt", line) for line in save(MANY))


def test_without_a_listing_each_file_is_looked_up_and_none_is_sent_twice(save, proxy):
    proxy.faults.add("GET .*list-type", s3_proxy.error(500, "InternalError"))
    assert sum(bool(re.match("PUT .*/samples/.", line)) for line in save(MANY)) == len(MANY)


def test_a_pod_that_is_shutting_down_records_each_file_at_once(save):
    assert sum(bool(re.match("HEAD .*/samples/", line)) for line in save(MANY, INTERRUPTED)) >= 150
