"""Pods at the toy cloud, which calls them boxes."""

from agent.core.records import pod_env
from agent.core.records.model import PodState
from launcher.base.errors import CreateUncertainError, NoCapacityError, ProviderError
from launcher.image.inspection import inspect_image
from launcher.image.record import image_for
from launcher.providers.base import POD_PREFIX, Pod, Request
from launcher.providers.cloud import Account
from launcher.providers.http_api import ApiError, HttpApi
from launcher.providers.offers import Offer
from tests.support.toy_cloud import CLOUD

OFFER = Offer(provider="toy", id="small", gpu="T1", gpu_count=1, vram_gb=24, price_per_hour=0.1)


class ToyApi(HttpApi):
    def _refusal(self, reply, what, masker):
        return ApiError(f"Toy answered {reply.status_code} to {what}.", reply.status_code)


class ToyProvider:
    site = ""
    creates_at_once = 4

    def __init__(self, project, clock):
        self._project = project
        self._api = ToyApi(CLOUD.api_origin(project), "", CLOUD.find_key(project), clock)

    def account(self):
        return Account("Toy accepts it.", self._api.call("GET", "/wallet")["dollars"])

    def offers(self, pod, rows):
        return [OFFER]

    def templates(self):
        return []

    def plan(self, order):
        image = image_for(self._project, order.settings.image, pushed=True)
        facts = inspect_image(self._project, image, provider_has_login=False)
        facts.require_agent_for(order.new_settings, self._project.reporter)
        env = order.env | CLOUD.pod_variables(self._api.origin)
        env[pod_env.PRICE] = str(OFFER.price_per_hour)
        body = {"name": order.name, "image": image, "env": env}
        return [Request(CLOUD.name, body, offer=OFFER, place="the toy cloud")]

    def prepare(self, order):
        pass

    def create(self, request):
        try:
            return _pod(self._api.call("POST", "/boxes", request.body, creates=True))
        except ApiError as error:
            raise (CreateUncertainError(str(error)) if error.is_uncertain else error) from None

    def pods(self):
        boxes = self._api.call("GET", "/boxes")
        return [_pod(box) for box in boxes if box["name"].startswith(POD_PREFIX)]

    def get(self, pod_id):
        return next((pod for pod in self.pods() if pod.id == pod_id), None)

    def move_deadline(self, pod_id, stop_at):
        raise ProviderError("A toy box has no deadline but its agent's.")

    def start(self, pod_id):
        try:
            self._api.call("POST", "/unshelve", {"box": pod_id})
        except ApiError as error:
            raise (NoCapacityError(str(error)) if error.status == 409 else error) from None

    def stop(self, pod_id):
        self._api.call("POST", "/shelve", {"box": pod_id})

    def terminate(self, pod_id):
        self._api.call("POST", "/scrap", {"box": pod_id})


def _pod(box):
    state = PodState.STOPPED if box["shelved"] else PodState.RUNNING
    return Pod(box["id"], box["name"], state, OFFER.price_per_hour)
