"""A stand-in for RunPod's API, whose pods really run."""

import re
import threading
import uuid
from datetime import UTC, datetime

from tests.support import runpod_billing, runpod_catalogue, runpod_spec, runpod_templates
from tests.support.runpod_catalogue import CPUS, DATA_CENTERS, GPUS
from tests.support.runpod_cluster import Cluster, member_request
from tests.support.runpod_pod import RunPodPod
from tests.support.runpod_quota import MinuteQuota
from tests.support.stand_in import RefusalError, StandIn, page_after

ACCOUNT_KEY = "rpa_account-key-0123456789"


class RunPodStandIn(StandIn):
    SPEC = runpod_spec

    def __init__(self, directory):
        super().__init__(directory)
        self.clusters = {}
        self.volumes = {}  # id: data centre
        self.registries = {}
        self.templates = []  # the account's own
        self.catalog_templates = runpod_templates.official()
        self.stock = {(gpu["id"], place): "HIGH" for gpu in GPUS for place in DATA_CENTERS}
        self.cuda_versions = ["12.4", "12.8", "13.0"]  # of the hosts
        self.pod_key_may = {"delete", "graphql", "stop"}  # and "patch" or "cluster"
        self.graphql_retired = False
        self.stop_at_on_create = "taken"  # or "ignored" or "refused"
        self.stop_at_on_patch = "taken"  # or "ignored", "refused" or "restarts" (the container)
        self.enforces_stop_at = True
        # A stock image's ENTRYPOINT. Like many, this one ignores its arguments.
        self.image_entrypoint = ["sh", "-c", "exec sleep 600", "entrypoint"]
        self.price_factor = 1  # of a pod's real price to the catalogue's
        self.rate_limit = None  # calls a minute for each key; the spec's example is 60
        self.earlier_charges = []  # of pods that never ran here: an id, a time and dollars
        self._quota = MinuteQuota()
        self._volume_requests = {}
        self._closing = threading.Event()
        threading.Thread(target=self._enforce_stop_at, daemon=True).start()

    def creates(self):
        return [body for call, _, body in self.calls if call == "POST /v2/pods"]

    def sell_out(self, gpu_id):
        self.stock |= {(gpu_id, place): "NONE" for place in DATA_CENTERS}

    def create(self, request):
        pod = RunPodPod(self, *self._place(request))
        self._launch([pod])
        return pod

    def create_cluster(self, request):
        if "templateId" in request and request.keys() & {"image", "env"}:
            raise RefusalError(400, "templateId cannot be combined with image or env")
        placed = self._place(member_request(request))
        members = [RunPodPod(self, *placed) for _ in range(request["compute"]["podCount"])]
        cluster = Cluster(request, members)
        self.clusters[cluster.id] = cluster
        self._launch(members)
        return cluster

    def close(self):
        self._closing.set()
        super().close()

    def _enforce_stop_at(self):
        while not self._closing.wait(0.5):
            for pod in self.billing():
                if self.enforces_stop_at and pod.stop_at <= datetime.now(UTC):
                    pod.end("EXITED", "stopAt")

    def _admit(self, call):
        if call.headers.get("User-Agent", "Python-urllib").startswith("Python-urllib"):
            raise RefusalError(403, "error code: 1010")
        if call.key != ACCOUNT_KEY and not call.caller:
            raise RefusalError(401, "invalid bearer token")
        if self.rate_limit:
            self._quota.spend(call, self.rate_limit)

    def _refusal_body(self, call, refusal):
        call.reply_headers["Content-Type"] = "application/problem+json"
        if refusal.status == 429:
            call.reply_headers.setdefault("Retry-After", "1")
        return refusal.problem

    def _serve(self, call, ignore):
        if call.path == "/graphql":
            if self.graphql_retired:
                raise RefusalError(410, "the GraphQL API has been retired")
            return 200, self._graphql(call)
        self._hold_to_spec(call, 422)
        if ignore:
            return 204, None
        match call.path.split("/")[2:]:
            case "pods", pod_id, *_:
                return self._on_pod(call, self._find(pod_id, call.caller))
            case "clusters", cluster_id, *_:
                return self._on_cluster(call, self._find_cluster(cluster_id, call.caller))
        if call.caller:
            raise RefusalError(403, "access denied")
        return self._on_account(call)

    def _on_account(self, call):
        body = call.body
        match call.method, *call.path.split("/")[2:]:
            case "POST", "pods":
                return 201, self.create(body).document()
            case "GET", "pods":
                members_too = call.parameter("includeClusterPods") == "true"
                pods = [p.document() for p in self.existing() if members_too or not p.cluster]
                return 200, _page("pods", pods, call)
            case "POST", "clusters":
                return 201, self.create_cluster(body).document()
            case "GET", "clusters":
                live = [c.document() for c in list(self.clusters.values()) if not c.ended_by]
                return 200, _page("clusters", live, call)
            case "GET", "billing", "pods":
                own = [(p.id, p.created_at, p.charged) for p in self.pods.values() if not p.cluster]
                return 200, runpod_billing.history(call, self.earlier_charges + own, "pod")
            case "GET", "billing", "clusters":
                nodes = [pod for pod in self.pods.values() if pod.cluster]
                own = [(pod.cluster.id, pod.created_at, pod.charged) for pod in nodes]
                return 200, runpod_billing.history(call, own, "cluster")
            case "GET", "catalog", "gpus":
                gpus = runpod_catalogue.list_gpus(call, self.stock, self.cuda_versions)
                return 200, {"gpus": gpus}
            case "GET", "catalog", "cpus":
                return 200, {"cpus": runpod_catalogue.list_cpus(call, self.stock)}
            case "GET", "catalog", "datacenters":
                return 200, {"dataCenters": runpod_catalogue.list_data_centers(call, self.stock)}
            case "GET", "catalog", "templates":
                official = call.parameter("source", "official") == "official"
                return 200, {"templates": self.catalog_templates if official else []}
            case "GET", "templates":
                return 200, _page("templates", self.templates, call)
            case "GET", "templates", template_id:
                return 200, self._template(template_id)
            case "POST", "templates":
                self.templates.append(template := runpod_templates.template(**body))
                return 201, template
            case "GET", "network-volumes":
                return 200, _page("networkVolumes", list(map(self._volume, self.volumes)), call)
            case "GET", "network-volumes", volume_id:
                return 200, self._volume(volume_id)
            case "POST", "network-volumes":
                return 201, self._create_volume(body)
            case "GET", "registries":
                listed = [{"id": i, "name": r["name"]} for i, r in self.registries.items()]
                return 200, _page("registries", listed, call)
            case "POST", "registries":
                self.registries[registry_id := f"reg_{uuid.uuid4().hex[:8]}"] = body
                return 201, {"id": registry_id, "name": body["name"]}
            case "GET", "account", "ssh-keys":
                return 200, {"keys": self.ssh_keys}
            case "PUT", "account", "ssh-keys":
                self.ssh_keys[:] = body["keys"]
                return 200, {"keys": self.ssh_keys}
        raise self._unknown_path(call)

    def _place(self, request):
        """The request with its template filled in, its price, its data centre and its CUDA."""
        self.vet(request)
        request = self._with_stop_at(request, self.stop_at_on_create)
        if "templateId" in request:
            request = runpod_templates.fill_in(request, self._template(request["templateId"]))
        wanted, cloud = request.get("cpu") or request["gpu"], request.get("cloud", "SECURE")
        gpu = next((gpu for gpu in (*GPUS, *CPUS) if gpu["id"] == wanted["id"]), None)
        if gpu is None or len(request.get("mounts", {})) > 1 or len(request.get("env", {})) > 50:
            raise RefusalError(400, "the request breaks a rule")
        places = request.get("dataCenterIds")
        for mount in request.get("mounts", {}).get("network", []):
            home = self._volume(mount["volumeId"])["dataCenter"]
            if cloud != "SECURE" or home not in (places or [home]):
                raise RefusalError(400, "the volume is elsewhere")
            places = [home]
        if request.get("registry") not in (None, *self.registries):
            raise RefusalError(404, "registry not found")
        count = wanted.get("count", 1)
        stocked = [
            p
            for p in places or DATA_CENTERS
            if runpod_catalogue.level(self.stock, gpu, p) != "NONE"
        ]
        if stocked and "cpu" in request:
            return request, runpod_catalogue.price_of_cpus(request), stocked[0], None
        versions = runpod_catalogue.fitting_cuda(
            self.cuda_versions, wanted.get("allowedCudaVersions"), wanted.get("minCudaVersion")
        )
        if not (stocked and versions and runpod_catalogue.is_offered(gpu, cloud, count)):
            raise RefusalError(400, "no instances are available with that specification")
        price = gpu["price"][cloud.lower()] * count * self.price_factor
        return request, price, stocked[0], versions[-1]

    def _launch(self, pods):
        self.pods |= {pod.id: pod for pod in pods}
        for pod in pods:
            if self.will_start(pod.request):
                pod.start()

    def _with_stop_at(self, request, treatment):
        if "stopAt" in request:
            if treatment == "ignored":
                return {name: value for name, value in request.items() if name != "stopAt"}
            if treatment == "refused":
                raise RefusalError(422, "unknown field stopAt")
            if not re.fullmatch(r"[\d-]{10}T[\d:.]+(Z|[+-]\d\d:\d\d)", request["stopAt"]):
                raise RefusalError(422, "stopAt must be an RFC 3339 time with an offset")
            if datetime.fromisoformat(request["stopAt"]) <= datetime.now(UTC):
                raise RefusalError(400, "stopAt must be in the future")
        return request

    def _find(self, pod_id, caller):
        pod = self.pods.get(pod_id)
        if caller and pod is not caller:
            raise RefusalError(403, "access denied")
        if pod is None or pod.status == "TERMINATED":
            raise RefusalError(404, "pod not found")
        return pod

    def _on_pod(self, call, pod):
        method, body, caller = call.method, call.body, call.caller
        if method == "GET":
            return 200, pod.document()
        action = body["action"] if method == "POST" else method.lower()
        action = "delete" if action == "terminate" else action
        if caller and action not in self.pod_key_may:
            raise RefusalError(403, "access denied")
        _refuse_cluster_member(pod)
        by = f"{action} by {call.who}"
        if action == "delete":
            pod.end("TERMINATED", by)
            return 204, None
        if action == "patch":
            pod.request |= self._with_stop_at(body, self.stop_at_on_patch)
            if self.stop_at_on_patch == "restarts":
                pod.restart(wipe_disk=True)
        elif action not in pod.document()["actions"]:
            raise RefusalError(409, f"cannot {action} a pod that is {pod.status}")
        elif action == "stop":
            pod.end("EXITED", by)
        elif action == "start" and self.gpus_are_taken:
            raise RefusalError(400, "the host has too few free GPUs")
        else:
            getattr(pod, action)()
        return 200, pod.document()

    def _graphql(self, call):
        body, caller = call.body, call.caller
        found = re.search(
            r'(podTerminate|podStop)\(input: \{ ?podId: +(\$\w+|"\w+")', body["query"]
        )
        if not found or (caller and "graphql" not in self.pod_key_may):
            return {"errors": [{"message": "Unauthorized"}]}
        pod_id = body["variables"][found[2][1:]] if found[2][0] == "$" else found[2].strip('"')
        try:
            pod = self._find(pod_id, caller)
            _refuse_cluster_member(pod)
        except RefusalError as refusal:
            return {"errors": [{"message": refusal.detail}]}
        status = "TERMINATED" if found[1] == "podTerminate" else "EXITED"
        pod.end(status, f"graphql by {call.who}")
        return {"data": {found[1]: None if status == "TERMINATED" else {"id": pod_id}}}

    def _find_cluster(self, cluster_id, caller):
        cluster = self.clusters.get(cluster_id)
        if caller and not ("cluster" in self.pod_key_may and cluster and caller.cluster is cluster):
            raise RefusalError(403, "access denied")
        if cluster is None or cluster.ended_by:
            raise RefusalError(404, "cluster not found")
        return cluster

    def _on_cluster(self, call, cluster):
        match call.method, *call.path.split("/")[4:]:
            case ("GET",):
                return 200, cluster.document()
            case "GET", "pods":
                return 200, _page("pods", [pod.document() for pod in cluster.members], call)
            case ("DELETE",):
                cluster.end(f"delete by {call.who}")
                return 204, None
        raise self._unknown_path(call)

    def _template(self, template_id):
        for template in self.templates + self.catalog_templates:
            if template["id"] == template_id:
                return template
        raise RefusalError(404, "template not found")

    def _create_volume(self, request):
        if request["dataCenter"] not in DATA_CENTERS:
            raise RefusalError(400, "no such data center")
        volume_id = uuid.uuid4().hex[:10]
        self._volume_requests[volume_id] = request
        self.volumes[volume_id] = request["dataCenter"]
        return self._volume(volume_id)

    def _volume(self, volume_id):
        if volume_id not in self.volumes:
            raise RefusalError(404, "network volume not found")
        usual = {"id": volume_id, "name": "data", "size": 50, "type": "STANDARD"}
        asked = self._volume_requests.get(volume_id, {})
        return usual | asked | {"dataCenter": self.volumes[volume_id]}


def _refuse_cluster_member(pod):
    if pod.cluster:
        raise RefusalError(409, "the pod belongs to a cluster")


def _page(field, items, call):
    page, cursor = page_after(call.parameter("cursor", ""), items)
    return {field: page, "pagination": {"hasNextPage": bool(cursor), "nextCursor": cursor}}
