"""HTTP calls from a pod to its cloud."""

from __future__ import annotations

from typing import Any

import requests

from agent import USER_AGENT
from agent.core.records.pod_env import PodEnv

TIMEOUT_S = 15


def send(method: str, url: str, key: str, body: object = None) -> requests.Response:
    headers = {"Authorization": f"Bearer {key}", "User-Agent": USER_AGENT}
    return requests.request(method, url, headers=headers, json=body, timeout=TIMEOUT_S)


def read(pod: PodEnv, path: str) -> Any:
    """Returns the JSON at a path of the API. The account's key is preferred, as it may see more."""
    keys = pod.provider_keys
    reply = send("GET", pod.api + path, keys.get("account_key") or keys.get("pod_key", ""))
    reply.raise_for_status()
    return reply.json()
