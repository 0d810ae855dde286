"""The user's login to a registry, and whether an image needs it."""

from dataclasses import dataclass, field

import requests
from docker import auth
from docker.errors import DockerException
from docker.utils import parse_repository_tag

from agent import USER_AGENT
from launcher.errors import ConfigError
from launcher.project import Project

TIMEOUT_S = 10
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


def login_if_private(project: Project, image: str) -> Login | None:
    """A password goes to the provider only when the image cannot be pulled without it."""
    repository, version = parse_repository_tag(image)
    try:
        host, name = auth.resolve_repository_name(repository)
        login = _from_variables(project, host) or _from_docker(host)
    except DockerException as error:
        raise ConfigError(f"No login can be looked up for {image}: {error}") from None
    if login and not _is_public(host, name.partition(":")[0], version or "latest"):
        return login
    return None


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


def _is_public(host: str, name: str, version: str) -> bool:
    if host == auth.INDEX_NAME:
        host, name = "registry-1.docker.io", name if "/" in name else f"library/{name}"
    scheme = "http" if host.partition(":")[0] in ("localhost", "127.0.0.1") else "https"
    url = f"{scheme}://{host}/v2/{name}/manifests/{version}"
    headers = {"Accept": ", ".join(_MANIFEST_TYPES), "User-Agent": USER_AGENT}
    try:
        reply = requests.head(url, headers=headers, timeout=TIMEOUT_S)
        kind, _, challenge = reply.headers.get("WWW-Authenticate", "").partition(" ")
        if reply.status_code == 401 and kind.lower() == "bearer":  # even anonymous pulls need one
            query = requests.utils.parse_dict_header(challenge)
            grant = requests.get(query.pop("realm"), params=query, timeout=TIMEOUT_S).json()
            headers["Authorization"] = f"Bearer {grant.get('token') or grant['access_token']}"
            reply = requests.head(url, headers=headers, timeout=TIMEOUT_S)
    except (requests.RequestException, KeyError):
        return False
    return reply.ok
