"""Where a bucket's requests go, and their AWS Signature Version 4."""

from __future__ import annotations

import functools
import hashlib
import hmac
import re
import time
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from agent.core.store.address import StoreAddress

_DOMAINS = {"cn-": "amazonaws.com.cn", "eusc-": "amazonaws.eu"}
_FITS_IN_A_HOST = re.compile(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]")  # a dot would break TLS
_DIRECTORY_BUCKET = re.compile(r".+--(.+)--x-s3")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
# RunPod refuses aws-chunked checksums, and the engine hashes every byte anyway.
_PAYLOAD = "UNSIGNED-PAYLOAD"


class Signer:
    """Signs for one bucket in one region."""

    def __init__(self, address: StoreAddress, region: str) -> None:
        self.region, self._address, self._service = region, address, "s3"
        bucket = address.bucket_and_prefix[0]
        domains = (domain for start, domain in _DOMAINS.items() if region.startswith(start))
        of_aws = f"{region}.{next(domains, 'amazonaws.com')}"
        if address.endpoint:
            url = f"{address.endpoint.rstrip('/')}/{bucket}"
        elif zone := _DIRECTORY_BUCKET.fullmatch(bucket):
            url, self._service = f"https://{bucket}.s3express-{zone[1]}.{of_aws}", "s3express"
        elif _FITS_IN_A_HOST.fullmatch(bucket):
            url = f"https://{bucket}.s3.{of_aws}"
        else:
            url = f"https://s3.{of_aws}/{bucket}"
        scheme, host, self._root = urlsplit(url)[:3]
        self._host = host.lower().removesuffix(_DEFAULT_PORTS.get(scheme, ""))
        self.origin = f"{scheme}://{self._host}"

    def sign(
        self, method: str, key: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> tuple[str, dict[str, str]]:
        """Returns the path with its query, and the headers. Their names must be in lower case."""
        address, moment = self._address, time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        path = f"{self._root}/{quote(key)}" if key else self._root or "/"
        asked = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
        signed = {"host": self._host, "x-amz-content-sha256": _PAYLOAD, "x-amz-date": moment}
        if address.session_token:
            signed["x-amz-security-token"] = address.session_token
        signed = dict(sorted({**signed, **headers}.items()))
        names, lines = ";".join(signed), "".join(f"{n}:{v}\n" for n, v in signed.items())
        request = "\n".join([method, path, asked, lines, names, _PAYLOAD])
        scope = f"{moment[:8]}/{self.region}/{self._service}/aws4_request"
        digest = hashlib.sha256(request.encode()).hexdigest()
        statement = "\n".join(["AWS4-HMAC-SHA256", moment, scope, digest])
        signature = hmac.digest(_key_for(address.secret_key, scope), statement.encode(), "sha256")
        signed["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={address.access_key}/{scope}, "
            f"SignedHeaders={names}, Signature={signature.hex()}"
        )
        return f"{path}?{asked}" if asked else path, signed


@functools.lru_cache
def _key_for(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for piece in scope.split("/"):
        key = hmac.digest(key, piece.encode(), "sha256")
    return key
