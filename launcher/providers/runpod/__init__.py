"""Pods, clusters and volumes at RunPod."""

import json
import re

from agent.core.records.pod_cloud import COMMAND, Effect, PodCloud, Way
from launcher.providers.description import Cloud

MOUNT_PATH = "/workspace"

_POD = "/v2/pods/{pod}"
_RUNPODCTL_VARIABLES = "RUNPOD_GRAPHQL_URL={api}/graphql"


def _graphql(effect: Effect, name: str, mutation: str) -> Way:
    body = {"query": f"mutation($id: String!) {{ {mutation} }}", "variables": {"id": "{pod}"}}
    return Way(effect, name, "POST", "/graphql", json.dumps(body))


def _runpodctl(effect: Effect, verb: str) -> Way:
    command = f"runpodctl {verb} pod {{pod}}"
    return Way(effect, f"runpodctl_{verb}", COMMAND, command, _RUNPODCTL_VARIABLES)


CLOUD = Cloud(
    title="RunPod",
    pod=PodCloud(
        name="runpod",
        id_variable="RUNPOD_POD_ID",
        key_variable="RUNPOD_API_KEY",
        api_variable="MAYFLY_RUNPOD_API",
        default_api="https://api.runpod.io",
        other_key_variables=("RUNPOD_S3_ACCESS_KEY", "RUNPOD_S3_SECRET"),
        ways=(
            Way(Effect.TERMINATE, "delete", "DELETE", _POD),
            _graphql(Effect.TERMINATE, "graphql_terminate", "podTerminate(input: {podId: $id})"),
            _runpodctl(Effect.TERMINATE, "remove"),
            Way(Effect.STOP, "stop", "POST", f"{_POD}/action", '{"action": "stop"}'),
            _graphql(Effect.STOP, "graphql_stop", "podStop(input: {podId: $id}) { id }"),
            _runpodctl(Effect.STOP, "stop"),
            # RunPod refuses to delete a cluster's member as a pod.
            Way(
                Effect.DELETE_CLUSTER,
                "delete_cluster",
                "DELETE",
                "/v2/clusters/{found}",
                lookup_path=_POD,
                lookup_field="cluster.id",
            ),
        ),
    ),
    provider=f"{__name__}.provider:RunPodProvider",
    key_variable="RUNPOD_API_KEY",
    key_help="RunPod's console: Settings, API Keys. It needs read and write access.",
    key_finder=f"{__name__}.api:key_in_profile",
    cluster_provider=f"{__name__}.cluster:RunPodClusterProvider",
    volume_mount=MOUNT_PATH,
    disk_gb_per_cpu=10,
    has_data_centers=True,
    has_deadline=True,
    secret_reference=re.compile(r"\{\{\s*RUNPOD_SECRET_[\w.-]+\s*\}\}"),
    reserved_prefix="RUNPOD",
    retiring_ways=("graphql_terminate", "graphql_stop", "runpodctl_remove", "runpodctl_stop"),
    known_to_old_agents=True,
)
