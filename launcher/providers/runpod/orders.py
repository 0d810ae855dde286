"""Turns an order into RunPod's requests, for a pod or for a cluster."""

import json
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from typing import Any
from urllib.parse import quote

from cachetools.func import ttl_cache

from agent.core.clock import Clock
from agent.core.records import pod_cloud, pod_env
from launcher.base.errors import ConfigError
from launcher.image import bootstrap
from launcher.image.cuda import GpuNeeds
from launcher.image.gpu_needs import gpu_needs
from launcher.image.inspection import ImageFacts, inspect_image
from launcher.image.record import image_for, require_real_tag
from launcher.project.project import Project
from launcher.project.schema import PodSettings
from launcher.providers.base import Order, Request
from launcher.providers.cloud import require_reachable_store, template_named
from launcher.providers.gpu_fit import check_named, explain_shortage
from launcher.providers.offers import OFFERS_STAY_FRESH_S, Template
from launcher.providers.runpod import CLOUD, MOUNT_PATH
from launcher.providers.runpod.api import RunPodApi
from launcher.providers.runpod.placement import (
    Choice,
    PodLocation,
    cards_named,
    choices,
    choose_places,
    cpu_choices,
    wanted_data_centers,
    worth_trying,
)
from launcher.providers.runpod.registry import RegistryCredential

MAX_VARIABLES = 50
MAX_BODY_BYTES = 100_000


class RunPodOrders:
    def __init__(self, project: Project, api: RunPodApi, clock: Clock) -> None:
        self._project, self._api = project, api
        self._home_of = cache(api.data_center_of)
        self._inspect = cache(partial(inspect_image, project))
        self._credential = cache(partial(RegistryCredential, api, project))
        self._template = cache(self._find_template)
        for_a_moment = ttl_cache(ttl=OFFERS_STAY_FRESH_S, timer=clock.monotonic)
        self._catalogue = for_a_moment(self._read_catalogue)
        self._cpu_catalogue = for_a_moment(self._read_cpu_catalogue)

    def choices(self, pod: PodSettings, needs: GpuNeeds) -> tuple[list[Choice], list[str]]:
        """Returns the GPUs that fit, and the data centres that they are limited to, if any."""
        if pod.interruptible:
            raise ConfigError("RunPod has no interruptible pods. Use --provider vast.")
        if pod.min_reliability or pod.min_bandwidth:
            self._project.reporter.warn(
                "RunPod tells neither reliability nor bandwidth, so those filters let it pass."
            )
        places = self._wanted_places(pod)
        catalogue = self._catalogue(pod.nodes > 1, pod.gpu_count, pod.cloud, needs.cuda)
        check_named(cards_named(pod, catalogue), needs, self._project.reporter)
        found = choices(pod, catalogue, places or ())
        found = [choice for choice in found if needs.allows(choice.offer.compute_capability)]
        return ([], []) if places is None else (found, places)

    def requests(self, order: Order) -> list[Request]:
        """Returns requests for a pod. The provider of clusters converts their bodies."""
        require_reachable_store(self._project, self._api.origin, CLOUD.title)
        pod, (container, facts) = order.settings.pod, self._container(order)
        if pod.cpus:
            needs, (found, data_centers) = GpuNeeds(), self._cpu_choices(pod)
        else:
            image = container["image"]
            needs = order.gpu_needs or gpu_needs(self._project, order.settings, image, facts)
            found, data_centers = self.choices(pod, needs)
            explain_shortage([choice.offer for choice in found], needs, self._project.reporter)
            found = worth_trying(pod, found)
        volume = pod.volume or self._project.location.volume
        places = choose_places(pod, data_centers, volume, self._home_of(volume) if volume else "")
        requests = [
            self._request(order, container, facts, needs, choice.within(place.data_centers), place)
            for place in places
            for choice in found
        ]
        # What is sold out is still asked for in the end, since the catalogue can lag.
        return sorted(requests, key=lambda r: bool(r.offer and r.offer.is_sold_out))

    def prepare(self, order: Order) -> None:
        _, credential, facts = self._image(order)
        credential.create()
        if not facts.has_agent:
            bootstrap.put_agent(self._project, order.settings)

    def templates(self) -> list[Template]:
        rows = self._api.list_all("/templates", "templates")
        rows += self._api.list_all("/catalog/templates", "templates")
        return [_template(row) for row in rows if not row["serverless"]]

    @cached_property
    def _data_centers(self) -> list[str]:
        return [row["id"] for row in self._api.list_all("/catalog/datacenters", "dataCenters")]

    def _wanted_places(self, pod: PodSettings) -> list[str] | None:
        """Empty for anywhere, and None for nowhere."""
        return wanted_data_centers(pod, self._data_centers) if pod.data_center or pod.region else []

    def _cpu_choices(self, pod: PodSettings) -> tuple[list[Choice], list[str]]:
        if (places := self._wanted_places(pod)) is None:
            return [], []
        return cpu_choices(pod, self._cpu_catalogue(pod.cpus), places), places

    def _read_cpu_catalogue(self, count: int) -> list[dict[str, Any]]:
        query = {"include": "AVAILABILITY", "product": "POD", "vcpuCount": str(count)}
        return self._api.list_all("/catalog/cpus", "cpus", query)

    def _read_catalogue(
        self, for_cluster: bool, count: int, cloud: str, min_cuda: str | None
    ) -> list[dict[str, Any]]:
        query = {"include": "AVAILABILITY", "product": "CLUSTER" if for_cluster else "POD"}
        query |= {"count": str(count), "cloud": cloud.upper()}
        query |= {"minCudaVersion": min_cuda} if min_cuda else {}
        return self._api.list_all("/catalog/gpus", "gpus", query)

    def _find_template(self, name: str) -> Template:
        by_id = self._api.unless_gone("GET", f"/templates/{quote(name.strip(), safe='')}")
        return _template(by_id) if by_id else template_named(name, self.templates(), "RunPod")

    def _image(self, order: Order) -> tuple[str, RegistryCredential, ImageFacts]:
        settings, named = order.settings.image, order.settings.image.registry_auth
        if settings.template:
            template = self._template(settings.template)
            image, named = template.image, named or template.registry
        else:
            image = image_for(self._project, settings, pushed=True)
        require_real_tag(image)
        credential = self._credential(image, named)
        return image, credential, self._inspect(image, credential.id is not None)

    def _container(self, order: Order) -> tuple[dict[str, Any], ImageFacts]:
        (image, credential, facts), settings = self._image(order), order.settings
        facts.require_agent_for(order.new_settings, self._project.reporter)
        container: dict[str, Any] = {"image": image, "env": dict(order.env)}
        if settings.image.template and settings.pod.nodes > 1:
            self._project.reporter.warn(
                "A cluster gets only the template's image. Put its variables in [env]."
            )
        elif settings.image.template:
            container["templateId"] = self._template(settings.image.template).id
        if credential.id:
            container["registry"] = credential.id
        if settings.pod.ssh:  # nothing listens there until `launcher ssh` asks
            container |= {"ports": ["22/tcp"], "startSsh": True}
        if not facts.has_agent:
            container["env"] |= bootstrap.variables(settings)
            # A bare `args` would only be the CMD, which the image's ENTRYPOINT can swallow.
            container |= {"entrypoint": bootstrap.START[:2], "cmd": bootstrap.START[2:]}
        elif "templateId" in container and facts.entrypoint:  # the template may have its own
            container |= {"entrypoint": list(facts.entrypoint), "cmd": []}
        return container, facts

    def _request(
        self,
        order: Order,
        container: dict[str, Any],
        facts: ImageFacts,
        needs: GpuNeeds,
        choice: Choice,
        place: PodLocation,
    ) -> Request:
        pod, env, offer = order.settings.pod, dict(container["env"]), choice.offer
        on_cpus = {"cpu": {"id": offer.id, "vcpuCount": pod.cpus}}
        body: dict[str, Any] = {
            "name": order.name,
            **container,
            **(on_cpus if pod.cpus else {"gpu": {"id": offer.id, "count": pod.gpu_count}}),
            "cloud": pod.cloud.upper(),
            "disk": pod.disk,
            "stopAt": rfc3339(order.stop_at(offer.price_per_hour)),
            "env": env,
        }
        env |= CLOUD.pod_variables(self._api.origin)
        env[pod_env.PRICE] = str(offer.price_per_hour)
        if choice.is_nvidia:
            env[pod_env.GPUS] = str(pod.gpu_count)
            if needs.cuda:
                body["gpu"]["minCudaVersion"] = env[pod_env.MIN_CUDA] = needs.cuda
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
        if pod.nodes > 1:
            env[pod_env.NODES] = str(pod.nodes)
        fit = partial(_fit_variables, body | {"env": {}}, len(order.settings.secrets))
        body["env"] = fit(env)
        where = ", ".join(place.data_centers) or "any data centre"
        return Request(
            CLOUD.name,
            body,
            offer=offer,
            keeps_disk=pod_env.KEEPS_DISK in env,
            place=f"RunPod, {where}" + (", volume mounted" if place.volume else ""),
            has_old_agent=facts.has_old_agent,
            image_digest=facts.digest,
            gpu_needs=needs,
            fit=fit,
        )


def _fit_variables(body: dict[str, Any], secrets: int, env: dict[str, str]) -> dict[str, str]:
    if len(env) > MAX_VARIABLES:  # the user's secrets come first: every agent knows RunPod
        env = {name: v for name, v in env.items() if not name.startswith(pod_cloud.VARIABLE_PREFIX)}
    if len(env) > MAX_VARIABLES or len(json.dumps(body | {"env": env})) > MAX_BODY_BYTES:
        raise ConfigError(
            f"RunPod takes {MAX_VARIABLES} variables and 100 kB at most, Mayfly's own "
            f"{len(env) - secrets} included. List fewer or shorter secrets."
        )
    return env


def rfc3339(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _template(row: dict[str, Any]) -> Template:
    named = {name: row[name] for name in ("id", "name", "image", "registry")}
    return Template(provider="runpod", **named)
