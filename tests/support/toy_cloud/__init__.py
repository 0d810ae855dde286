"""A third cloud, to show what adding one takes: a folder like this, and one line in the registry.

Its API, its variables and its requests resemble neither RunPod's nor Vast's.
"""

from agent.core.records.pod_cloud import Effect, PodCloud, Way
from launcher.providers.description import Cloud

CLOUD = Cloud(
    title="Toy",
    pod=PodCloud(
        name="toy",
        id_variable="TOY_BOX",
        key_variable="TOY_BOX_TOKEN",
        api_variable="MAYFLY_TOY_API",
        default_api="https://toy.invalid",
        other_key_variables=("TOY_TOKEN",),
        ways=(
            Way(Effect.TERMINATE, "scrap", "POST", "/scrap", '{"box": "{pod}"}'),
            Way(Effect.STOP, "shelve", "POST", "/shelve", '{"box": "{pod}"}'),
        ),
    ),
    provider=f"{__name__}.provider:ToyProvider",
    key_variable="TOY_TOKEN",
    key_help="Toy's console: Tokens.",
    tells_credit=True,
)
