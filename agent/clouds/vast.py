"""What a Vast.ai instance asks of Vast. entrypoint-self-terminate.sh has the same ladder."""

from __future__ import annotations

from agent.clouds.termination import Rung, arrange, with_each_key
from agent.core.records import pod_env
from agent.core.records.pod_env import PodEnv


def ladder(pod: PodEnv, keep_disk: bool) -> list[Rung]:
    origin = pod.get(pod_env.VAST_API, pod_env.DEFAULT_VAST_API).rstrip("/")
    url = f"{origin}/api/v0/instances/{pod.pod_id}/"
    destroy = with_each_key(pod, "destroy", "DELETE", url)
    stop = with_each_key(pod, "stop", "PUT", url, {"state": "stopped"})
    return arrange(destroy, stop, keep_disk)
