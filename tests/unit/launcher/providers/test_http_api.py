"""When the launcher calls a cloud again, and how long it waits first."""

import pytest
import requests

from launcher.providers.http_api import ApiError
from launcher.providers.runpod.api import RunPodApi
from launcher.providers.vast.api import VastApi
from tests.support.canned_http import CannedHttp
from tests.support.vast_stand_in import LEAST_GAP_S


@pytest.fixture
def http(world, monkeypatch):
    world.fleet.project.variables |= {"RUNPOD_API_KEY": "runpod-key", "VAST_API_KEY": "vast-key"}
    return CannedHttp(monkeypatch, world.clock)


@pytest.fixture
def runpod_api(world, http):
    return RunPodApi(world.fleet.project, world.clock)


@pytest.fixture
def vast_api(world, http):
    return VastApi(world.fleet.project, world.clock)


def test_an_uncertain_call_is_tried_five_times_with_growing_pauses(http, runpod_api):
    http.replies = [503, requests.ConnectionError(), 408, 500, 502]
    with pytest.raises(ApiError, match="502"):
        runpod_api.call("GET", "/pods")
    assert http.times == pytest.approx([0, 0.2, 0.6, 1.4, 3.0])


def test_a_create_is_repeated_only_after_a_429_and_its_capped_wait(http, runpod_api):
    http.replies = [(429, {"Retry-After": "7"}), (429, {"Retry-After": "9999"}), 503]
    with pytest.raises(ApiError, match="503"):
        runpod_api.call("POST", "/pods", {}, creates=True)
    assert http.times == [0, 7, 127]


@pytest.mark.parametrize(
    ("kind", "method", "path"),
    [
        ("create", "PUT", "/v0/asks/{}/"),
        ("destroy", "DELETE", "/v0/instances/{}/"),
        ("show", "GET", "/v0/instances/{}/"),
        ("list", "GET", "/v1/instances/"),
    ],
)
def test_calls_of_one_kind_keep_the_pace_that_vast_allows(http, vast_api, kind, method, path):
    vast_api.call(method, path.format(101))
    vast_api.call("POST", "/v0/bundles/")
    vast_api.call(method, path.format(102))
    assert http.times == [0, 0, LEAST_GAP_S[kind]]


def test_a_429_from_vast_is_followed_by_that_same_gap(http, vast_api):
    http.replies = [429]
    vast_api.call("PUT", "/v0/asks/101/", {}, creates=True)
    assert http.times == [0, LEAST_GAP_S["create"]]


def test_a_refusal_with_no_detail_does_not_quote_none(http, runpod_api):
    http.replies = [403]
    with pytest.raises(ApiError, match="403") as refusal:
        runpod_api.call("GET", "/pods")
    assert "None" not in str(refusal.value)
