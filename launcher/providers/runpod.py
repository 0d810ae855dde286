"""Pods on RunPod."""

import contextlib
import ipaddress
import json
import re
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from agent import pod_env
from launcher.console import warn
from launcher.cuda import newest_cuda
from launcher.errors import ConfigError, CreateUncertainError, NoCapacityError, ProviderError
from launcher.image.inspection import cuda_of_image
from launcher.image.record import image_for
from launcher.project import Project
from launcher.providers.base import POD_PREFIX, Order, Pod, Request
from launcher.providers.runpod_api import RunPodApi, RunPodError
from launcher.providers.runpod_placement import (
    Offer,
    Place,
    choose_gpus,
    choose_places,
    resolve_data_centers,
)
from launcher.providers.runpod_registry import RegistryCredential

MOUNT_PATH = "/workspace"
STOPPED_DISK_PER_GB_HOUR = 0.20 / 730  # the list price is by the month
MAX_VARIABLES = 50
MAX_BODY_BYTES = 100_000

_STATES: dict[str, Literal["starting", "running", "stopped"]] = {
    "RUNNING": "running",
    "EXITED": "stopped",
    "ERROR": "stopped",
}


class RunPodProvider:
    site = ""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._api = RunPodApi(project)
        self._home_of = cache(self._api.data_center_of)
        self._cuda_of = cache(partial(cuda_of_image, project))
        self._credentials: dict[str, RegistryCredential] = {}

    def plan(self, order: Order) -> list[Request]:
        self._check_store()
        pod = order.settings.pod
        image, credential = self._image(order)
        min_cuda = newest_cuda([pod.min_cuda, self._cuda_of(image, credential.id is not None)])
        offers = choose_gpus(pod, self._gpus)
        wanted = (
            resolve_data_centers(pod.data_center, self._data_centers) if pod.data_center else []
        )
        volume = pod.volume or self._project.location.volume
        places = choose_places(pod, wanted, volume, self._home_of(volume) if volume else "")
        return [
            self._request(order, image, credential.id, min_cuda, offer, place)
            for place in places
            for offer in offers
        ]

    def prepare(self, order: Order) -> None:
        self._image(order)[1].create()

    def create(self, request: Request) -> Pod:
        try:
            return self._post(request.body)
        except RunPodError as error:
            if error.status not in (400, 422) or "stopat" not in str(error).lower():
                raise _meaning_of(error) from None
            if error.status == 400 and re.search("past|future", str(error)):
                raise ProviderError(f"{error} Set this machine's clock.") from None
        warn(
            "RunPod refused stopAt, so nothing at RunPod ends a pod whose agent never starts. "
            "Wait for the first heartbeat before you leave."
        )
        try:
            return self._post({name: v for name, v in request.body.items() if name != "stopAt"})
        except RunPodError as error:
            raise _meaning_of(error) from None

    def pods(self) -> list[Pod]:
        found = map(_pod, self._api.list_all("/pods", "pods"))
        return [pod for pod in found if pod and pod.name.startswith(POD_PREFIX)]

    def get(self, pod_id: str) -> Pod | None:
        reply = self._call_pod("GET", pod_id)
        return _pod(reply) if reply else None

    def move_deadline(self, pod_id: str, stop_at: datetime) -> None:
        self._api.call("PATCH", _path(pod_id), {"stopAt": _rfc3339(stop_at)})

    def stop(self, pod_id: str) -> None:
        self._api.call("POST", f"{_path(pod_id)}/action", {"action": "stop"})

    def terminate(self, pod_id: str) -> None:
        self._call_pod("DELETE", pod_id)

    @cached_property
    def _gpus(self) -> list[dict[str, Any]]:
        return self._api.list_all("/catalog/gpus", "gpus")

    @cached_property
    def _data_centers(self) -> list[str]:
        return [row["id"] for row in self._api.list_all("/catalog/datacenters", "dataCenters")]

    def _image(self, order: Order) -> tuple[str, RegistryCredential]:
        settings = order.settings.image
        image = image_for(self._project, settings, pushed=True)
        if image not in self._credentials:
            self._credentials[image] = RegistryCredential(
                self._api, self._project, image, settings.registry_auth
            )
        return image, self._credentials[image]

    def _check_store(self) -> None:
        address = self._project.address
        if not address.is_s3 or (_is_local(address.endpoint) and not _is_local(self._api.origin)):
            raise ConfigError(
                f"A RunPod pod cannot reach the store {address.endpoint or address.url} on this "
                "machine. Set RUNPOD_VOLUME_ID, RUNPOD_S3_ACCESS_KEY and RUNPOD_S3_SECRET for a "
                'network volume, or store = "s3://BUCKET/PREFIX" for any other S3 service.'
            )
        if address.session_token:
            warn("The store's keys are temporary. A run that outlasts them cannot save results.")

    def _request(
        self,
        order: Order,
        image: str,
        registry: str | None,
        min_cuda: str | None,
        offer: Offer,
        place: Place,
    ) -> Request:
        pod, env = order.settings.pod, dict(order.env)
        body: dict[str, Any] = {
            "name": order.name,
            "image": image,
            "gpu": {"id": offer.gpu.id, "count": pod.gpu_count},
            "cloud": pod.cloud.upper(),
            "disk": pod.disk,
            "stopAt": _rfc3339(order.stop_at(offer.price_per_hour)),
            "env": env,
        }
        env[pod_env.PRICE] = str(offer.price_per_hour)
        if offer.is_nvidia:
            env[pod_env.GPUS] = str(pod.gpu_count)
            if min_cuda:
                body["gpu"]["minCudaVersion"] = env[pod_env.MIN_CUDA] = min_cuda
        if registry:
            body["registry"] = registry
        if place.data_centers:
            body["dataCenterIds"] = list(place.data_centers)
        if place.volume:
            body["mounts"] = {"network": [{"volumeId": place.volume, "path": MOUNT_PATH}]}
            if place.volume == self._project.location.volume:
                env[pod_env.MOUNT] = MOUNT_PATH
        elif pod.volume_size:
            body["mounts"] = {"persistent": {"size": pod.volume_size, "path": MOUNT_PATH}}
            env |= {pod_env.WORK_DIR: f"{MOUNT_PATH}/mayfly", pod_env.KEEPS_DISK: "1"}
        if pod.send_account_key:
            env[pod_env.ACCOUNT_KEY] = self._api.key
        if self._api.origin != pod_env.DEFAULT_RUNPOD_API:
            env[pod_env.RUNPOD_API] = self._api.origin
        if len(env) > MAX_VARIABLES or len(json.dumps(body)) > MAX_BODY_BYTES:
            raise ConfigError(
                f"RunPod takes {MAX_VARIABLES} variables and 100 kB at most, Mayfly's own "
                f"{len(env) - len(order.settings.secrets)} included. List fewer or shorter secrets."
            )
        where = ", ".join(place.data_centers) or "any data centre"
        return Request(
            body,
            gpu=offer.gpu.name if pod.gpu_count == 1 else f"{pod.gpu_count} x {offer.gpu.name}",
            price_per_hour=offer.price_per_hour,
            keeps_disk=pod_env.KEEPS_DISK in env,
            place=f"RunPod, {where}" + (", volume mounted" if place.volume else ""),
        )

    def _post(self, body: dict[str, Any]) -> Pod:
        reply = self._api.call("POST", "/pods", body, secrets=body["env"].values())
        with contextlib.suppress(KeyError, TypeError):
            if pod := _pod(reply):
                stop_at = datetime.fromisoformat(body["stopAt"]) if "stopAt" in body else None
                return replace(pod, stop_at=stop_at)
        raise CreateUncertainError("RunPod's reply to the create request names no live pod.")

    def _call_pod(self, method: str, pod_id: str) -> Any:
        try:
            return self._api.call(method, _path(pod_id))
        except RunPodError as error:
            if error.status == 404:
                return None
            raise


def _path(pod_id: str) -> str:
    return f"/pods/{quote(pod_id, safe='')}"


def _rfc3339(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _meaning_of(error: RunPodError) -> ProviderError:
    if error.is_uncertain:
        return CreateUncertainError(str(error))
    return NoCapacityError(str(error)) if error.status in (400, 403) else error


def _pod(reply: dict[str, Any]) -> Pod | None:
    if reply["status"] == "TERMINATED":
        return None
    ssh = (reply.get("ssh") or {}).get("direct") or {}
    state = _STATES.get(reply["status"], "starting")
    price = reply.get("cost") or 0
    if state == "stopped":  # the API says 0, but a volume disk bills on
        disk = (reply.get("mounts") or {}).get("persistent") or {}
        price = price or disk.get("size", 0) * STOPPED_DISK_PER_GB_HOUR
    return Pod(reply["id"], reply["name"], state, price, ssh.get("host"), ssh.get("port"))


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return host == "localhost"
