"""What the providers that rent GPUs have in common."""

import ipaddress
from collections.abc import Sequence
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from launcher.base.errors import ConfigError, did_you_mean
from launcher.project.project import Project
from launcher.project.schema import PodSettings
from launcher.providers.base import Provider
from launcher.providers.offers import Offer, Template


class Account(NamedTuple):
    key_detail: str  # a sentence on what the check has shown about the key
    credit: float | None = None  # in dollars, if the cloud tells it


class CloudProvider(Provider, Protocol):
    """The provider of a cloud. Its requests must carry `Cloud.pod_variables`."""

    def account(self) -> Account:
        """Try the key with a call that changes nothing. ProviderError if it is refused."""

    def offers(self, pod: PodSettings, rows: int) -> list[Offer]:
        """Offers that pass every filter that this cloud can judge: at least the best `rows`."""

    def templates(self) -> list[Template]:
        """The cloud's recommended templates, and the user's own where it has those."""


def require_reachable_store(project: Project, api_origin: str, whose: str) -> None:
    address = project.address
    if not address.is_s3 or (_is_local(address.endpoint) and not _is_local(api_origin)):
        raise ConfigError(
            f"A {whose} pod cannot reach the store {address.endpoint or address.url} on this "
            "machine. Set RUNPOD_VOLUME_ID, RUNPOD_S3_ACCESS_KEY and RUNPOD_S3_SECRET for a "
            'network volume, or store = "s3://BUCKET/PREFIX" for any other S3 service.'
        )


def template_named(wanted: str, templates: Sequence[Template], whose: str) -> Template:
    fitting = [t for t in templates if wanted.strip().lower() in (t.id.lower(), t.name.lower())]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        ids = ", ".join(template.id for template in fitting)
        raise ConfigError(f"{whose} has several templates called {wanted!r}. Give one of: {ids}.")
    hint = did_you_mean(wanted, [template.name for template in templates])
    raise ConfigError(f"{whose} has no template {wanted!r}.{hint} See `launcher templates`.")


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return host == "localhost"
