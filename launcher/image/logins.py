"""Finds the user's login for one registry, and never offers it another's."""

from dataclasses import dataclass, field
from typing import NamedTuple

from docker import auth
from docker.credentials import StoreError
from docker.errors import DockerException
from docker.utils import parse_repository_tag

from launcher.base.errors import ConfigError
from launcher.image.record import last_build
from launcher.project.project import Project

HOST, USERNAME, PASSWORD = (f"MAYFLY_REGISTRY_{n}" for n in ("HOST", "USERNAME", "PASSWORD"))
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")
_LOG_IN = "If it is private, run `docker login` or set [image] registry_auth."


@dataclass(frozen=True)
class Login:
    host: str
    username: str
    password: str = field(repr=False)


class LoginSearch(NamedTuple):
    login: Login | None
    advice: str  # for when the registry refuses
    is_guess: bool = False  # nothing says that the login is this registry's


def split_name(image: str) -> tuple[str, str]:
    """Returns the image's registry, and its repository's path there."""
    try:
        host, name = auth.resolve_repository_name(parse_repository_tag(image.strip())[0])
    except DockerException as error:
        raise ConfigError(f"{image!r} is not an image: {error}") from None
    host, name = _canonical(host), name.partition(":")[0]
    return host, f"library/{name}" if host == auth.INDEX_NAME and "/" not in name else name


def find_login(project: Project, image: str) -> LoginSearch:
    host, name = split_name(image)
    username, password = project.variable(USERNAME), project.variable(PASSWORD)
    if bool(username) != bool(password):
        raise ConfigError(f"Set both {USERNAME} and {PASSWORD}, or neither.")
    if not username:
        return _from_docker(host)
    home = registry_of_variables(project)
    is_always_public = host == auth.INDEX_NAME and name.startswith("library/")
    if home == host or not (home or is_always_public):
        advice = f"If it is private, check that {PASSWORD} is for {host} and has not expired."
        return LoginSearch(Login(host, username, password), advice, is_guess=not home)
    found = _from_docker(host)
    unsent = f" {PASSWORD} was not sent, as it is for {home}. {HOST} can name another registry."
    return found._replace(advice=found.advice + (unsent if home else ""))


def registry_of_variables(project: Project) -> str:
    """The registry that is named for the login, or else the one that the project pushes to."""
    if named := project.variable(HOST):
        return _canonical(named)
    built = last_build(project)
    pushed_to = project.variable("MAYFLY_REPOSITORY") or project.config.image.repository
    pushed_to = pushed_to or (built.reference if built else None)
    return split_name(pushed_to)[0] if pushed_to else ""


def _canonical(host: str) -> str:
    host = auth.convert_to_hostname(host.lower())
    return auth.INDEX_NAME if host in _HUB_ALIASES else host


def _from_docker(host: str) -> LoginSearch:
    try:
        entry = auth.load_config().resolve_authconfig(host) or {}
    except (DockerException, StoreError, OSError, ValueError):
        # The error's text can quote the file, or what a credential helper printed.
        advice = (
            "If it is private, mend Docker's config.json: no login can be read from it. Its "
            "credsStore may name a program that is not installed."
        )
        return LoginSearch(None, advice)
    found = {name.lower(): value for name, value in entry.items()}
    if not (found.get("username") and found.get("password")):
        return LoginSearch(None, _LOG_IN)
    advice = f"If it is private, your login may have expired: run `docker login {host}` again."
    return LoginSearch(Login(host, found["username"], found["password"]), advice)
