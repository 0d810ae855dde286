"""A stand-in for RunPod's API, whose pods really run.

A fault's action is a status code, "hang up", "lose reply", "ignore" (accept and do nothing),
or a function that is called before the request is served.
"""

import json
import re
import threading
import uuid
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import parse_qs, urlsplit

from tests.support import runpod_spec
from tests.support.faults import Faults
from tests.support.processes import LoopbackServer
from tests.support.stand_in_pod import StandInPod

ACCOUNT_KEY = "rpa_account-key-0123456789"
PAGE_SIZE = 2
DATA_CENTERS = ("EU-RO-1", "US-KS-2", "US-TX-3")
# RunPod's ids and names. The prices are made up.
GPUS = [
    {
        "id": gpu_id,
        "name": name,
        "pool": None,
        "manufacturer": "NVIDIA",
        "memory": memory,
        "secure": True,
        "community": name != "A40",
        "price": {"secure": price, "community": round(price * 0.7, 2)},
        "maxCount": {"secure": 8, "community": 4},
    }
    for gpu_id, name, memory, price in [
        ("NVIDIA A100 80GB PCIe", "A100 PCIe", 80, 1.6),
        ("NVIDIA A100-SXM4-80GB", "A100 SXM", 80, 1.9),
        ("NVIDIA A40", "A40", 48, 0.4),
        ("NVIDIA GeForce RTX 3090", "RTX 3090", 24, 0.45),
        ("NVIDIA GeForce RTX 3090 Ti", "RTX 3090 Ti", 24, 0.5),
        ("NVIDIA GeForce RTX 4090", "RTX 4090", 24, 0.7),
        ("NVIDIA H100 80GB HBM3", "H100 SXM", 80, 3.0),
        ("NVIDIA H100 PCIe", "H100 PCIe", 80, 2.4),
        ("NVIDIA L4", "L4", 24, 0.43),
        ("NVIDIA L40S", "L40S", 48, 0.9),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada", 48, 0.8),
        ("NVIDIA RTX A4000", "RTX A4000", 16, 0.25),
        ("NVIDIA RTX A6000", "RTX A6000", 48, 0.55),
    ]
]


class RefusalError(Exception):
    def __init__(self, status, detail):
        self.status = status
        self.problem = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}


class RunPodStandIn:
    def __init__(self, directory):
        self.pods = {}
        self.volumes = {}  # id: data centre
        self.registries = {}
        self.calls = []  # ("METHOD /path", "account" or "pod", body)
        self.violations = []  # of the spec, by either side
        self.faults = Faults()
        self.pod_key_may = {"delete", "graphql", "stop"}
        self.pod_env = {}
        self.price_factor = 1  # of a pod's real price to the catalogue's
        self.will_start = lambda request: True
        self.vet = lambda request: None  # may raise RefusalError
        self._directory = directory
        self._closing = threading.Event()
        self._server = LoopbackServer(self._handle)
        self.url = self._server.url
        threading.Thread(target=self._enforce_stop_at, daemon=True).start()

    @property
    def pod(self):
        (only,) = self.pods.values()
        return only

    def billing(self):
        return [pod for pod in list(self.pods.values()) if pod.is_billing]

    def creates(self):
        return [body for call, _, body in self.calls if call == "POST /v2/pods"]

    def close(self):
        self._closing.set()
        for pod in list(self.pods.values()):
            pod.end("TERMINATED", "teardown")
        self._server.close()

    def _enforce_stop_at(self):
        while not self._closing.wait(0.5):
            for pod in self.billing():
                if pod.stop_at <= datetime.now(UTC):
                    pod.end("EXITED", "stopAt")

    def _handle(self, request):
        url, method = urlsplit(request.path), request.command
        body = json.loads(request.body() or "null")
        key = request.headers.get("Authorization", "").removeprefix("Bearer ")
        caller = next((pod for pod in list(self.pods.values()) if pod.key == key), None)
        who = "pod" if caller else "account"
        self.calls.append((f"{method} {url.path}", who, body))
        fault = self.faults.take(f"{method} {url.path} by {who}")
        if fault == "hang up":
            return request.hang_up()
        if callable(fault):
            fault()
        try:
            if request.headers.get("User-Agent", "Python-urllib").startswith("Python-urllib"):
                raise RefusalError(403, "error code: 1010")
            if key != ACCOUNT_KEY and not caller:
                raise RefusalError(401, "invalid bearer token")
            if isinstance(fault, int):
                raise RefusalError(fault, "injected fault")
            if url.path == "/graphql":
                status, reply = 200, self._graphql(body, caller)
            elif wrong := runpod_spec.request_violations(method, url.path, body):
                self.violations += wrong
                raise RefusalError(422, "; ".join(wrong))
            elif fault == "ignore":
                status, reply = 204, None
            else:
                status, reply = self._rest(method, url.path, parse_qs(url.query), body, caller)
        except RefusalError as refusal:
            status, reply = refusal.status, refusal.problem
        self.violations += runpod_spec.reply_violations(method, url.path, status, reply)
        if fault == "lose reply":
            return request.hang_up()
        headers = {"Content-Type": f"application/{'problem+' * (status >= 400)}json"}
        headers |= {"Retry-After": "1"} if status == 429 else {}
        return request.answer(status, b"" if reply is None else json.dumps(reply).encode(), headers)

    def _rest(self, method, path, query, body, caller):
        route = (method, *path.split("/")[2:])
        if route[1] == "pods" and len(route) > 2:
            return self._on_pod(method, self._find(route[2], caller), body, caller)
        if caller:
            raise RefusalError(403, "access denied")
        match route:
            case "POST", "pods":
                return 201, self.create(body).document()
            case "GET", "pods":
                live = [p.document() for p in list(self.pods.values()) if p.status != "TERMINATED"]
                return 200, _page("pods", live, query)
            case "GET", "catalog", "gpus":
                return 200, {"gpus": GPUS}
            case "GET", "catalog", "datacenters":
                return 200, {"dataCenters": list(map(_data_center, DATA_CENTERS))}
            case "GET", "network-volumes":
                return 200, _page("networkVolumes", list(map(self._volume, self.volumes)), query)
            case "GET", "network-volumes", volume_id:
                return 200, self._volume(volume_id)
            case "GET", "registries":
                listed = [{"id": i, "name": r["name"]} for i, r in self.registries.items()]
                return 200, _page("registries", listed, query)
            case "POST", "registries":
                self.registries[registry_id := f"reg_{uuid.uuid4().hex[:8]}"] = body
                return 201, {"id": registry_id, "name": body["name"]}
        self.violations.append(f"the stand-in has no {method} {path}")
        raise RefusalError(404, "no such path")

    def create(self, request):
        self.vet(request)
        self._check_stop_at(request)
        mounts, cloud = request.get("mounts", {}), request.get("cloud", "SECURE")
        gpu = next((gpu for gpu in GPUS if gpu["id"] == request["gpu"]["id"]), None)
        if gpu is None or len(mounts) > 1 or len(request.get("env", {})) > 50:
            raise RefusalError(400, "the request breaks a rule")
        for mount in mounts.get("network", []):
            home = self._volume(mount["volumeId"])["dataCenter"]
            if cloud != "SECURE" or home not in request.get("dataCenterIds", [home]):
                raise RefusalError(400, "the volume is elsewhere")
        if request.get("registry") not in (None, *self.registries):
            raise RefusalError(404, "registry not found")
        price = gpu["price"][cloud.lower()] * request["gpu"].get("count", 1) * self.price_factor
        pod = StandInPod(request, price, self._directory, self.pod_env)
        self.pods[pod.id] = pod
        if self.will_start(request):
            pod.start()
        return pod

    def _check_stop_at(self, request):
        if "stopAt" in request:
            if not re.fullmatch(r"[\d-]{10}T[\d:.]+(Z|[+-]\d\d:\d\d)", request["stopAt"]):
                raise RefusalError(422, "stopAt must be an RFC 3339 time with an offset")
            if datetime.fromisoformat(request["stopAt"]) <= datetime.now(UTC):
                raise RefusalError(400, "stopAt must be in the future")

    def _find(self, pod_id, caller):
        pod = self.pods.get(pod_id)
        if caller and pod is not caller:
            raise RefusalError(403, "access denied")
        if pod is None or pod.status == "TERMINATED":
            raise RefusalError(404, "pod not found")
        return pod

    def _on_pod(self, method, pod, body, caller):
        if method == "GET":
            return 200, pod.document()
        action = body["action"] if method == "POST" else method.lower()
        action = "delete" if action == "terminate" else action
        if caller and action not in self.pod_key_may:
            raise RefusalError(403, "access denied")
        by = f"{action} by {'pod' if caller else 'account'}"
        if action == "delete":
            pod.end("TERMINATED", by)
            return 204, None
        if action == "patch":
            self._check_stop_at(body)
            pod.request |= body
        elif action not in pod.document()["actions"]:
            raise RefusalError(409, f"cannot {action} a pod that is {pod.status}")
        elif action == "stop":
            pod.end("EXITED", by)
        else:
            getattr(pod, action)()
        return 200, pod.document()

    def _graphql(self, body, caller):
        found = re.search(
            r'(podTerminate|podStop)\(input: \{ ?podId: +(\$\w+|"\w+")', body["query"]
        )
        if not found or (caller and "graphql" not in self.pod_key_may):
            return {"errors": [{"message": "Unauthorized"}]}
        pod_id = body["variables"][found[2][1:]] if found[2][0] == "$" else found[2].strip('"')
        try:
            pod = self._find(pod_id, caller)
        except RefusalError as refusal:
            return {"errors": [{"message": refusal.problem["detail"]}]}
        status = "TERMINATED" if found[1] == "podTerminate" else "EXITED"
        pod.end(status, f"graphql by {'pod' if caller else 'account'}")
        return {"data": {found[1]: None if status == "TERMINATED" else {"id": pod_id}}}

    def _volume(self, volume_id):
        if volume_id not in self.volumes:
            raise RefusalError(404, "network volume not found")
        home = self.volumes[volume_id]
        return {"id": volume_id, "name": "data", "size": 50, "dataCenter": home, "type": "STANDARD"}


def _page(field, items, query):
    # The cursor is an id, so that items which vanish between pages do not hide others.
    after = query.get("cursor", [""])[0]
    rest = sorted((item for item in items if item["id"] > after), key=lambda item: item["id"])
    more = len(rest) > PAGE_SIZE
    cursor = rest[PAGE_SIZE - 1]["id"] if more else None
    return {field: rest[:PAGE_SIZE], "pagination": {"hasNextPage": more, "nextCursor": cursor}}


def _data_center(name):
    return {
        "id": name,
        "name": name,
        "region": "EUROPE" if name.startswith("EU") else "NORTH_AMERICA",
        "networkVolumeTypes": ["STANDARD"],
        "compliance": [],
        "globalNetwork": False,
    }
