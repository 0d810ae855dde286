"""Pods on RunPod."""

import contextlib
import re
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.records.model import PodState
from launcher.base.errors import (
    CreateUncertainError,
    NoCapacityError,
    NotAllowedError,
    ProviderError,
)
from launcher.image.cuda import GpuNeeds
from launcher.project.project import Project
from launcher.project.schema import PodSettings
from launcher.providers.base import POD_PREFIX, Order, Pod, Request
from launcher.providers.billing import Charge
from launcher.providers.cloud import Account
from launcher.providers.http_api import ApiError
from launcher.providers.offers import Offer, Template
from launcher.providers.runpod.api import RunPodApi
from launcher.providers.runpod.billing import charges_of
from launcher.providers.runpod.orders import RunPodOrders, rfc3339

STOPPED_DISK_PER_GB_HOUR = 0.20 / 730  # the list price is by the month
DEADLINE_ROUNDING = timedelta(minutes=1)
# No code tells a lack of capacity from a wrong request, but a refusal that names one of these
# fields would meet every other GPU too.
_SAME_IN_EVERY_REQUEST = re.compile(r"(?i)\b(template(Id)?|image(Name)?|env|entrypoint|cmd)\b")

_STATES: dict[str, PodState] = {
    "RUNNING": PodState.RUNNING,
    "EXITED": PodState.STOPPED,
    "ERROR": PodState.STOPPED,
}


class RunPodProvider:
    site = ""
    creates_at_once = 64

    def __init__(self, project: Project, clock: Clock = SYSTEM_CLOCK) -> None:
        self._reporter = project.reporter
        self.api = RunPodApi(project, clock)
        self._orders = RunPodOrders(project, self.api, clock)

    def account(self) -> Account:
        self.api.call("GET", "/pods")
        return Account("It can list pods. Only --live shows that it can rent one.")

    def offers(self, pod: PodSettings, rows: int) -> list[Offer]:
        return [choice.offer for choice in self._orders.choices(pod, GpuNeeds(pod.min_cuda))[0]]

    def templates(self) -> list[Template]:
        return self._orders.templates()

    def plan(self, order: Order) -> list[Request]:
        return self._orders.requests(order)

    def prepare(self, order: Order) -> None:
        self._orders.prepare(order)

    def create(self, request: Request) -> Pod:
        try:
            return self._post(request.body)
        except ApiError as error:
            if error.status not in (400, 422) or "stopat" not in str(error).lower():
                raise meaning_of(error) from None
            if error.status == 400 and re.search("past|future", str(error)):
                raise ProviderError(f"{error} Set this machine's clock.") from None
        self._reporter.warn("RunPod refused stopAt, so the pod is asked for without it.")
        try:
            return self._post({name: v for name, v in request.body.items() if name != "stopAt"})
        except ApiError as error:
            raise meaning_of(error) from None

    def pods(self) -> list[Pod]:
        found = map(as_pod, self.api.list_all("/pods", "pods"))
        return [pod for pod in found if pod and pod.name.startswith(POD_PREFIX)]

    def get(self, pod_id: str) -> Pod | None:
        reply = self.api.unless_gone("GET", _path(pod_id))
        return as_pod(reply) if reply else None

    def charges(self, since: datetime, until: datetime) -> list[Charge]:
        return charges_of(self.api, "pods", since, until)

    def move_deadline(self, pod_id: str, stop_at: datetime) -> None:
        reply = self.api.call("PATCH", _path(pod_id), {"stopAt": rfc3339(stop_at)})
        told = _deadline_in(reply or {})
        if told is None or abs(told - stop_at) > DEADLINE_ROUNDING:
            shown = rfc3339(told) if told else "none"
            raise ProviderError(f"RunPod did not take the new stopAt: its reply shows {shown}.")

    def start(self, pod_id: str) -> None:
        try:
            self.api.call("POST", f"{_path(pod_id)}/action", {"action": "start"})
        except ApiError as error:
            if error.status == 400:
                raise NoCapacityError(str(error)) from None
            pod = self.get(pod_id) if error.status == 409 else None
            if pod is None or pod.state == PodState.STOPPED:
                raise

    def stop(self, pod_id: str) -> None:
        self.api.call("POST", f"{_path(pod_id)}/action", {"action": "stop"})

    def terminate(self, pod_id: str) -> None:
        self.api.unless_gone("DELETE", _path(pod_id))

    def register_ssh_key(self, key: str) -> None:
        """A PUT replaces all of the account's keys, so the existing ones are sent too."""
        keys = self.api.call("GET", "/account/ssh-keys")["keys"]
        if all(known.split()[:2] != key.split()[:2] for known in keys):
            self.api.call("PUT", "/account/ssh-keys", {"keys": [*keys, key]})
            self._reporter.say(
                "Added your public key to your RunPod account, beside the keys that were there."
            )

    def _post(self, body: dict[str, Any]) -> Pod:
        reply = self.api.call("POST", "/pods", body, secrets=body["env"].values(), creates=True)
        with contextlib.suppress(KeyError, TypeError):
            if pod := as_pod(reply):
                return pod
        raise CreateUncertainError("RunPod's reply to the create request names no live pod.")


def _path(pod_id: str) -> str:
    return f"/pods/{quote(pod_id, safe='')}"


def meaning_of(error: ApiError) -> ProviderError:
    if error.is_uncertain:
        return CreateUncertainError(str(error))
    if error.status == 400 and _SAME_IN_EVERY_REQUEST.search(str(error)):
        return error
    kind = {400: NoCapacityError, 403: NotAllowedError}.get(error.status)
    return kind(str(error)) if kind else error


def _deadline_in(reply: dict[str, Any]) -> datetime | None:
    """No spec has this field, so whatever is not a time with an offset counts as no deadline."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        moment = datetime.fromisoformat(reply["stopAt"])
        return moment if moment.tzinfo else None
    return None


def as_pod(reply: dict[str, Any]) -> Pod | None:
    if reply["status"] == "TERMINATED":
        return None
    direct, proxy = ((reply.get("ssh") or {}).get(way) or {} for way in ("direct", "proxy"))
    state = _STATES.get(reply["status"], PodState.STARTING)
    price = reply.get("cost") or 0
    if state == PodState.STOPPED:  # the API says 0, but a volume disk bills on
        disk = (reply.get("mounts") or {}).get("persistent") or {}
        price = price or disk.get("size", 0) * STOPPED_DISK_PER_GB_HOUR
    return Pod(
        reply["id"],
        reply["name"],
        state,
        price,
        direct.get("host"),
        direct.get("port"),
        stop_at=_deadline_in(reply),
        ssh_proxy="ssh://{username}@{host}:{port}".format_map(proxy) if proxy else None,
    )
