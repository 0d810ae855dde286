"""What only RunPod tells a pod about itself. A pod can end without any of it."""

from __future__ import annotations

from agent.clouds import api
from agent.core.records.pod_env import PodEnv

NAME = "runpod"


def own_price(pod: PodEnv) -> float:
    return float(api.read(pod, f"/v2/pods/{pod.pod_id}")["cost"])


def nodes_that_are_down(pod: PodEnv) -> set[int]:
    cluster_id = api.read(pod, f"/v2/pods/{pod.pod_id}")["cluster"]["id"]
    members = api.read(pod, f"/v2/clusters/{cluster_id}/pods")["pods"]
    up = (m for m in members if m["status"] not in ("EXITED", "ERROR", "TERMINATED"))
    ranks = {member["cluster"]["rank"] for member in up}
    return set() if None in ranks else set(range(pod.nodes)) - ranks
