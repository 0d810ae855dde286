"""Answers the launcher's HTTP calls from a list, with no socket."""

import json

import requests


class CannedHttp:
    """A reply is a status, a status with headers, or an exception. After the last comes 200."""

    def __init__(self, monkeypatch, clock):
        self.replies, self.body, self.times = [], {}, []
        self._clock = clock
        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", self._send)

    def _send(self, request, **options):
        self.times.append(self._clock.monotonic())
        canned = self.replies.pop(0) if self.replies else 200
        if isinstance(canned, Exception):
            raise canned
        reply = requests.Response()
        reply.status_code, headers = canned if isinstance(canned, tuple) else (canned, {})
        reply.headers.update(headers)
        reply.request, reply._content = request, json.dumps(self.body).encode()
        return reply
