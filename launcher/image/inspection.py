"""What can be learnt of an image before a pod is rented to pull it."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import requests

from agent.core.records.run import SPEC_FORMAT
from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.image.cuda import cuda_in_environment, cuda_in_name
from launcher.image.older_agent import OLD_AGENT, RENEW_AGENT, would_ignore
from launcher.image.record import AUTOMATIC_TAG, last_build
from launcher.image.registry import RemoteImage
from launcher.project.project import Project


class ImageFacts(NamedTuple):
    cuda: str | None = None
    has_agent: bool = False  # false too when that is not known
    entrypoint: Sequence[str] = ()
    agent_format: int = 1
    torch: str | None = None  # the version that it declares
    base: str | None = None  # the image that `build-push` built it on
    digest: str = ""

    @property
    def has_old_agent(self) -> bool:
        return self.has_agent and self.agent_format < SPEC_FORMAT

    def require_agent_for(self, new_settings: Sequence[str], reporter: Reporter) -> None:
        """Refuses an image whose agent would ignore these settings, and warns of any old agent.

        An image whose registry does not answer is let through. Its agent then refuses the spec.
        """
        if self.has_old_agent and new_settings:
            raise ConfigError(would_ignore(new_settings))
        if self.has_old_agent:
            reporter.warn(f"{OLD_AGENT} {RENEW_AGENT}")


def facts_of(config: Mapping[str, Any]) -> ImageFacts:
    variables = config.get("Env") or []
    has_agent = any(variable.startswith("MAYFLY_PYTHON=") for variable in variables)
    formats = (
        v.partition("=")[2] for v in variables if re.fullmatch(r"MAYFLY_AGENT_FORMAT=\d+", v)
    )
    entrypoint = config.get("Entrypoint") or ()
    torch = next((v.partition("=")[2] for v in variables if v.startswith("PYTORCH_VERSION=")), None)
    cuda = cuda_in_environment(variables)
    return ImageFacts(cuda, has_agent, entrypoint, int(next(formats, 1)), torch)


def inspect_image(project: Project, image: str, provider_has_login: bool) -> ImageFacts:
    """ConfigError if the image is missing or not amd64, but not if its registry is silent."""
    if image.endswith(AUTOMATIC_TAG):  # no registry knows it
        return ImageFacts()
    if (built := last_build(project)) and built.reference == image:
        base = built.base or built.configured[0]
        return ImageFacts(built.cuda, has_agent=True, agent_format=built.agent_format, base=base)
    remote = RemoteImage(project, image)
    read = partial(remote.read, provider_has_login=provider_has_login)
    try:
        manifest = read(remote.manifest)
        if listed := manifest.get("manifests"):
            digests = {item["platform"]["architecture"]: item["digest"] for item in listed}
            _require_amd64(image, list(digests))
            manifest = read(f"manifests/{digests['amd64']}")
        config = read(f"blobs/{manifest['config']['digest']}")
        _require_amd64(image, [config["architecture"]])
        return facts_of(config.get("config") or {})._replace(digest=remote.digest)
    except (requests.RequestException, KeyError):
        return ImageFacts(cuda_in_name(image))


def _require_amd64(image: str, architectures: list[str]) -> None:
    if "amd64" not in architectures:
        raise ConfigError(
            f"{image} is built for {architectures[0]}, and pods are amd64. "
            "`launcher build-push` builds for amd64 on any machine."
        )
