"""A cloud in memory, held to tests/contract/test_providers.py. Its pods run simulated agents."""

import itertools
import math
import threading

from agent.core.records import pod_env
from agent.core.records.model import PodState
from launcher.base.errors import NoCapacityError, ProviderError
from launcher.providers.base import POD_PREFIX, Pod, Request
from launcher.providers.offers import Offer
from tests.support.simulated_agent import SimulatedAgent

PRICES = {"A40": 0.40, "A6000": 0.55}


class MemoryPod:
    def __init__(self, provider, pod_id, request):
        self.id, self.request, self.name = pod_id, request, request.body["name"]
        self.store, self.clock = provider.store, provider.clock
        self.state, self.stop_at = (
            PodState.STARTING,
            request.body.get("stopAt") if provider.takes_deadlines else None,
        )
        self.price_per_hour = request.price_per_hour * provider.markup
        self.can_end_itself = provider.pods_can_end_themselves
        self.trouble, self.ended_by = "", None
        self.message, self.is_loading = "", False
        self.agent = None  # once it has started
        self._billed_s, self._billing_since = 0, self.clock.time()

    @property
    def billed_s(self):
        is_billing = self._billing_since is not None
        return self._billed_s + (self.clock.time() - self._billing_since if is_billing else 0)

    def start(self):
        """The container starts, and its agent reports."""
        self.state, self.is_loading = PodState.RUNNING, False
        self._billed_s, self._billing_since = self.billed_s, self.clock.time()
        self.agent = SimulatedAgent(self, self.request.body["env"][pod_env.RUN_ID])
        self.agent.start()

    def stop(self, by="the host"):
        self.state, self.ended_by = PodState.STOPPED, by
        self._billed_s, self._billing_since = self.billed_s, None

    def delete(self, by="the host"):
        self.state, self.ended_by = PodState.GONE, by
        self._billed_s, self._billing_since = self.billed_s, None

    def as_listed(self):
        price, stop_at = self.price_per_hour, self.stop_at
        told = {"trouble": self.trouble, "message": self.message, "is_loading": self.is_loading}
        return Pod(self.id, self.name, self.state, price, stop_at=stop_at, **told)


class MemoryProvider:
    """A `Provider` and a `Cloud`. A test steers it through the public attributes and `fail`."""

    site = ""
    creates_at_once = 16

    def __init__(self, name, store, clock):
        self.name, self.store, self.clock = name, store, clock
        self.on_offer = [self.offer(gpu, price) for gpu, price in PRICES.items()]
        self.markup = 1  # a pod's real price, as a multiple of its offer's
        self.on_create = MemoryPod.start  # what a new pod does
        self.on_start = MemoryPod.start  # what a stopped pod does when it is started
        self.gpus_are_taken = False  # by others, so that a stopped pod cannot start
        self.pods_can_end_themselves, self.ignores_deletions = True, False
        self.loading_s, self.takes_deadlines = 0, True
        self.made = []  # every pod that there has been
        self.calls = []  # pairs of a method's name and its argument
        self._faults, self._ids, self._lock = [], itertools.count(1), threading.Lock()

    def offer(self, gpu, price_per_hour, **fields):
        usual = {"id": fields.get("machine") or gpu, "gpu_count": 1, "vram_gb": 48}
        return Offer(provider=self.name, gpu=gpu, price_per_hour=price_per_hour, **usual | fields)

    def start_no_pods(self):
        self.on_create = lambda pod: None

    def fail(self, method, error, times=math.inf, when=lambda argument: True):
        """Make calls of a method raise `error`. "reply" fails a create that has made its pod."""
        self._faults.append({"method": method, "error": error, "times": times, "when": when})

    def mend(self):
        self._faults.clear()

    def asked(self, method):
        """The argument of each call of that method."""
        return [argument for name, argument in self.calls if name == method]

    def billing(self):
        return [pod for pod in self.made if pod.state != PodState.GONE]

    def add_pod(self, request):
        """Make a pod without the launcher's knowledge. Give a request, or only a name."""
        if isinstance(request, str):
            request = Request(self.name, {"name": request, "env": {}})
        pod = MemoryPod(self, f"{self.name}-pod-{next(self._ids)}", request)
        self.made.append(pod)
        return pod

    def offers(self, pod, rows):
        self._called("offers", pod)
        most = pod.max_price or math.inf
        if pod.cpus:
            return [self.offer(f"{pod.cpus} vCPUs", 0.03 * pod.cpus, gpu_count=0, vram_gb=0)]
        large = (offer for offer in self.on_offer if offer.vram_gb >= (pod.min_vram or 0))
        affordable = [offer for offer in large if offer.price_per_hour <= most]
        if not pod.gpu:
            return affordable
        return [o for gpu in pod.gpu for o in affordable if o.gpu.lower() == gpu.lower()]

    def templates(self):
        return []

    def plan(self, order):
        self._called("plan", order)
        return [self._request(order, offer) for offer in self.offers(order.settings.pod, 100)]

    def prepare(self, order):
        self._called("prepare", order)

    def create(self, request):
        self._called("create", request)
        pod = self.add_pod(request)
        as_created = pod.as_listed()
        self.on_create(pod)
        self._called("reply", request)
        return as_created

    def pods(self):
        self._called("pods", None)
        return [pod.as_listed() for pod in self.billing() if pod.name.startswith(POD_PREFIX)]

    def get(self, pod_id):
        self._called("get", pod_id)
        pod = self._find(pod_id)
        return pod and pod.as_listed()

    def move_deadline(self, pod_id, stop_at):
        self._called("move_deadline", pod_id)
        if not (pod := self._find(pod_id)):
            raise ProviderError(f"There is no pod {pod_id}.")
        pod.stop_at = stop_at

    def start(self, pod_id):
        self._called("start", pod_id)
        if not (pod := self._find(pod_id)):
            raise ProviderError(f"There is no pod {pod_id}.")
        if pod.state == PodState.STOPPED:
            if self.gpus_are_taken:
                raise NoCapacityError(f"Somebody else has the GPU of {pod_id}.")
            pod.state, pod.ended_by = PodState.STARTING, None
            self.on_start(pod)

    def stop(self, pod_id):
        self._called("stop", pod_id)
        if pod := self._find(pod_id):
            pod.stop(by="the launcher")

    def terminate(self, pod_id):
        self._called("terminate", pod_id)
        if (pod := self._find(pod_id)) and not self.ignores_deletions:
            pod.delete(by="the launcher")

    def _request(self, order, offer):
        body = {"name": order.name, "image": "image:1", "env": order.env}
        if order.settings.pod.nodes == 1:  # a cluster takes no deadline
            body["stopAt"] = order.stop_at(offer.price_per_hour)
        keeps_disk = bool(order.settings.pod.volume_size or offer.bid_per_hour)
        return Request(
            self.name,
            body,
            offer=offer,
            keeps_disk=keeps_disk,
            place=self.name,
            loading_s=self.loading_s,
        )

    def _find(self, pod_id):
        return next((pod for pod in self.billing() if pod.id == pod_id), None)

    def _called(self, method, argument):
        with self._lock:
            self.calls.append((method, argument))
            for fault in self._faults:
                if fault["method"] == method and fault["times"] > 0 and fault["when"](argument):
                    fault["times"] -= 1
                    raise fault["error"]
