"""Works out which store a project uses, and the keys to it."""

import os
import re
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from agent.core.store.address import StoreAddress
from launcher.base.errors import ConfigError
from launcher.project.aws_keys import expiry_in_token, read_profile, stated_expiry

DEFAULT_DIRECTORY = ".mayfly/store"
_VOLUME_KEYS = ("RUNPOD_S3_ACCESS_KEY", "RUNPOD_S3_SECRET")
_RUNPOD_ENDPOINT = re.compile(r"s3api-([a-z0-9-]+)\.runpod\.io")


class StoreLocation(NamedTuple):
    address: StoreAddress
    volume: str | None = None  # set when the store is a RunPod network volume
    expires_at: datetime | None = None  # of temporary keys, if that can be known


class StoreSettings(NamedTuple):
    """What a project says that bears on its store."""

    root: Path
    env_file: Path
    variable: Callable[[str], str]
    configured_volume: Callable[[], str | None]
    # Returns None if there is no key to ask with. Given "", it only checks for that key.
    region_of_volume: Callable[[str], str | None]


def locate_store(project: StoreSettings, given: str | None, base: Path) -> StoreLocation:
    given = (given or "").strip()
    if given.lower().startswith("s3://"):
        return _bucket(project, given[len("s3://") :])
    if "://" in given:
        raise ConfigError(f"The store {given!r} is neither s3://BUCKET/PREFIX nor a directory.")
    if not given and any(map(project.variable, ("RUNPOD_VOLUME_ID", *_VOLUME_KEYS))):
        return _volume(project)
    directory = base / os.path.expanduser(given) if given else project.root / DEFAULT_DIRECTORY
    directory = directory.resolve()
    if project.root.is_relative_to(directory) or directory.is_file():
        raise ConfigError(f"{directory} cannot be the store. Give it a directory of its own.")
    return StoreLocation(StoreAddress(str(directory)))


def _volume(project: StoreSettings) -> StoreLocation:
    volume = project.variable("RUNPOD_VOLUME_ID") or project.configured_volume() or ""
    endpoint, region = (
        _endpoint(project, "RUNPOD_S3_ENDPOINT"),
        project.variable("RUNPOD_S3_REGION"),
    )
    missing = [name for name in _VOLUME_KEYS if not project.variable(name)]
    missing += [] if volume else ["RUNPOD_VOLUME_ID"]
    if not (endpoint or region):
        found = project.region_of_volume("" if missing else volume)
        if found is None:
            missing.append("RUNPOD_S3_ENDPOINT (or RUNPOD_S3_REGION, or RUNPOD_API_KEY)")
        region = found or ""
    if missing:
        raise ConfigError(
            f"The RunPod volume needs {', '.join(missing)}. "
            f"Set {'them' if len(missing) > 1 else 'it'} in {project.env_file} or the environment."
        )
    if not re.fullmatch(r"[\w-]*", region):
        raise ConfigError(f"RUNPOD_S3_REGION is {region!r}. Write the id, like EU-RO-1.")
    endpoint = endpoint or f"https://s3api-{region.lower()}.runpod.io"
    if named := _RUNPOD_ENDPOINT.fullmatch(urlsplit(endpoint).hostname or ""):
        if region and region.lower() != named[1]:
            raise ConfigError(
                f"RUNPOD_S3_REGION is {region} but RUNPOD_S3_ENDPOINT is in {named[1].upper()}. "
                "Keep the one that names the volume's data centre and remove the other."
            )
        region = named[1].upper()
    access_key, secret_key = map(project.variable, _VOLUME_KEYS)
    avoided = ("$&+," + project.variable("MAYFLY_AVOID_IN_KEYS")).encode().hex()
    address = StoreAddress(_url(volume), endpoint, region, access_key, secret_key, "", avoided)
    return StoreLocation(address, volume)


def _bucket(project: StoreSettings, path: str) -> StoreLocation:
    url = _url(path)
    endpoint = _endpoint(project, "AWS_ENDPOINT_URL_S3") or _endpoint(project, "AWS_ENDPOINT_URL")
    region = project.variable("AWS_REGION") or project.variable("AWS_DEFAULT_REGION")
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    keys = [project.variable(name) for name in names]
    expires_at, ca_bundle = None, ""
    if not any(keys):
        profile = read_profile(project.variable("AWS_PROFILE"))
        keys, expires_at, ca_bundle = profile.keys, profile.expires_at, profile.ca_bundle
        endpoint = endpoint or _as_endpoint(profile.endpoint, "The AWS profile's endpoint_url")
        region = region or profile.region
    elif keys[2]:
        expires_at = stated_expiry(project.variable("AWS_CREDENTIAL_EXPIRATION"))
    if missing := [name for name, key in zip(names[:2], keys, strict=False) if not key]:
        raise ConfigError(
            f"{url} needs {' and '.join(missing)}, in {project.env_file} or the environment."
        )
    if is_r2(endpoint):  # it refuses most of the regions that a user has set for AWS
        region = "auto"
    address = StoreAddress(url, endpoint, region, keys[0], keys[1], keys[2], ca_bundle=ca_bundle)
    return StoreLocation(address, expires_at=expires_at or expiry_in_token(keys[2]))


def is_r2(endpoint: str) -> bool:
    return (urlsplit(endpoint).hostname or "").endswith(".r2.cloudflarestorage.com")


def is_aws(endpoint: str) -> bool:
    host = urlsplit(endpoint).hostname or ""
    return not endpoint or host.endswith((".amazonaws.com", ".amazonaws.com.cn"))


def _url(path: str) -> str:
    bucket, *folders = [part for part in path.split("/") if part] or [""]
    if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII) or {".", ".."} & set(folders):
        raise ConfigError(f"{path!r} does not name a bucket or a volume.")
    return "s3://" + "/".join([bucket, *folders])


def _endpoint(project: StoreSettings, name: str) -> str:
    return _as_endpoint(project.variable(name), name)


def _as_endpoint(value: str, name: str) -> str:
    value = value.rstrip("/")
    if value and "://" not in value:
        value = f"https://{value}"
    if value and not re.fullmatch(
        r"(?i)https?://(\[[0-9a-f:]+\]|[a-z0-9._-]+)(:\d+)?(/\S*)?", value
    ):
        raise ConfigError(f"{name} is not an address like https://s3api-eu-ro-1.runpod.io.")
    if urlsplit(value).path and _RUNPOD_ENDPOINT.search(value):
        raise ConfigError(f"{name} ends with a path. Keep only the part up to .runpod.io.")
    return value
