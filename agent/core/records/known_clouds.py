"""Descriptions for a pod that got none, because it was started by hand or by an older launcher.

These are copies of what launcher/providers/ sends, and a test keeps them equal. A new cloud needs
no entry here, since only a launcher that describes it can start its pods.
"""

from __future__ import annotations

from agent.core.records.pod_cloud import from_text

_RUNPOD = """\
cloud|runpod|RUNPOD_POD_ID|RUNPOD_API_KEY|MAYFLY_RUNPOD_API|https://api.runpod.io|\
RUNPOD_S3_ACCESS_KEY RUNPOD_S3_SECRET
terminate|delete|DELETE|/v2/pods/{pod}
terminate|graphql_terminate|POST|/graphql|\
{"query": "mutation($id: String!) { podTerminate(input: {podId: $id}) }", \
"variables": {"id": "{pod}"}}
terminate|runpodctl_remove|COMMAND|runpodctl remove pod {pod}|RUNPOD_GRAPHQL_URL={api}/graphql
stop|stop|POST|/v2/pods/{pod}/action|{"action": "stop"}
stop|graphql_stop|POST|/graphql|\
{"query": "mutation($id: String!) { podStop(input: {podId: $id}) { id } }", \
"variables": {"id": "{pod}"}}
stop|runpodctl_stop|COMMAND|runpodctl stop pod {pod}|RUNPOD_GRAPHQL_URL={api}/graphql
cluster|delete_cluster|DELETE|/v2/clusters/{found}||/v2/pods/{pod}|cluster.id
end"""

_VAST = """\
cloud|vast|CONTAINER_ID|CONTAINER_API_KEY|MAYFLY_VAST_API|https://console.vast.ai|VAST_API_KEY
terminate|destroy|DELETE|/api/v0/instances/{pod}/
stop|stop|PUT|/api/v0/instances/{pod}/|{"state": "stopped"}
end"""

KNOWN_CLOUDS = {cloud.name: cloud for text in (_RUNPOD, _VAST) if (cloud := from_text(text))}
