"""A stand-in for Vast.ai's API, whose instances really run."""

import json
import math
import threading
import time
from collections import Counter
from dataclasses import replace

from tests.support import vast_offers, vast_spec, vast_templates
from tests.support.stand_in import PAGE_SIZE, RefusalError, StandIn, page_after
from tests.support.vast_instance import VastInstance
from tests.support.vast_query import select

ACCOUNT_KEY = "vast-account-key-0123456789abcdef"
SESSION_KEY = "vast-session-key-0123456789abcdef"
USER_ID = 4242
LEAST_GAP_S = {"create": 4.5, "destroy": 3, "show": 2, "list": 1, "charges": 1}
DAY_S = 86400


class VastStandIn(StandIn):
    SPEC = vast_spec

    def __init__(self, directory):
        super().__init__(directory)
        self.offers = vast_offers.usual_offers()
        self.templates = vast_templates.usual_templates()
        self.credit = 25.0
        self.least_gap_s = dict(LEAST_GAP_S)  # for each key
        self.too_soon = 0
        self.search_quota_exceeded = False
        self.taken = set()  # ids of offers that a search still shows and somebody else has rented
        self.taken_status = 404  # or 400 or 410
        self.rents_without_success = False
        self.longest_env_value = 256
        self.pull_error = lambda request: None  # a status_msg, for an instance that never starts
        self.pod_key_may = {"delete", "stop"}
        self.needs_two_factor = False  # only SESSION_KEY opens the account then
        self._last_call = {}
        self._lock = threading.Lock()

    def creates(self):
        return [body for call, _, body in self.calls if call.startswith("PUT /api/v0/asks/")]

    def create(self, offer_id, request):
        """`vet`, `pull_error` and `will_start` get the request with the offer under "offer"."""
        request = self._checked(request)
        offer = next((offer for offer in self.offers if offer["id"] == offer_id), None)
        if offer is None or not offer["rentable"]:
            raise _no_such_ask(offer_id, self.taken_status)
        seen = request | {"offer": offer}
        self.vet(seen)
        bid = request.get("price")
        bid_loses = bid is not None and bid < offer["min_bid"]
        if bid_loses and request.get("cancel_unavail"):
            raise _no_such_ask(offer_id, 410)
        if request["disk"] > offer["disk_space"]:
            raise RefusalError(400, "the offer has less disk than that")
        with self._lock:
            if offer_id in self.taken | self._rented():
                raise _no_such_ask(offer_id, self.taken_status)
            pod = VastInstance(self, request, vast_offers.priced(offer, request["disk"], bid))
            self.pods[pod.id] = pod
        pod.status_msg = self.pull_error(seen)
        if bid_loses:
            pod.outbid()
        elif not pod.status_msg and self.will_start(seen):
            pod.start()
        return pod

    def _admit(self, call):
        if not call.path.endswith("/"):
            self.violations.append(f"{call.method} {call.path} lacks its trailing slash")
            call.reply_headers["Location"] = f"{call.path}/"
            raise RefusalError(308, "permanent redirect", "redirect")
        if self.needs_two_factor and call.key == ACCOUNT_KEY:
            raise RefusalError(401, "log in with Two Factor Authentication first", "auth_error")
        if call.key not in (ACCOUNT_KEY, SESSION_KEY) and call.caller not in self.existing():
            raise _bad_key()

    def _refusal_body(self, call, refusal):
        if refusal.code == "too_frequent":
            return {"detail": refusal.detail}
        return {"success": False, "error": refusal.code, "msg": refusal.detail}

    def _serve(self, call, ignore):
        route = (call.method, *call.path.split("/")[2:-1])
        if route == ("GET", "v0", "instances"):
            raise RefusalError(410, "use /api/v1/instances/", "deprecated_endpoint")
        if isinstance(call.body, dict):
            # Vast's own client sends null for what is unset, and {} with a DELETE.
            given = {name: value for name, value in call.body.items() if value is not None}
            call = replace(call, body=given or (None if call.method == "DELETE" else {}))
        self._hold_to_spec(call, 400)
        if ignore:
            return 200, {"success": True}
        match route:
            case _, "v0", "instances", instance_id:
                return 200, self._on_instance(call, instance_id)
        if call.caller:
            raise _bad_key()
        return 200, self._on_account(call, route)

    def _on_account(self, call, route):
        match route:
            case "POST", "v0", "bundles":
                if self.search_quota_exceeded:
                    raise RefusalError(429, "the day's rows are used up", "search_quota_exceeded")
                rented = self._rented()
                free = [offer for offer in self.offers if offer["id"] not in rented]
                return {"offers": vast_offers.search(free, call.body or {})}
            case "PUT", "v0", "asks", offer_id if offer_id.isdigit():
                self._pace(call, "create")
                pod = self.create(int(offer_id), call.body)
                success = not self.rents_without_success and pod.ended_by != "outbid"
                return {
                    "success": success,
                    "new_contract": int(pod.id),
                    "instance_api_key": pod.key,
                }
            case "GET", "v1", "instances":
                self._pace(call, "list")
                return self._list(call)
            case "GET", "v0", "charges":
                self._pace(call, "charges")
                return self._charges(call)
            case "GET", "v0", "users", "current":
                return {
                    "id": USER_ID,
                    "email": "user@example.com",
                    "balance": 0,
                    "credit": self.credit,
                }
            case "GET", "v0", "template":
                found = select(self.templates, _filters(call))
                return {"success": True, "templates_found": len(found), "templates": found}
            case "GET", "v0", "ssh":
                return [_key_row(n, key) for n, key in enumerate(self.ssh_keys, 1)]
            case "POST", "v0", "ssh":
                if not (key := call.body.get("ssh_key")):
                    raise RefusalError(400, "no key was given", "no_ssh_key")
                self.ssh_keys.append(key)
                return {"success": True, "key": _key_row(len(self.ssh_keys), key)}
        raise self._unknown_path(call)

    def _on_instance(self, call, instance_id):
        pod = next((pod for pod in self.existing() if pod.id == instance_id), None)
        if call.caller and pod is not call.caller:
            raise _bad_key()
        if call.method == "GET":
            self._pace(call, "show")
            return {"instances": pod and pod.document()}
        state = (call.body or {}).get("state")
        action = (
            "delete"
            if call.method == "DELETE"
            else {"stopped": "stop", "running": "start"}.get(state, "label")
        )
        if call.caller and action not in self.pod_key_may:
            raise _bad_key()
        if action == "delete":
            self._pace(call, "destroy")
        if pod is None:
            raise RefusalError(404, f"instance {instance_id} not found", "no_such_instance")
        if action in ("delete", "stop"):
            pod.start_is_queued = False
            pod.end("TERMINATED" if action == "delete" else "EXITED", f"{action} by {call.who}")
        elif action == "start" and pod.status == "EXITED":
            if self.gpus_are_taken:
                pod.start_is_queued = True
                return {"success": False, "error": "resources_unavailable", "msg": "queued"}
            pod.start()
        elif action == "label":
            pod.request["label"] = call.body.get("label")
        return {"success": True}

    def _pace(self, call, kind):
        with self._lock:
            now, gap_s = time.monotonic(), self.least_gap_s.get(kind, 0)
            if now - self._last_call.get((call.key, kind), -math.inf) < gap_s:
                self.too_soon += 1
                raise RefusalError(
                    429, f"API requests too frequent endpoint threshold={gap_s}", "too_frequent"
                )
            self._last_call[call.key, kind] = now

    def _rented(self):
        return {pod.offer["id"] for pod in self.existing()}

    def _list(self, call):
        rows = select([pod.document() for pod in self.existing()], _filters(call))
        after = call.parameter("after_token", "after-0").removeprefix("after-")
        if not after.isdigit():
            raise RefusalError(400, "the token is not one of ours", "invalid_token")
        size = min(int(call.parameter("limit", PAGE_SIZE)), PAGE_SIZE)
        page, last_id = page_after(int(after), rows, size)
        return {
            "success": True,
            "instances": page,
            "instances_found": len(page),
            "total_instances": len(rows),
            "label_counts": Counter(row["label"] or "" for row in rows),
            "next_token": last_id and f"after-{last_id}",
        }

    def _charges(self, call):
        days = _filters(call).get("day", {})
        if not {"gte", "lte"} <= days.keys():
            raise RefusalError(400, "Must provide both 'day' gte and lte filters")
        rows = [
            {
                "id": int(pod.id),
                "start": day,  # as in the spec's example, where both are midnights
                "end": day,
                "type": "instance",
                "source": f"instance-{pod.id}",
                "amount": round(pod.charged, 3),
                "metadata": {"label": pod.request.get("label", "")},
                "items": [],
            }
            for pod in list(self.pods.values())
            if days["gte"]
            <= (day := int(pod.created_at.timestamp() // DAY_S * DAY_S))
            <= days["lte"]
        ]
        after = int(call.parameter("after_token", "after-0").removeprefix("after-"))
        page, last_id = page_after(after, rows)
        return {
            "success": True,
            "count": len(page),
            "total": len(rows),
            "results": [{name: row[name] for name in row if name != "id"} for row in page],
            "next_token": last_id and f"after-{last_id}",
        }

    def _checked(self, request):
        """The request with its template and defaults filled in, if it is within Vast's limits."""
        if not isinstance(request.get("env", {}), dict):
            raise RefusalError(400, "env must be an object")
        if hash_id := request.get("template_hash_id"):
            if not (found := select(self.templates, {"hash_id": {"eq": hash_id}})):
                raise RefusalError(400, "no template has that hash")
            request = vast_templates.fill_in(request, found[0])
        request = {"disk": vast_offers.DEFAULT_DISK_GB} | request
        env = request.get("env", {})
        arguments = [
            request.get("onstart", ""),
            request.get("args_str", ""),
            *request.get("args", []),
        ]
        for broken, message in [
            (not request.get("image"), "image is required"),
            (request["disk"] < vast_offers.DEFAULT_DISK_GB, "disk is too small"),
            (len(request.get("label", "")) > 256, "label is too long"),
            (sum(map(len, arguments)) >= 4000, "args are too long"),
            (sum(len(f"{name}{value}") for name, value in env.items()) > 32768, "env is too long"),
            (
                any(len(str(v)) > self.longest_env_value for v in env.values()),
                "an env value is too long",
            ),
        ]:
            if broken:
                raise RefusalError(400, message)
        return request


def _bad_key():
    return RefusalError(404, "Invalid user key", "auth_error")


def _no_such_ask(offer_id, status):
    # Only a 410 names it in `error`; the others name it in the message alone.
    code = "no_such_ask" if status == 410 else "invalid_args"
    return RefusalError(status, f"error {status}: no_such_ask {offer_id} is not available", code)


def _filters(call):
    try:
        return json.loads(call.parameter("select_filters", "{}"))
    except ValueError as error:
        raise RefusalError(400, "select_filters must be JSON", "invalid_request") from error


def _key_row(key_id, key):
    # The spec calls it `key` in a list and `public_key` when it is added.
    return {"id": key_id, "user_id": USER_ID, "key": key, "public_key": key, "deleted_at": None}
