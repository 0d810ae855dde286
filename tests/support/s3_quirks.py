"""What users report of RunPod's S3 API, all at once, as changes to a real server's answers."""

import collections
import contextlib
import http.client
import itertools
import re
import threading
import time
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.s3_server import ACCESS_KEY, SECRET_KEY

MISSING_IS_INVALID = "a missing key is an InvalidArgument"
HEAD_IS_FORBIDDEN = "HEAD gives 403 for a missing key, and now and then for one that exists"
ODD_NAMES_ARE_UNSERVED = "some names give 404 if they were written on the mount"
PREFIX_IS_IGNORED = "a listing without a delimiter ignores its prefix"
TOKEN_REPEATS = "a listing repeats its token while it computes checksums"
FRESH_FOLDERS_ARE_HIDDEN = "a listing with a delimiter omits a fresh folder"
FOLDERS_ARE_LISTED = "a listing without a delimiter shows folders"
FEATURES_ARE_LACKING = "no versions, no DeleteObjects, no metadata, no PUT of 500 MB"
REQUESTS_FAIL = "a request fails now and then, with 5xx, AccessDenied or half of its body"
ALL = (
    *(MISSING_IS_INVALID, HEAD_IS_FORBIDDEN, ODD_NAMES_ARE_UNSERVED, PREFIX_IS_IGNORED),
    *(TOKEN_REPEATS, FRESH_FOLDERS_ARE_HIDDEN, FOLDERS_ARE_LISTED, FEATURES_ARE_LACKING),
    REQUESTS_FAIL,
)
FORBIDDEN_HEAD_EVERY = 16
MAX_PUT_BYTES = 500 * 10**6


def _error(status, code, message):
    return status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode(), {}


NOT_FOUND = _error(400, "InvalidArgument", "object not found")
_FAILURES = (
    *((status, b"<html>no</html>", {}) for status in (502, 520, 524)),
    _error(403, "AccessDenied", "denied"),
    None,  # the body is cut short
)


class Quirks(set):
    """The quirks that are on. An object that did not come through here was written on the mount."""

    def __init__(self, upstream_port):
        super().__init__(ALL)
        self.unserved = ",$&+"
        self.fresh_for_s = 30
        self.repeats = 2  # answers with the same token, each time that checksums are computed
        # By default no write fails, since many tests count what is sent.
        self.failing_verbs, self.fails_every = ("GET", "DELETE"), 41
        self.hits = collections.Counter()
        self._port, self._lock = upstream_port, threading.Lock()
        self._written = set()  # these hold (bucket, key)
        self._has_checksum = set()
        self._made_at = {}
        self._heads = self._repeated = 0
        self._requests, self._failures = itertools.count(1), itertools.cycle(_FAILURES)

    def answer(self, request, body, ask_server):
        reply = self._answer(request, body, ask_server)  # a request that fails may take effect
        is_due = (
            request.command in self.failing_verbs and not next(self._requests) % self.fails_every
        )
        if not (is_due and self._strikes(REQUESTS_FAIL)):
            return reply
        if failure := next(self._failures):
            return failure
        status, data, headers = reply
        request.hang_up()
        return status, data[: len(data) // 2], headers | {"Content-Length": len(data)}

    def _answer(self, request, body, ask_server):
        url = urlsplit(request.path)
        bucket, _, key = unquote(url.path).lstrip("/").partition("/")
        query, verb = dict(parse_qsl(url.query, keep_blank_values=True)), request.command
        is_lacking = query.keys() & {"versioning", "versions", "delete", "acl", "tagging"}
        if is_lacking and self._strikes(FEATURES_ARE_LACKING):
            return _error(501, "NotImplemented", "not implemented")
        if len(body) >= MAX_PUT_BYTES and self._strikes(FEATURES_ARE_LACKING):
            return _error(413, "EntityTooLarge", "too large")
        if "list-type" in query:
            return self._list(bucket, query, ask_server)
        if not key:
            return ask_server()
        if verb in ("PUT", "POST"):
            self._note_write(bucket, key)
        elif self._is_unserved(bucket, key) and self._strikes(ODD_NAMES_ARE_UNSERVED):
            return _error(404, "NoSuchKey", "no such key")
        may_be_missing = verb == "DELETE" and not query and not key.endswith("/")
        if may_be_missing and MISSING_IS_INVALID in self:
            found = self._ask("HEAD", f"/{bucket}/{quote(key)}")[0] != 404
            if not found and self._strikes(MISSING_IS_INVALID):
                return NOT_FOUND
        return self._altered(verb, *ask_server())

    def _altered(self, verb, status, data, headers):
        if verb == "HEAD":
            self._heads += 1
            is_due = status == 404 or self._heads % FORBIDDEN_HEAD_EVERY == 0
            if is_due and self._strikes(HEAD_IS_FORBIDDEN):
                return 403, b"", {}
        elif status == 404 and b"NoSuchKey" in data and self._strikes(MISSING_IS_INVALID):
            return NOT_FOUND
        if FEATURES_ARE_LACKING in self:
            headers = {k: v for k, v in headers.items() if not k.startswith("X-Amz-Meta-")}
        return status, data, headers

    def _strikes(self, quirk):
        self.hits[quirk] += quirk in self
        return quirk in self

    def _is_unserved(self, bucket, key):
        return (bucket, key) not in self._written and not set(key).isdisjoint(self.unserved)

    def _note_write(self, bucket, key):
        self._written.add((bucket, key))
        for folder in _folders_of(key):
            self._made_at.setdefault((bucket, folder), time.monotonic())

    def _list(self, bucket, query, ask_server):
        status, data, headers = 200, b"", {}
        if (token := query.pop("continuation-token", None)) != "computing":
            status, data, headers = ask_server()  # which also checks the caller's key
            query |= {"continuation-token": token} if token else {}
        if status != 200 or not self:
            return status, data, headers
        if "delimiter" in query:
            page = re.sub(
                "<CommonPrefixes><Prefix>(.*?)</Prefix></CommonPrefixes>",
                lambda found: "" if self._is_hidden(bucket, unquote(found[1])) else found[0],
                data.decode(),
            )
            return status, page.encode(), headers
        if query.get("prefix") and self._strikes(PREFIX_IS_IGNORED):
            query["prefix"] = ""
        page = self._ask("GET", f"/{bucket}?{urlencode(query, quote_via=quote)}")[1].decode()
        keys = re.findall("<Key>(.*?)</Key>", page)
        if self._is_computing({(bucket, unquote(key.replace("+", " "))) for key in keys}):
            token = "<NextContinuationToken>computing</NextContinuationToken>"
            page = f"<ListBucketResult><IsTruncated>true</IsTruncated>{token}</ListBucketResult>"
        elif self._strikes(FOLDERS_ARE_LISTED):
            folders = {folder for key in keys for folder in _folders_of(key)}.difference(keys)
            rows = "".join(f"<Contents><Key>{f}</Key><Size>0</Size></Contents>" for f in folders)
            page = page.replace("</ListBucketResult>", f"{rows}</ListBucketResult>")
        return status, page.encode(), headers

    def _is_hidden(self, bucket, folder):
        age_s = time.monotonic() - self._made_at.get((bucket, folder), float("-inf"))
        return age_s < self.fresh_for_s and self._strikes(FRESH_FOLDERS_ARE_HIDDEN)

    def _is_computing(self, keys):
        with self._lock:
            if keys <= self._written | self._has_checksum or not self._strikes(TOKEN_REPEATS):
                return False
            self._repeated += 1
            if self._repeated >= self.repeats:
                self._has_checksum |= keys
                self._repeated = 0
            return True

    def _ask(self, verb, path):
        """A changed request needs a new signature."""
        request = AWSRequest(verb, f"http://127.0.0.1:{self._port}{path}")
        S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", "us-east-1").add_auth(request)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as server:
            server.request(verb, path, headers=dict(request.headers))
            reply = server.getresponse()
            return reply.status, reply.read()


def _folders_of(key):
    return [key[: end + 1] for end, letter in enumerate(key) if letter == "/"]
