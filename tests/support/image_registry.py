"""A registry that describes the image which a checkout of Mayfly would build."""

import contextlib
import json

from tests.support.processes import LoopbackServer
from tests.support.release import image_variables


@contextlib.contextmanager
def registry_of(source):
    """Yields the image's name."""
    config = {"architecture": "amd64", "config": {"Env": image_variables(source)}}

    def registry(request):
        reply = config if "/blobs/" in request.path else {"config": {"digest": "sha256:0"}}
        request.answer(200, json.dumps(reply).encode())

    server = LoopbackServer(registry)
    try:
        yield f"{server.url.removeprefix('http://')}/me/job:1"
    finally:
        server.close()
