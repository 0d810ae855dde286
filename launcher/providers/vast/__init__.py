"""Instances at Vast.ai."""

import re

from agent.core.records.pod_cloud import Effect, PodCloud, Way
from launcher.providers.description import Cloud

_INSTANCE = "/api/v0/instances/{pod}/"

CLOUD = Cloud(
    title="Vast",
    pod=PodCloud(
        name="vast",
        id_variable="CONTAINER_ID",
        key_variable="CONTAINER_API_KEY",
        api_variable="MAYFLY_VAST_API",
        default_api="https://console.vast.ai",
        other_key_variables=("VAST_API_KEY",),
        ways=(
            Way(Effect.TERMINATE, "destroy", "DELETE", _INSTANCE),
            Way(Effect.STOP, "stop", "PUT", _INSTANCE, '{"state": "stopped"}'),
        ),
    ),
    provider=f"{__name__}.provider:VastProvider",
    key_variable="VAST_API_KEY",
    key_help="Vast.ai's console: Keys.",
    key_finder=f"{__name__}.api:key_in_file",
    takes_bids=True,
    tells_credit=True,
    # The cheapest hosts are often those that take an hour to pull an image, or drop out.
    floors={"min_reliability": 0.95, "min_bandwidth": 128},
    template_id=re.compile(r"[0-9a-f]{32}"),
    known_to_old_agents=True,
)
