"""Reads an image in its registry: anonymously, and with the user's login only if that fails."""

import contextlib
import hashlib
from functools import cached_property, partial
from typing import Any
from urllib.parse import urlsplit

import requests
from docker import auth
from docker.utils import parse_repository_tag
from requests.auth import HTTPBasicAuth

from agent import USER_AGENT
from launcher.base.errors import ConfigError
from launcher.image.logins import Login as Login
from launcher.image.logins import LoginSearch, find_login, split_name
from launcher.project.project import Project

TIMEOUT_S = (3, 10)
DENIED = (401, 403)
_MANIFEST_TYPES = (
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
)


class RemoteImage:
    """An image in its registry, read over HTTP with no Docker daemon."""

    def __init__(self, project: Project, image: str) -> None:
        self._project, self._image = project, image
        host, name = split_name(image)
        if host == auth.INDEX_NAME:
            host = "registry-1.docker.io"
        scheme = "http" if host.partition(":")[0] in ("localhost", "127.0.0.1") else "https"
        self._url = f"{scheme}://{host}/v2/{name}"
        self.manifest = f"manifests/{parse_repository_tag(image)[1] or 'latest'}"
        self.digest = ""  # known once the manifest has been read

    @cached_property
    def _search(self) -> LoginSearch:
        """Made only when a login is needed, since a credential helper can be slow or gone."""
        return find_login(self._project, self._image)

    @property
    def login(self) -> Login | None:
        return self._search.login

    @property
    def login_advice(self) -> str:
        """What to do if the image is private."""
        return self._search.advice

    def login_if_private(self) -> Login | None:
        """A password goes to the provider only when the image cannot be pulled without it.

        ConfigError if the registry refuses that login too.
        """
        with contextlib.suppress(requests.RequestException):
            if not self._needs_login(self.ask("HEAD", self.manifest, None)):
                return None
            reply = self.ask("HEAD", self.manifest, self.login)
            if reply.status_code in DENIED and _is_final(reply):
                raise self._not_shown(reply)
        return self.login

    def look(self, method: str, path: str) -> requests.Response:
        reply = self.ask(method, path, None)
        return self.ask(method, path, self.login) if self._needs_login(reply) else reply

    def read(self, path: str, provider_has_login: bool) -> Any:
        """ConfigError if no pod could pull the image, and RequestException if that is not known."""
        reply = self.look("GET", path)
        status = reply.status_code
        if (status == 404 or (status in DENIED and not provider_has_login)) and _is_final(reply):
            raise self._not_shown(reply)
        reply.raise_for_status()
        if path == self.manifest:
            self.digest = f"sha256:{hashlib.sha256(reply.content).hexdigest()}"
        return reply.json()

    def ask(self, method: str, path: str, login: Login | None) -> requests.Response:
        basic = HTTPBasicAuth(login.username, login.password) if login else _as_it_is
        headers = {"Accept": ", ".join(_MANIFEST_TYPES), "User-Agent": USER_AGENT}
        send = partial(requests.request, method, f"{self._url}/{path}", timeout=TIMEOUT_S)
        reply = send(headers=headers, auth=_as_it_is)
        kind, _, challenge = reply.headers.get("WWW-Authenticate", "").partition(" ")
        query = requests.utils.parse_dict_header(challenge)
        if reply.status_code not in DENIED:
            return reply
        if kind.lower() != "bearer" or not (realm := query.pop("realm", None)):
            return send(headers=headers, auth=basic) if login else reply
        if login and urlsplit(realm).scheme not in ("https", urlsplit(self._url).scheme):
            return reply  # the password would travel in the clear
        # Even an anonymous pull needs a token.
        granted = requests.get(realm, params=query, auth=basic, timeout=TIMEOUT_S)
        if granted.status_code in DENIED:
            return granted
        granted.raise_for_status()
        token = granted.json().get("token") or granted.json().get("access_token")
        return send(headers=headers | {"Authorization": f"Bearer {token}"}, auth=_as_it_is)

    def _not_shown(self, refusal: requests.Response) -> ConfigError:
        return ConfigError(
            f"The registry does not show {self._image}: it answers {refusal.status_code}. "
            f"Check its name. {self.login_advice}"
        )

    def _needs_login(self, anonymous: requests.Response) -> bool:
        """A login that may be another registry's is not spent on a wrong tag or a rate limit."""
        if anonymous.ok or not self.login:
            return False
        return anonymous.status_code in DENIED or not self._search.is_guess


def _as_it_is(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """Without an `auth`, requests would put a login from ~/.netrc in place of ours."""
    return request


def _is_final(refusal: requests.Response) -> bool:
    """Whether the registry itself refused, and not a proxy that a pod would never meet."""
    if "Docker-Distribution-Api-Version" in refusal.headers:
        return True
    kind = refusal.headers.get("Content-Type", "")
    return "html" not in kind if refusal.status_code in DENIED else "json" in kind
