"""Instances on Vast.ai."""

import json
import re
import statistics
from datetime import datetime
from functools import cache, partial
from typing import Any

from cachetools.func import ttl_cache
from msgspec.structs import replace

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.records import pod_env
from agent.core.records.budget import TRAFFIC_PER_DISK, allowance
from agent.core.records.model import PodState
from launcher.base.errors import ConfigError, CreateUncertainError, NoCapacityError, ProviderError
from launcher.image import bootstrap
from launcher.image.cuda import GpuNeeds, cuda_in_name
from launcher.image.gpu_needs import gpu_needs
from launcher.image.inspection import ImageFacts, inspect_image
from launcher.image.record import AUTOMATIC_TAG, image_for
from launcher.image.registry import Login, RemoteImage
from launcher.project.project import Project
from launcher.project.schema import PodSettings
from launcher.providers.base import POD_PREFIX, Order, Pod, Request
from launcher.providers.billing import Charge
from launcher.providers.cloud import Account, require_reachable_store, template_named
from launcher.providers.gpu_fit import Card, check_named, explain_shortage
from launcher.providers.gpu_names import capability_of
from launcher.providers.http_api import ApiError
from launcher.providers.offers import (
    DEFAULT_MIN_VRAM_GB,
    OFFERS_STAY_FRESH_S,
    Offer,
    Template,
    ranking,
)
from launcher.providers.vast import CLOUD, search
from launcher.providers.vast.api import VastApi
from launcher.providers.vast.billing import charges_of
from launcher.providers.vast.instances import as_pod
from launcher.providers.vast.variables import MAX_VALUE_CHARACTERS, fit_variables

CANDIDATES = 64
# Without a price cap, a host that asks more than this many times the best few is no fallback.
DEAREST_FALLBACK = 2.0
MAX_LOADING_S = 3600.0  # Vast says that a fresh pull takes 10 to 60 minutes
_GONE = ("no_such_instance", "not_found")
_QUEUED = "resources_unavailable"


class VastProvider:
    site = ""
    creates_at_once = 1

    def __init__(self, project: Project, clock: Clock = SYSTEM_CLOCK) -> None:
        self._project, self.api = project, VastApi(project, clock)
        self._inspect = cache(partial(inspect_image, project))
        self._login = cache(lambda image: RemoteImage(project, image).login_if_private())
        self._template = cache(self._find_template)
        self._search = ttl_cache(ttl=OFFERS_STAY_FRESH_S, timer=clock.monotonic)(
            lambda query: self.api.call("POST", "/v0/bundles/", json.loads(query))["offers"]
        )
        self._announced: set[str] = set()

    def account(self) -> Account:
        credit = self.api.call("GET", "/v0/users/current/").get("credit")
        return Account("Vast.ai accepts it.", credit)

    def offers(self, pod: PodSettings, rows: int) -> list[Offer]:
        needs = GpuNeeds(pod.min_cuda)
        found = (o for name in pod.gpu or [""] for o in self._offers(pod, name, rows, needs))
        return list(dict.fromkeys(found))

    def templates(self) -> list[Template]:
        return self._find_templates({"recommended": {"eq": True}})

    def plan(self, order: Order) -> list[Request]:
        require_reachable_store(self._project, self.api.origin, CLOUD.title)
        (container, facts), pod = self._container(order), order.settings.pod
        least_gb = pod.min_vram or (None if pod.gpu else DEFAULT_MIN_VRAM_GB)
        needs = order.gpu_needs or gpu_needs(
            self._project, order.settings, container["image"], facts
        )
        pod = replace(pod, min_cuda=needs.cuda, min_vram=least_gb)
        by_name = {name: self._offers(pod, name, CANDIDATES, needs) for name in pod.gpu or [""]}
        named = {name: _cards(name, by_name[name]) for name in pod.gpu}
        check_named(named, needs, self._project.reporter)
        offers: list[Offer] = []
        for listed in by_name.values():
            found = [o for o in listed if needs.allows(o.compute_capability) and _lasts(o, order)]
            usual = statistics.median_high([offer.price_per_hour for offer in found[:5]] or [0])
            cap = pod.max_price or DEAREST_FALLBACK * usual
            offers += [offer for offer in found if offer.price_per_hour <= cap]
        explain_shortage(offers, needs, self._project.reporter)
        return [
            self._request(order, pod, container, facts, needs, o) for o in dict.fromkeys(offers)
        ]

    def prepare(self, order: Order) -> None:
        _, login, facts = self._image(order)
        if login and login.host not in self._announced:
            self._announced.add(login.host)
            self._project.reporter.say(
                f"The image is private: the Vast host gets your login to {login.host} to pull it."
            )
        if not facts.has_agent:
            bootstrap.put_agent(self._project, order.settings)

    def create(self, request: Request) -> Pod:
        assert request.offer
        body, path = request.body, f"/v0/asks/{request.offer.id}/"
        password = body.get("image_login", "").split()[3:4]
        secrets = [*body["env"].values(), *request.variables.values(), *password]
        try:
            reply = self.api.call("PUT", path, body, secrets=secrets, creates=True)
        except ApiError as error:
            if error.is_uncertain:
                raise CreateUncertainError(str(error)) from None
            is_taken = error.code == "no_such_ask" or error.status == 410 or "bid" in error.code
            raise (NoCapacityError(str(error)) if is_taken else error) from None
        instance = reply.get("new_contract") if isinstance(reply, dict) else None
        if instance and reply.get("success"):
            return Pod(str(instance), body["label"], PodState.STARTING, request.price_per_hour)
        # It may have rented all the same: an instance that waits for the GPU, and bills its disk.
        try:
            left = [str(instance)] if instance else self._ids_labelled(body["label"])
            for each in left:
                self.terminate(each)
        except ProviderError as error:
            raise CreateUncertainError(str(error)) from None
        raise NoCapacityError(f"Vast could not start offer {request.offer.id} now.")

    def pods(self) -> list[Pod]:
        rows = self.api.instances()
        return [as_pod(row) for row in rows if (row.get("label") or "").startswith(POD_PREFIX)]

    def charges(self, since: datetime, until: datetime) -> list[Charge]:
        return charges_of(self.api, since, until)

    def get(self, pod_id: str) -> Pod | None:
        reply = self._call_instance("GET", pod_id)
        return as_pod(reply["instances"]) if reply and reply["instances"] else None

    def move_deadline(self, pod_id: str, stop_at: datetime) -> None:
        raise ProviderError("A Vast instance has no deadline but its agent's.")

    def start(self, pod_id: str) -> None:
        try:
            reply = self._call_instance("PUT", pod_id, {"state": "running"})
        except ApiError as error:
            if error.code != _QUEUED:
                raise
            # Vast has queued the start, and would begin to bill at some time when nobody watches.
            self.stop(pod_id)
            raise NoCapacityError(f"Somebody else has the GPU of instance {pod_id}.") from None
        if reply is None:
            raise ProviderError(f"Vast has no instance {pod_id} any more.")

    def stop(self, pod_id: str) -> None:
        self._call_instance("PUT", pod_id, {"state": "stopped"})

    def terminate(self, pod_id: str) -> None:
        self._call_instance("DELETE", pod_id)

    def _ids_labelled(self, label: str) -> list[str]:
        return [pod.id for pod in self.pods() if pod.name == label]

    def _call_instance(self, method: str, pod_id: str, body: object = None) -> Any:
        """Returns None if the instance is gone. A 404 is no proof, as a wrong key gets it too."""
        try:
            reply = self.api.call(method, f"/v0/instances/{int(pod_id)}/", body)
        except ApiError as error:
            if error.code in _GONE:
                return None
            raise
        if reply.get("success") is False:
            if reply.get("error") in _GONE:
                return None
            code = str(reply.get("error"))
            raise ApiError(f"Vast refused {method} on instance {pod_id}: {code}.", 200, code)
        return reply

    def _offers(self, pod: PodSettings, gpu: str, rows: int, needs: GpuNeeds) -> list[Offer]:
        if pod.volume or pod.data_center:
            raise ConfigError("--volume and --data-center are RunPod's. On Vast, use --region.")
        pod = replace(pod, **CLOUD.floors_for(pod))
        names, unknown = search.names_for(gpu) if gpu else ([], None)
        found = self._search(json.dumps(search.query(pod, names, rows, needs)))
        if unknown and not found:
            raise unknown
        offers = (search.as_offer(row, pod) for row in found)
        return sorted(filter(None, offers), key=ranking(pod.sort))[:rows]

    def _find_templates(self, filters: dict[str, Any]) -> list[Template]:
        params = {"select_cols": '["*"]', "select_filters": json.dumps(filters)}
        return [
            Template(
                provider="vast", id=row["hash_id"], name=row["name"] or "", image=_image_of(row)
            )
            for row in self.api.call("GET", "/v0/template/", params=params)["templates"]
            if row.get("image") and row.get("hash_id")
        ]

    def _find_template(self, name: str) -> Template:
        by_hash = self._find_templates({"hash_id": {"eq": name.strip().lower()}})
        return template_named(name, by_hash or self.templates(), "Vast")

    def _image(self, order: Order) -> tuple[str, Login | None, ImageFacts]:
        settings = order.settings.image
        if settings.template:  # Vast may choose the tag for each host, and has the login
            image = self._template(settings.template).image
            return image, None, ImageFacts(cuda_in_name(image))
        image = image_for(self._project, settings, pushed=True)
        login = None if image.endswith(AUTOMATIC_TAG) else self._login(image)
        return image, login, self._inspect(image, login is not None)

    def _container(self, order: Order) -> tuple[dict[str, Any], ImageFacts]:
        (image, login, facts), settings = self._image(order), order.settings
        facts.require_agent_for(order.new_settings, self._project.reporter)
        # Any other runtype would replace the entrypoint with Vast's own.
        container: dict[str, Any] = {"image": image, "runtype": "args", "args": [], "env": {}}
        if settings.image.template:
            container["template_hash_id"] = self._template(settings.image.template).id
        if login:
            if re.search(r"\s", login.username + login.password):
                raise ConfigError("Vast cannot take a registry login with a space. Use a token.")
            container["image_login"] = f"-u {login.username} -p {login.password} {login.host}"
        if not facts.has_agent:
            container["env"] = bootstrap.variables(settings, MAX_VALUE_CHARACTERS)
            container |= {"onstart": bootstrap.START[0], "args": bootstrap.START[1:]}
        return container, facts

    def _request(
        self,
        order: Order,
        pod: PodSettings,
        container: dict[str, Any],
        facts: ImageFacts,
        needs: GpuNeeds,
        offer: Offer,
    ) -> Request:
        env = {
            **order.env,
            **container["env"],
            **CLOUD.pod_variables(self.api.origin, MAX_VALUE_CHARACTERS),
            pod_env.PRICE: str(offer.price_per_hour),
            pod_env.GPUS: str(pod.gpu_count),
            pod_env.KEEPS_DISK: "1",
        }
        if offer.traffic_per_gb:
            env[pod_env.TRAFFIC_PRICE] = str(offer.traffic_per_gb)
            env[pod_env.TRAFFIC_GB] = str(TRAFFIC_PER_DISK * search.disk_gb(pod))
        if pod.min_cuda:
            env[pod_env.MIN_CUDA] = pod.min_cuda
        if pod.send_account_key:
            env[pod_env.ACCOUNT_KEY] = self.api.key
        if pod.ssh:  # nothing listens there until `launcher ssh` asks
            env["-p 22:22"] = "1"
        fit = partial(fit_variables, has_old_agent=facts.has_old_agent)
        disk_gb, bid = search.disk_gb(pod), offer.bid_per_hour
        body = container | {
            "label": order.name,
            "disk": disk_gb,
            "env": fit(env),
            "cancel_unavail": True,
        }
        where = ", ".join([f"Vast offer {offer.id}", *offer.regions])
        if bid:
            body["price"] = bid
            where += ", interruptible"
        return Request(
            CLOUD.name,
            body,
            offer=offer,
            keeps_disk=True,
            place=where,
            may_repeat=False,
            loading_s=_loading_s(order, offer),
            has_old_agent=facts.has_old_agent,
            image_digest=facts.digest,
            gpu_needs=needs,
            fit=fit,
        )


def _cards(wanted: str, found: list[Offer]) -> list[Card]:
    """The cards that a name stands for, as their hosts describe them if any is on offer."""
    told: list[Card] = [(offer.gpu, offer.compute_capability) for offer in found]
    return told or [(name, capability_of(name)) for name in search.names_for(wanted)[0]]


def _lasts(offer: Offer, order: Order) -> bool:
    """Whether the offer outlasts the run. After it ends, an instance cannot even start to save."""
    needed = order.stop_at(offer.price_per_hour) - order.created_at
    return offer.available_s is None or offer.available_s >= needed.total_seconds()


def _loading_s(order: Order, offer: Offer) -> float:
    """A timeout that the user gave is the whole wait. No wait goes past the run's own limit."""
    limits = order.settings.limits
    if limits.start_timeout:
        return 0
    allowed_s = allowance(limits.for_agent(), offer.price_per_hour).seconds
    return max(0, min(MAX_LOADING_S, allowed_s - limits.start_timeout_s))


def _image_of(template: dict[str, Any]) -> str:
    image, tag = str(template["image"]), template.get("tag")
    return f"{image}:{tag}" if tag and ":" not in image.rpartition("/")[2] else image
