"""Stands in front of the real S3 server and commits the faults that RunPod's is known for.

Its quirks are always on, until a test clears them. A test adds other faults as actions, each of
which takes an Exchange and answers it.
"""

import http.client
import threading
import time
from email.utils import formatdate
from urllib.parse import unquote

from tests.support.faults import Faults
from tests.support.processes import LoopbackServer
from tests.support.s3_quirks import Quirks


class Exchange:
    def __init__(self, proxy, request):
        self.proxy, self.request = proxy, request
        self.body = request.body()

    def forward(self):
        return self.proxy.quirks.answer(self.request, self.body, self._ask_server)

    def _ask_server(self):
        request = self.request
        upstream = http.client.HTTPConnection("127.0.0.1", self.proxy.upstream_port)
        try:
            upstream.request(request.command, request.path, self.body, dict(request.headers))
            reply = upstream.getresponse()
            data = reply.read()
        finally:
            upstream.close()
        is_record = request.path.endswith((".json", "files.json.gz"))
        if request.command == "PUT" and reply.status == 200 and is_record:
            self.proxy.stored.append((time.time(), request.path, self.body))
        dropped = ("transfer-encoding", "connection", "date", "server")
        headers = {k.title(): v for k, v in reply.getheaders() if k.lower() not in dropped}
        if request.command != "HEAD":
            headers.pop("Content-Length", None)
        return reply.status, data, headers


class S3Proxy:
    def __init__(self, upstream_port):
        self.upstream_port = upstream_port
        self.quirks = Quirks(upstream_port)
        self.clock_offset_s = 0  # how far the store's clock is ahead, as its replies tell
        self.faults = Faults()
        self.requests = []  # ("METHOD /path?query", bytes sent)
        self.stored = []  # (when, path, body) of each record that reached the server
        self.closing = threading.Event()
        self._server = LoopbackServer(self._handle)
        self.url = self._server.url

    def bytes_put(self):
        return sum(size for line, size in self.requests if line.startswith("PUT"))

    def close(self):
        self.closing.set()
        self._server.close()

    def _handle(self, request):
        request.date_time_string = lambda: formatdate(
            time.time() + self.clock_offset_s, usegmt=True
        )
        exchange = Exchange(self, request)
        if len(exchange.body) < int(request.headers.get("Content-Length") or 0):
            return request.hang_up()
        line = f"{request.command} {unquote(request.path)}"
        self.requests.append((line, len(exchange.body)))
        return (self.faults.take(line) or pass_on)(exchange)


def pass_on(exchange):
    exchange.request.answer(*exchange.forward())


def error(status, code=None):
    """An S3 error document, or without a code the HTML page of a proxy."""
    page = f"<Error><Code>{code}</Code><Message>no</Message></Error>" if code else "<html>no</html>"
    return lambda exchange: exchange.request.answer(status, page.encode())


def hang_up(exchange):
    exchange.request.hang_up()


def stall(exchange):
    exchange.proxy.closing.wait()
    exchange.request.hang_up()


def take_effect_then(action):
    def act(exchange):
        exchange.forward()
        action(exchange)

    return act


def acknowledge_and_drop(exchange):
    done = b'<CompleteMultipartUploadResult><ETag>"0-2"</ETag></CompleteMultipartUploadResult>'
    exchange.request.answer(
        200, done if exchange.request.command == "POST" else b"", {"ETag": '"0"'}
    )


def cut_short(exchange):
    status, data, headers = exchange.forward()
    exchange.request.answer(status, data[: len(data) // 2], headers | {"Content-Length": len(data)})
    exchange.request.hang_up()


def corrupt_reply(exchange):
    status, data, headers = exchange.forward()
    exchange.request.answer(status, _flipped(data), headers)


def corrupt_request(exchange):
    exchange.body = _flipped(exchange.body)
    pass_on(exchange)


def _flipped(data):
    return bytes([data[0] ^ 1]) + data[1:]
