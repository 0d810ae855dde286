"""The stand-in is as strict as the other tests rely on."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import requests

from tests.support import runpod_spec
from tests.support.processes import until
from tests.support.runpod_stand_in import ACCOUNT_KEY

POD = {"name": "pod", "image": "image", "gpu": {"id": "NVIDIA A40"}}


@pytest.fixture(autouse=True)
def _idle(runpod):
    runpod.will_start = lambda request: False


def call(runpod, key, method, path, body=None):
    headers = {"Authorization": f"Bearer {key}"}
    return requests.request(method, runpod.url + path, json=body, headers=headers).status_code


@pytest.mark.skipif(not runpod_spec.SPEC_FILE.exists(), reason="RunPod's spec is not at hand")
def test_requests_and_replies_that_break_the_spec_are_caught(runpod):
    assert call(runpod, ACCOUNT_KEY, "POST", "/v2/pods", POD | {"gpuCount": 1}) == 422
    assert "gpuCount" in runpod.violations.pop()
    assert runpod_spec.reply_violations("GET", "/v2/pods/x", 200, {"id": "x"})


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
    assert pod.billed_s == pod.billed_s > 0.4


def test_runpods_own_client_can_stop_and_terminate_a_pod(user, runpod):
    stopped, terminated = runpod.create(POD), runpod.create(POD)
    script = (
        f"import runpod; runpod.api_key = {ACCOUNT_KEY!r}; "
        f"runpod.stop_pod({stopped.id!r}); runpod.terminate_pod({terminated.id!r})"
    )
    env = user.env | {"RUNPOD_API_BASE_URL": runpod.url}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert (stopped.status, terminated.status) == ("EXITED", "TERMINATED")
