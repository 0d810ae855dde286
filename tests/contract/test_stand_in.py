"""The stand-ins are as strict as the other tests rely on."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import requests

from tests.support import runpod_spec, vast_spec, vast_stand_in
from tests.support.processes import until
from tests.support.runpod_stand_in import ACCOUNT_KEY, RunPodStandIn

POD = {"name": "pod", "image": "image", "gpu": {"id": "NVIDIA A40"}}
INSTANCE = {"image": "image", "runtype": "args"}


@pytest.fixture
def runpod(tmp_path):
    """Unlike the usual fixture, this one needs no store."""
    stand_in = RunPodStandIn(tmp_path / "pods")
    stand_in.will_start = lambda request: False
    yield stand_in
    stand_in.close()
    assert stand_in.violations == []


@pytest.fixture
def vast(tmp_path):
    stand_in = vast_stand_in.VastStandIn(tmp_path / "instances")
    stand_in.will_start = lambda request: False
    stand_in.least_gap_s.clear()
    yield stand_in
    stand_in.close()
    assert stand_in.violations == []


def send(stand_in, method, path, body=None, key=None):
    is_vast = isinstance(stand_in, vast_stand_in.VastStandIn)
    key = key or (vast_stand_in.ACCOUNT_KEY if is_vast else ACCOUNT_KEY)
    headers = {"Authorization": f"Bearer {key}"}
    return requests.request(
        method, stand_in.url + path, json=body, headers=headers, allow_redirects=False
    )


def call(stand_in, key, method, path, body=None):
    return send(stand_in, method, path, body, key).status_code


def search(vast, **query):
    return send(vast, "POST", "/api/v0/bundles/", query).json()["offers"]


def rent(vast, offer_id, **fields):
    return send(vast, "PUT", f"/api/v0/asks/{offer_id}/", INSTANCE | fields)


def show(vast, pod):
    return send(vast, "GET", f"/api/v0/instances/{pod.id}/").json()["instances"]


@pytest.mark.skipif(not runpod_spec.SPEC_FILE.exists(), reason="RunPod's spec is not at hand")
def test_requests_and_replies_that_break_the_spec_are_caught(runpod):
    assert call(runpod, ACCOUNT_KEY, "POST", "/v2/pods", POD | {"gpuCount": 1}) == 422
    assert "gpuCount" in runpod.violations.pop()
    assert runpod_spec.reply_violations("GET", "/v2/pods/x", 200, {"id": "x"})
    for query in ("includeClusterPods=True", "limit=5"):
        assert call(runpod, ACCOUNT_KEY, "GET", f"/v2/pods?{query}") == 422
        assert query.split("=")[0] in runpod.violations.pop()


def test_a_pods_key_reaches_only_that_pod(runpod):
    own, other = runpod.create(POD), runpod.create(POD)
    assert call(runpod, own.key, "DELETE", f"/v2/pods/{other.id}") == 403
    assert call(runpod, own.key, "POST", "/v2/pods", POD) == 403
    assert call(runpod, own.key, "DELETE", f"/v2/pods/{own.id}") == 204


def test_a_container_that_exits_is_restarted_and_billed_until_its_stop_at(runpod):
    runpod.pod_env |= {"MAYFLY_PROVIDER": "local", "MAYFLY_PYTHON": "false"}
    pod = runpod.create(POD)
    pod.start()
    until(lambda: pod.starts >= 3)
    pod.request = POD | {"stopAt": (datetime.now(UTC) + timedelta(seconds=0.1)).isoformat()}
    until(lambda: pod.ended_by == "stopAt")
    billed_s = pod.billed_s
    assert pod.billed_s == billed_s > 0.4, "a stopped pod's bill no longer grows"


def test_runpods_own_client_can_stop_and_terminate_a_pod(user, runpod):
    stopped, terminated = runpod.create(POD), runpod.create(POD)
    script = (
        f"import runpod; runpod.api_key = {ACCOUNT_KEY!r}; "
        f"runpod.stop_pod({stopped.id!r}); runpod.terminate_pod({terminated.id!r})"
    )
    env = user.env | {"RUNPOD_API_BASE_URL": runpod.url}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert (stopped.status, terminated.status) == ("EXITED", "TERMINATED")


def test_runpods_catalogue_and_creates_agree_on_stock(runpod):
    def a40(filters=""):
        path = f"/v2/catalog/gpus?include=AVAILABILITY&product=POD{filters}"
        return next(gpu for gpu in send(runpod, "GET", path).json()["gpus"] if gpu["name"] == "A40")

    runpod.sell_out("NVIDIA A40")
    assert call(runpod, ACCOUNT_KEY, "POST", "/v2/pods", POD) == 400
    runpod.stock["NVIDIA A40", "AP-JP-1"] = "LOW"
    assert send(runpod, "POST", "/v2/pods", POD).json()["dataCenterId"] == "AP-JP-1"
    assert a40("&countryCodes=JP,SE&minCudaVersion=12")["availability"] == "LOW"
    for narrowed in ("countryCodes=US", "count=9", "cloud=COMMUNITY", "minCudaVersion=13.1"):
        assert a40(f"&{narrowed}")["availability"] == "NONE"
    assert call(runpod, ACCOUNT_KEY, "GET", "/v2/catalog/gpus?include=AVAILABILITY") == 400
    assert send(runpod, "GET", "/v2/catalog/datacenters?include=GPU_AVAILABILITY").ok


def test_a_runpod_pod_gets_its_template_keys_port_and_volume(runpod):
    runpod.image_entrypoint = []  # so that `args` alone is the command
    runpod.ssh_keys.append("ssh-ed25519 old")
    send(runpod, "PUT", "/v2/account/ssh-keys", {"keys": ["ssh-ed25519 new"]})
    volume = {"name": "new", "size": 10, "dataCenter": "EUR-IS-1"}
    mount = {
        "volumeId": send(runpod, "POST", "/v2/network-volumes", volume).json()["id"],
        "path": "/v",
    }
    template = send(runpod, "GET", "/v2/catalog/templates").json()["templates"][0]
    request = {
        "name": "pod",
        "gpu": POD["gpu"],
        "templateId": template["id"],
        "args": "sh -c 'echo $PUBLIC_KEY'",
    }
    send(runpod, "POST", "/v2/pods", request | {"mounts": {"network": [mount]}})
    runpod.stock_image = True
    runpod.pod.start()

    until(lambda: runpod.pod.output().startswith("ssh-ed25519 new\n"))
    shown = send(runpod, "GET", f"/v2/pods/{runpod.pod.id}").json()
    assert (shown["image"], shown["dataCenterId"]) == (template["image"], "EUR-IS-1")
    assert runpod.pod.environment()["MAYFLY_SSH_LISTEN"] == "{host}:{port}".format(
        **shown["ssh"]["direct"]
    )
    runpod.public_ports = False
    assert runpod.pod.document()["ssh"] == {"proxy": shown["ssh"]["proxy"], "direct": None}


def test_runpods_rate_limit_is_for_each_key(runpod):
    runpod.rate_limit, pod = 2, runpod.create(POD)
    replies = [send(runpod, "GET", "/v2/templates") for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert replies[0].headers["RateLimit"] == '"minute";r=1;t=60'
    assert int(replies[2].headers["Retry-After"]) > 1
    assert call(runpod, pod.key, "GET", f"/v2/pods/{pod.id}") == 200


def test_a_cluster_ends_only_as_a_whole(runpod):
    compute = {"gpuTypeId": "NVIDIA A40", "gpuCountPerPod": 4, "podCount": 2}
    request = {"name": "both", "image": "image", "type": "TRAINING", "compute": compute}
    cluster = runpod.clusters[send(runpod, "POST", "/v2/clusters", request).json()["id"]]
    member, path = cluster.members[1], f"/v2/clusters/{cluster.id}"

    assert [member.environment()[name] for name in ("NODE_RANK", "WORLD_SIZE")] == ["1", "8"]
    assert send(runpod, "GET", "/v2/pods").json()["pods"] == []
    for listing in ("/v2/pods?includeClusterPods=true", f"{path}/pods"):
        assert len(send(runpod, "GET", listing).json()["pods"]) == 2
    assert call(runpod, member.key, "DELETE", f"/v2/pods/{member.id}") == 409
    terminate = {"query": f'mutation {{ podTerminate(input: {{podId: "{member.id}"}}) }}'}
    assert "errors" in send(runpod, "POST", "/graphql", terminate, member.key).json()
    cluster.members[0].end("ERROR", "lost host")
    assert send(runpod, "GET", path).json()["pods"]["byStatus"] == {"ERROR": 1, "PROVISIONING": 1}
    assert call(runpod, member.key, "DELETE", path) == 403
    runpod.pod_key_may.add("cluster")
    assert call(runpod, member.key, "DELETE", path) == 204
    assert (cluster.ended_by, runpod.billing()) == ("delete by pod", [])
    assert send(runpod, "GET", "/v2/clusters").json()["clusters"] == []


@pytest.mark.skipif(not vast_spec.SPEC_FILE.exists(), reason="Vast's spec is not at hand")
def test_requests_and_replies_that_break_vasts_spec_are_caught(vast):
    assert rent(vast, 101, lable="misspelt").status_code == 400
    assert "lable" in vast.violations.pop()
    assert vast_spec.reply_violations("GET", "/api/v0/instances/1/", 200, {"instances": []})


def test_vast_turns_away_wrong_paths_wrong_keys_and_haste(vast):
    assert send(vast, "PUT", "/api/v0/asks/101", INSTANCE).status_code == 308
    assert "slash" in vast.violations.pop()
    assert send(vast, "GET", "/api/v0/instances/").status_code == 410
    refused = send(vast, "GET", "/api/v0/users/current/", key="wrong")
    assert (refused.status_code, refused.json()["error"]) == (404, "auth_error")
    vast.least_gap_s["create"] = 60
    first, second = rent(vast, 101), rent(vast, 102)
    assert (first.status_code, second.status_code, vast.too_soon) == (200, 429, 1)
    assert "Retry-After" not in second.headers
    assert vast.pod.offer["id"] == 101


def test_vasts_search_filters_prices_and_orders(vast):
    assert [o["geolocation"] for o in search(vast, geolocation={"in": ["CA"]})] == ["Quebec, CA"]
    query = {"gpu_name": {"eq": "RTX 4090"}, "order": [["dph_total", "asc"]], "limit": 1}
    assert search(vast, **query)[0]["verification"] == "unverified"
    query |= {"verified": {"eq": True}, "rentable": {"eq": True}, "reliability": {"gte": 0.9}}
    (best,) = search(vast, **query, type="bid", allocated_storage=40)
    assert (best["id"], best["dph_total"]) == (102, pytest.approx(0.16 + 0.01))
    rent(vast, 102)
    assert search(vast, **query, type="on-demand")[0]["id"] == 101
    assert "no_such_ask" in rent(vast, 102).text
    assert send(vast, "POST", "/api/v0/bundles/", {"vram": {"gte": 1}}).status_code == 400


def test_vast_refuses_a_create_beyond_its_limits(vast):
    for fields in (
        {"env": "-e A=1"},
        {"env": {"A": "x" * 257}},
        {"env": {f"A{n}": "x" * 250 for n in range(140)}},
        {"args": ["x" * 4000]},
    ):
        assert rent(vast, 101, **fields).status_code == 400
    assert rent(vast, 101, price=0.01, cancel_unavail=True).status_code == 410
    assert vast.pods == {}
    vast.violations.clear()


def test_vast_lists_in_pages_and_an_instances_key_reaches_only_itself(vast):
    own, other, _ = (vast.create(offer_id, INSTANCE) for offer_id in (101, 102, 109))
    first = send(vast, "GET", "/api/v1/instances/").json()
    last = send(vast, "GET", f"/api/v1/instances/?after_token={first['next_token']}").json()
    assert {str(row["id"]) for row in first["instances"] + last["instances"]} == set(vast.pods)
    assert last["next_token"] is None

    assert "auth_error" in send(vast, "DELETE", f"/api/v0/instances/{other.id}/", key=own.key).text
    assert call(vast, own.key, "DELETE", f"/api/v0/instances/{own.id}/") == 200
    assert show(vast, own) is None
    assert "no_such_instance" in send(vast, "DELETE", f"/api/v0/instances/{own.id}/").text


def test_an_instance_restarts_and_keeps_its_disk_when_outbid(vast):
    vast.stock_image, vast.will_start = True, lambda request: True
    script = "echo $CONTAINER_ID >> starts"
    rent(vast, 101, onstart="sh", args=["-c", script], env={"-p 22:22": "1"}, price=0.2)
    pod = vast.pod
    until(lambda: pod.starts >= 2)
    assert show(vast, pod)["ports"]["22/tcp"][0]["HostPort"] == str(pod.ssh_port)

    pod.outbid()
    shown = show(vast, pod)
    assert (shown["actual_status"], shown["intended_status"]) == ("exited", "stopped")
    assert (pod.container_disk / "starts").read_text().startswith(pod.id)
    send(vast, "PUT", f"/api/v0/instances/{pod.id}/", {"state": "running"})
    assert vast.billing() == [pod]


def test_a_vast_templates_own_mode_runs_no_entrypoint(vast):
    vast.will_start = lambda request: True
    template = send(vast, "GET", "/api/v0/template/").json()["templates"][0]
    send(vast, "PUT", "/api/v0/asks/101/", {"template_hash_id": template["hash_id"]})
    assert (vast.pod.status, vast.pod.process) == ("RUNNING", None)
    assert vast.pod.environment()["DATA"] == "/data"
    assert send(vast, "POST", "/api/v0/ssh/", {"ssh_key": "ssh-ed25519 key"}).ok
    assert send(vast, "GET", "/api/v0/ssh/").json()[0]["key"] == "ssh-ed25519 key"
    assert send(vast, "GET", "/api/v0/users/current/").json()["credit"] == vast.credit
