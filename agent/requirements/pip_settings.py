"""Tells uv what pip has been told about package indexes, since uv reads none of that."""

from __future__ import annotations

import configparser
import contextlib
import os
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

CONNECT_TIMEOUT_S = 10
_SYSTEM_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_TRUE = ("1", "true", "yes", "on", "y", "t")
# For each setting, uv's variables. If the job has set one of them, that is left to count.
_VARIABLES = {
    "index-url": ("UV_INDEX_URL", "UV_DEFAULT_INDEX"),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", "UV_INDEX"),
    "find-links": ("UV_FIND_LINKS",),
    "trusted-host": ("UV_INSECURE_HOST",),
    "constraint": ("UV_CONSTRAINT",),
    "client-cert": ("SSL_CLIENT_CERT",),
    "keyring-provider": ("UV_KEYRING_PROVIDER",),
}


def for_uv(
    env: Mapping[str, str], python_prefix: str, project: Path
) -> tuple[dict[str, str], list[str]]:
    """Returns variables and options. A URL can hold a password, so it never becomes an option."""
    settings = _settings(env, python_prefix)
    has_proxy = "proxy" in settings or any(n.lower().endswith("_proxy") and env[n] for n in env)
    # pip passes over a further source that is not there, and some images name one. uv would fail.
    for name in ("extra-index-url", "find-links"):
        places = (_located(each, project, has_proxy) for each in settings.get(name, "").split())
        settings[name] = " ".join(filter(None, places))
    constraints = settings.get("constraint", "").split()
    settings["constraint"] = " ".join(each for each in constraints if "://" in each)
    options = [f"--constraint={project / each}" for each in constraints if "://" not in each]
    variables = {
        names[0]: ("," if name == "find-links" else " ").join(settings[name].split())
        for name, names in _VARIABLES.items()
        if settings.get(name) and not any(map(env.get, names))
    }
    if certificates := settings.get("cert") or env.get("REQUESTS_CA_BUNDLE"):
        variables["SSL_CERT_FILE"] = certificates
    if proxy := settings.get("proxy"):
        variables |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
    if not env.get("UV_SYSTEM_CERTS") and os.path.isfile(_SYSTEM_CERTIFICATES):
        variables["UV_SYSTEM_CERTS"] = "1"  # where an image keeps a company's certificates
    flags = {"no-index": "--no-index", "pre": "--prerelease=allow"}
    options += [flags[name] for name in flags if settings.get(name, "").lower() in _TRUE]
    return variables, options


def _located(place: str, project: Path, has_proxy: bool) -> str | None:
    url = urlsplit(place)
    if url.scheme not in ("http", "https"):
        path = project / os.path.expanduser(unquote(url.path) if url.scheme else place)
        return path.as_uri() if path.exists() else None
    try:
        address = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        if not has_proxy:
            socket.create_connection(address, CONNECT_TIMEOUT_S).close()
    except (OSError, ValueError):
        print(f"Passing over {url.hostname}, which does not answer.")
        return None
    return place


def _settings(env: Mapping[str, str], python_prefix: str) -> dict[str, str]:
    """As pip has it: variables come before [install], which comes before [global]."""
    files = configparser.RawConfigParser(strict=False)
    for file in _config_files(env, python_prefix):
        with contextlib.suppress(configparser.Error, UnicodeError):
            files.read(file, encoding="utf-8-sig")
    written = [
        item for s in ("global", "install") if files.has_section(s) for item in files.items(s)
    ]
    written += [(name[len("PIP_") :], v) for name, v in env.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value.strip() for name, value in written if value}


def _config_files(env: Mapping[str, str], python_prefix: str) -> Iterator[Path]:
    """The last one counts most."""
    named, home = env.get("PIP_CONFIG_FILE", ""), Path(env.get("HOME") or os.path.expanduser("~"))
    if named == os.devnull:
        return
    for folder in (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep):
        yield Path(folder, "pip/pip.conf")
    yield Path("/etc/pip.conf")
    if not os.path.exists(named):
        yield home / ".pip/pip.conf"
        yield Path(env.get("XDG_CONFIG_HOME") or home / ".config", "pip/pip.conf")
    yield Path(python_prefix, "pip.conf")
    if named:
        yield Path(named)
