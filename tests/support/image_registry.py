"""Stand-ins for an image's registry."""

import base64
import contextlib
import json
from urllib.parse import parse_qs, urlsplit

from tests.support.processes import LoopbackServer
from tests.support.release import image_variables


@contextlib.contextmanager
def registry_of(source):
    """Yields the name of the image that a checkout of Mayfly would build."""
    config = {"architecture": "amd64", "config": {"Env": image_variables(source)}}

    def registry(request):
        reply = config if "/blobs/" in request.path else {"config": {"digest": "sha256:0"}}
        request.answer(200, json.dumps(reply).encode())

    server = LoopbackServer(registry)
    try:
        yield f"{server.url.removeprefix('http://')}/me/job:1"
    finally:
        server.close()


class TokenRegistry:
    """Hands out a token for each pull, as Docker Hub and GHCR do. It has me/public and me/private.

    A wrong login gets no token even for a public image. What the asker may not see is refused
    with 403 at the token's endpoint, as at GHCR, or with 401 at the manifest, as at Docker Hub.
    """

    LOGIN = "me:right-password"

    def __init__(self):
        self.logins = []  # that it was shown
        self.refuses_tokens = True
        self._server = LoopbackServer(self._serve)
        self.host = self._server.url.removeprefix("http://")
        self.close = self._server.close

    def _serve(self, request):
        kind, _, proof = request.headers.get("Authorization", "").partition(" ")
        if kind == "Basic":
            self.logins.append(proof := base64.b64decode(proof).decode())
        url = urlsplit(request.path)
        if url.path == "/token":
            return self._grant(request, parse_qs(url.query)["scope"][0].split(":")[1], proof)
        name = "/".join(url.path.split("/")[2:4])
        if (kind, proof) != ("Bearer", name):
            challenge = f'Bearer realm="{self._server.url}/token",scope="repository:{name}:pull"'
            return _reply(request, 401, {"errors": []}, {"WWW-Authenticate": challenge})
        if url.path.endswith("/absent"):
            return _reply(request, 404, {"errors": [{"code": "MANIFEST_UNKNOWN"}]})
        config = {"architecture": "amd64", "config": {"Env": ["CUDA_VERSION=12.8.1"]}}
        return _reply(
            request, 200, config if "/blobs/" in url.path else {"config": {"digest": "0"}}
        )

    def _grant(self, request, name, login):
        if login not in ("", self.LOGIN):
            return _reply(request, 401, {"details": "incorrect username or password"})
        if name == "me/public" or (name == "me/private" and login):
            return _reply(request, 200, {"token": name})
        if self.refuses_tokens:
            return _reply(request, 403, {"errors": [{"code": "DENIED"}]})
        return _reply(request, 200, {"token": "nothing"})


def _reply(request, status, document, headers=()):
    headers = {"Content-Type": "application/json", **dict(headers)}
    request.answer(status, json.dumps(document).encode(), headers)
