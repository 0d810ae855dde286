"""HTTP with nothing but the standard library, for an image that has no curl or no agent yet.

    plain_http.py call METHOD URL [BODY] < KEY     prints the reply, then a line with its status
    plain_http.py put KEY < DATA                   writes an object to the store

It keeps to Python 3.6, so that an image which is too old for the agent can still say so.
"""

import contextlib
import functools
import hashlib
import hmac
import os
import ssl
import sys
import time
import urllib.request
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

TIMEOUT_S = 15


@functools.lru_cache(maxsize=None)
def _tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    with contextlib.suppress(ImportError, OSError):  # a slim image has no CA bundle but pip's
        from pip._vendor import certifi

        context.load_verify_locations(certifi.where())
    return context


def send(method: str, url: str, headers: "dict[str, str]", data: "bytes | None") -> bytes:
    # RunPod refuses urllib's own name.
    headers = {"User-Agent": "mayfly-entrypoint", "Content-Type": "application/json", **headers}
    request = urllib.request.Request(url, data, headers, method=method)
    with urllib.request.urlopen(request, timeout=TIMEOUT_S, context=_tls_context()) as reply:
        return bytes(reply.read())


def in_store(key: str, data: "bytes | None" = None, region: str = "") -> bytes:
    """Reads an object, or writes one."""
    location = _setting("URL")
    if not location.startswith("s3://"):
        with open(os.path.join(location, key), "rb" if data is None else "wb") as file:
            return file.read() if data is None else b"%d" % file.write(data)
    signed_for = region or _setting("REGION") or "us-east-1"
    origin = _setting("ENDPOINT") or f"https://s3.{signed_for}.amazonaws.com"
    url = f"{origin}/{quote(location[len('s3://') :])}/{quote(key)}"
    method = "GET" if data is None else "PUT"
    try:
        return send(method, url, _signed(method, url, signed_for, data or b""), data)
    except HTTPError as error:
        home = error.headers.get("x-amz-bucket-region", signed_for)
        if region or home == signed_for:
            raise
        return in_store(key, data, home)


def _signed(method: str, url: str, region: str, data: bytes) -> "dict[str, str]":
    """AWS Signature Version 4."""
    moment, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), _sha256(data)
    headers = {"host": urlsplit(url).netloc, "x-amz-content-sha256": digest, "x-amz-date": moment}
    if _setting("SESSION_TOKEN"):
        headers["x-amz-security-token"] = _setting("SESSION_TOKEN")
    names, lines = ";".join(headers), "".join(f"{n}:{v}\n" for n, v in headers.items())
    request = "\n".join([method, urlsplit(url).path, "", lines, names, digest])
    scope = f"{moment[:8]}/{region}/s3/aws4_request"
    statement = "\n".join(["AWS4-HMAC-SHA256", moment, scope, _sha256(request.encode())])
    signature = f"AWS4{_setting('SECRET_KEY')}".encode()
    for piece in (*scope.split("/"), statement):
        signature = hmac.new(signature, piece.encode(), "sha256").digest()
    proof = f"{_setting('ACCESS_KEY')}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
    return {**headers, "Authorization": f"AWS4-HMAC-SHA256 Credential={proof}"}


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _setting(name: str) -> str:
    return variables().get(f"MAYFLY_STORE_{name}", "")


@functools.lru_cache(maxsize=None)
def variables() -> "dict[str, str]":
    """The environment, and the keys that the entrypoint offers. See agent/core/handover.py."""
    if not os.environ.get("MAYFLY_KEYS_FD"):
        return dict(os.environ)
    with open(int(os.environ["MAYFLY_KEYS_FD"]), "rb") as pipe:
        pairs = [os.fsdecode(item).partition("=") for item in pipe.read().split(b"\0")]
    return {**{name: value for name, _, value in pairs if name}, **os.environ}


def _call(method: str, url: str, body: str = "") -> str:
    headers = {"Authorization": f"Bearer {sys.stdin.read().strip()}"}
    try:
        return f"{send(method, url, headers, body.encode() or None).decode()}\n200"
    except OSError as error:
        return f"\n{getattr(error, 'code', '000')}"


if __name__ == "__main__":
    if sys.argv[1] == "call":
        print(_call(*sys.argv[2:]))
    else:
        in_store(sys.argv[2], sys.stdin.buffer.read())
