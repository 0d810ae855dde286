"""Reading an image in its registry, with the user's login where that is needed."""

import contextlib
from dataclasses import dataclass, field
from functools import partial

import requests
from docker import auth
from docker.errors import DockerException
from docker.utils import parse_repository_tag

from agent import USER_AGENT
from launcher.base.errors import ConfigError
from launcher.project.project import Project

TIMEOUT_S = (3, 10)
_MANIFEST_TYPES = (
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
)


@dataclass(frozen=True)
class Login:
    host: str
    username: str
    password: str = field(repr=False)


class RemoteImage:
    """An image in its registry, read over HTTP with no Docker daemon."""

    def __init__(self, project: Project, image: str) -> None:
        repository, version = parse_repository_tag(image)
        try:
            host, name = auth.resolve_repository_name(repository)
            self.login = _from_variables(project, host) or _from_docker(host)
        except DockerException as error:
            raise ConfigError(f"No login can be looked up for {image}: {error}") from None
        name = name.partition(":")[0]
        if host == auth.INDEX_NAME:
            host, name = "registry-1.docker.io", name if "/" in name else f"library/{name}"
        scheme = "http" if host.partition(":")[0] in ("localhost", "127.0.0.1") else "https"
        self._url = f"{scheme}://{host}/v2/{name}"
        self.manifest = f"manifests/{version or 'latest'}"

    def login_if_private(self) -> Login | None:
        """A password goes to the provider only when the image cannot be pulled without it."""
        with contextlib.suppress(requests.RequestException):
            if not self.login or self.ask("HEAD", self.manifest, None).ok:
                return None
        return self.login

    def ask(self, method: str, path: str, login: Login | None) -> requests.Response:
        basic = (login.username, login.password) if login else None
        headers = {"Accept": ", ".join(_MANIFEST_TYPES), "User-Agent": USER_AGENT}
        send = partial(requests.request, method, f"{self._url}/{path}", timeout=TIMEOUT_S)
        reply = send(headers=headers)
        kind, _, challenge = reply.headers.get("WWW-Authenticate", "").partition(" ")
        query = requests.utils.parse_dict_header(challenge)
        if reply.status_code != 401:
            return reply
        if kind.lower() != "bearer" or "realm" not in query:
            return send(headers=headers, auth=basic) if basic else reply
        # Even an anonymous pull needs a token.
        grant = requests.get(query.pop("realm"), params=query, auth=basic, timeout=TIMEOUT_S).json()
        token = grant.get("token") or grant.get("access_token")
        return send(headers=headers | {"Authorization": f"Bearer {token}"})


def _from_variables(project: Project, host: str) -> Login | None:
    names = ("MAYFLY_REGISTRY_USERNAME", "MAYFLY_REGISTRY_PASSWORD")
    username, password = map(project.variable, names)
    if bool(username) != bool(password):
        raise ConfigError(f"Set both {' and '.join(names)}, or neither.")
    return Login(host, username, password) if username else None


def _from_docker(host: str) -> Login | None:
    found = {k.lower(): v for k, v in (auth.load_config().resolve_authconfig(host) or {}).items()}
    if found.get("username") and found.get("password"):
        return Login(host, found["username"], found["password"])
    return None
