"""The names of the rungs, which `launcher doctor --live` reports."""

import pytest

from agent.clouds import own_pod
from agent.clouds.ladder import ladder
from agent.core.records.pod_env import PodEnv

RUNPOD = {"RUNPOD_POD_ID": "p1", "RUNPOD_API_KEY": "key"}
VAST = {"MAYFLY_PROVIDER": "vast", "CONTAINER_ID": "1", "CONTAINER_API_KEY": "key"}
CLUSTER = RUNPOD | {"MAYFLY_POD_NODES": "2", "MAYFLY_ACCOUNT_KEY": "key"}
TERMINATE = ["delete_with_pod_key", "graphql_terminate_with_pod_key", "runpodctl_remove"]
STOP = ["stop_with_pod_key", "graphql_stop_with_pod_key", "runpodctl_stop"]


@pytest.mark.parametrize(
    ("variables", "keep_disk", "names"),
    [
        (RUNPOD, False, [*TERMINATE, STOP[0]]),
        (RUNPOD, True, [*STOP, *TERMINATE]),
        (CLUSTER, True, ["delete_cluster_with_pod_key", "delete_cluster_with_account_key"]),
        (VAST, False, ["destroy_with_pod_key", "stop_with_pod_key"]),
    ],
)
def test_rungs_keep_their_released_names(monkeypatch, variables, keep_disk, names):
    monkeypatch.setattr("shutil.which", lambda program: f"/bin/{program}")
    assert [rung.name for rung in ladder(PodEnv(variables), keep_disk)] == names


def test_only_a_single_pod_at_runpod_is_told_its_price(monkeypatch):
    monkeypatch.setattr("agent.clouds.api.read", lambda pod, path: {"cost": 0.4})
    assert [own_pod.own_price(PodEnv(v)) for v in (RUNPOD, CLUSTER, VAST, {})] == [0.4, *[None] * 3]
