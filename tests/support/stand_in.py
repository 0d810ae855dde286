"""What the stand-ins for providers' APIs share: their pods, a record of calls, and faults.

A fault's action is a status code, "hang up", "lose reply", "ignore" (accept and do nothing),
or a function that is called before the request is served.
"""

import json
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qs, urlsplit

from tests.support.faults import Faults
from tests.support.processes import LoopbackServer
from tests.support.stand_in_pod import ENTRYPOINT

PAGE_SIZE = 2


class RefusalError(Exception):
    def __init__(self, status, detail, code="invalid_args"):
        self.status, self.detail = status, detail
        self.code = code  # only Vast sends one

    @property
    def problem(self):
        title = HTTPStatus(self.status).phrase
        return {"title": title, "status": self.status, "detail": self.detail}


@dataclass
class Call:
    method: str
    path: str
    query: dict
    body: Any
    headers: Any
    key: str
    caller: Any  # the pod whose key it is
    reply_headers: dict = field(default_factory=lambda: {"Content-Type": "application/json"})

    @property
    def who(self):
        return "pod" if self.caller else "account"

    def parameter(self, name, default=None):
        return self.query.get(name, [default])[0]


class StandIn:
    """A subclass gives `_admit`, `_serve` and `_refusal_body`."""

    SPEC: Any

    def __init__(self, directory):
        self.directory = directory
        self.pods = {}
        self.calls = []  # ("METHOD /path", "account" or "pod", body)
        self.violations = []  # of the spec, by either side
        self.faults = Faults()
        self.latency_s = 0
        self.ssh_keys = []
        self.pod_env = {}
        self.public_ports = True
        self.entrypoint = ENTRYPOINT  # of the image
        self.stock_image = False  # pods run the request's start command, not the entrypoint
        self.will_start = lambda request: True
        self.gpus_are_taken = False  # by others, so that a stopped pod cannot start
        self.vet = lambda request: None  # may raise RefusalError
        self._server = LoopbackServer(self._handle)
        self.url = self._server.url

    @property
    def pod(self):
        (only,) = self.pods.values()
        return only

    def billing(self):
        return [pod for pod in list(self.pods.values()) if pod.is_billing]

    def existing(self):
        return [pod for pod in list(self.pods.values()) if pod.status != "TERMINATED"]

    def close(self):
        for pod in list(self.pods.values()):
            pod.end("TERMINATED", "teardown")
        self._server.close()

    def _handle(self, request):
        call = self._read(request)
        time.sleep(self.latency_s)
        self.calls.append((f"{call.method} {call.path}", call.who, call.body))
        fault = self.faults.take(f"{call.method} {call.path} by {call.who}")
        if fault == "hang up":
            return request.hang_up()
        if callable(fault):
            fault()
        try:
            self._admit(call)
            if isinstance(fault, int):
                raise RefusalError(fault, "injected fault")
            status, reply = self._serve(call, ignore=fault == "ignore")
        except RefusalError as refusal:
            status, reply = refusal.status, self._refusal_body(call, refusal)
        self.violations += self.SPEC.reply_violations(call.method, call.path, status, reply)
        if fault == "lose reply":
            return request.hang_up()
        data = b"" if reply is None else json.dumps(reply).encode()
        return request.answer(status, data, call.reply_headers)

    def _read(self, request):
        url, body = urlsplit(request.path), json.loads(request.body() or "null")
        query = parse_qs(url.query, keep_blank_values=True)
        key = request.headers.get("Authorization", "").removeprefix("Bearer ")
        caller = next((pod for pod in list(self.pods.values()) if pod.key == key), None)
        return Call(request.command, url.path, query, body, request.headers, key, caller)

    def _hold_to_spec(self, call, status):
        if wrong := self.SPEC.request_violations(call.method, call.path, call.body, call.query):
            self.violations += wrong
            raise RefusalError(status, "; ".join(wrong))

    def _unknown_path(self, call):
        self.violations.append(f"the stand-in has no {call.method} {call.path}")
        return RefusalError(404, "no such path")


def page_after(last_id, items, size=None):
    """A page, and its last id if more follow: items that vanish between pages hide no others."""
    size = size or PAGE_SIZE
    rest = sorted((item for item in items if item["id"] > last_id), key=lambda item: item["id"])
    return rest[:size], rest[size - 1]["id"] if len(rest) > size else None
