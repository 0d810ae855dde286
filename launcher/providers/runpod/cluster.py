"""Instant Clusters on RunPod. To the rest of the launcher a cluster is one pod."""

import contextlib
from dataclasses import replace
from datetime import datetime
from typing import Any
from urllib.parse import quote

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.records.model import PodState
from launcher.base.errors import ConfigError, CreateUncertainError, ProviderError
from launcher.project.project import Project
from launcher.providers.base import POD_PREFIX, Order, Pod, Request
from launcher.providers.billing import Charge
from launcher.providers.http_api import ApiError
from launcher.providers.runpod.api import RunPodApi
from launcher.providers.runpod.billing import charges_of
from launcher.providers.runpod.orders import RunPodOrders
from launcher.providers.runpod.provider import as_pod, meaning_of

_ONLY_FOR_PODS = ("gpu", "cloud", "stopAt")


class RunPodClusterProvider:
    site = ""
    creates_at_once = 8

    def __init__(self, project: Project, clock: Clock = SYSTEM_CLOCK) -> None:
        self._api = RunPodApi(project, clock)
        self._orders = RunPodOrders(project, self._api, clock)

    def plan(self, order: Order) -> list[Request]:
        pod = order.settings.pod
        if not pod.send_account_key:
            raise ConfigError(
                "This cluster could not end itself: only DELETE /clusters ends one, and RunPod "
                "does not say that a pod's own key may call it. Give --send-account-key, best "
                "with a key made for this."
            )
        if pod.volume_size or pod.cloud != "secure":
            raise ConfigError("A cluster takes neither --volume-size nor --cloud community.")
        requests = self._orders.requests(order)
        if any("registry" in request.body for request in requests):
            raise ConfigError(
                "A cluster cannot pull a private image. Make it public, or name a stock image "
                "with --image."
            )
        return [replace(r, body=_as_cluster(r.body, pod.nodes)) for r in requests]

    def prepare(self, order: Order) -> None:
        self._orders.prepare(order)

    def create(self, request: Request) -> Pod:
        body = request.body
        try:
            reply = self._api.call(
                "POST", "/clusters", body, secrets=body["env"].values(), creates=True
            )
            cluster = _as_pod(reply)
        except ApiError as error:
            raise meaning_of(error) from None
        except (KeyError, TypeError):
            raise CreateUncertainError("RunPod's reply to the create names no cluster.") from None
        with contextlib.suppress(ProviderError):  # only the members tell their real price
            prices = [member.price_per_hour for member in self.members(cluster.id).values()]
            if len(prices) == body["compute"]["podCount"] and all(prices):
                return replace(cluster, price_per_hour=round(sum(prices), 4))
        return cluster

    def pods(self) -> list[Pod]:
        found = map(_as_pod, self._api.list_all("/clusters", "clusters"))
        return [cluster for cluster in found if cluster.name.startswith(POD_PREFIX)]

    def get(self, pod_id: str) -> Pod | None:
        reply = self._api.unless_gone("GET", _path(pod_id))
        return _as_pod(reply) if reply else None

    def members(self, cluster_id: str) -> dict[int, Pod]:
        rows = self._api.list_all(f"{_path(cluster_id)}/pods", "pods")
        return {row["cluster"]["rank"]: pod for row in rows if (pod := as_pod(row))}

    def charges(self, since: datetime, until: datetime) -> list[Charge]:
        return charges_of(self._api, "clusters", since, until)

    def move_deadline(self, pod_id: str, stop_at: datetime) -> None:
        raise ProviderError("A cluster has no deadline but its agents'.")

    def start(self, pod_id: str) -> None:
        raise ProviderError("A cluster cannot be started again, only deleted.")

    def stop(self, pod_id: str) -> None:
        raise ProviderError("A cluster cannot be stopped, only deleted.")

    def terminate(self, pod_id: str) -> None:
        self._api.unless_gone("DELETE", _path(pod_id))


def _path(cluster_id: str) -> str:
    return f"/clusters/{quote(cluster_id, safe='')}"


def _as_cluster(pod: dict[str, Any], nodes: int) -> dict[str, Any]:
    gpu = pod["gpu"]
    compute = {"gpuTypeId": gpu["id"], "gpuCountPerPod": gpu["count"], "podCount": nodes}
    container = {name: value for name, value in pod.items() if name not in _ONLY_FOR_PODS}
    return container | {"type": "TRAINING", "compute": compute}


def _as_pod(reply: dict[str, Any]) -> Pod:
    statuses = set(reply["pods"]["byStatus"])
    state: PodState = PodState.STARTING
    if "RUNNING" in statuses:
        state = PodState.RUNNING
    elif statuses and statuses <= {"EXITED", "ERROR", "TERMINATED"}:
        state = PodState.STOPPED
    host, _, port = (reply.get("primary") or {}).get("sshEndpoint", "").rpartition(":")
    return Pod(reply["id"], reply["name"], state, 0, host or None, int(port) if port else None)
