"""Builds the image, proves it, and pushes it."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from docker import DockerClient
from docker.errors import ImageNotFound
from docker.utils import parse_repository_tag

from agent.core.errors import MayflyError
from agent.core.masking import Masker
from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.image.context import DOCKERFILE, build_context, pip_passwords
from launcher.image.daemon import PLATFORM
from launcher.image.pulling import pull, without_logins

ENTRYPOINT = ["bash", "/opt/mayfly/entrypoint/entrypoint-generic.sh"]
CHECK_TIMEOUT_S = 300  # an ARM Mac runs the image under emulation, which is slow
PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")  # Docker keeps these out of images
_REPOSITORY = re.compile(
    r"([\w.-]+(:\d+)?/)?[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*"
)


def split_repository(text: str) -> tuple[str, str | None]:
    repository, tag = parse_repository_tag(text.strip())
    if "@" in text or not _REPOSITORY.fullmatch(repository):
        raise ConfigError(
            f"{text!r} is not a repository. Write it in lower case, like ghcr.io/me/forecast."
        )
    return repository, tag


def build(client: DockerClient, base: str, renew: bool, reporter: Reporter) -> str:
    """Returns the image's id. With `renew`, the base is pulled even if the daemon has it."""
    arguments = {"BASE_IMAGE": base, "BASE_USER": _user_of_base(client, base, renew, reporter)}
    arguments |= {n: v for n, v in os.environ.items() if n.lower() in PROXY_VARIABLES}
    with without_logins(client):  # the base is here by now
        events = client.api.build(
            fileobj=build_context(),
            custom_context=True,
            dockerfile=DOCKERFILE,
            buildargs=arguments,
            platform=PLATFORM,
            network_mode="host",
            rm=True,
            forcerm=True,
            decode=True,
        )
    ids = [aux["ID"] for aux in _follow(events, reporter, "The build") if "ID" in aux]
    if not ids:
        raise MayflyError("The build ended without an image. Check the Docker daemon's log.")
    return str(ids[-1])


def prove(client: DockerClient, image_id: str, reporter: Reporter) -> None:
    """Start the agent once, so that a broken image fails here and not on a paid GPU."""
    container = client.containers.create(
        image_id,
        entrypoint=[*ENTRYPOINT, "--check"],
        network_mode="none",
    )
    try:
        container.start()
        exit_code = container.wait(timeout=CHECK_TIMEOUT_S)["StatusCode"]
        output = container.logs().decode(errors="replace").strip()
    finally:
        container.remove(force=True)
    if exit_code or "mayfly agent" not in output:
        raise MayflyError(f"The agent does not start in the image, so it was not pushed:\n{output}")
    reporter.say(f"Started {output.splitlines()[-1]}.")


def push(client: DockerClient, repository: str, tag: str, reporter: Reporter) -> str:
    """Uses the user's `docker login`. Returns REPOSITORY@DIGEST."""
    events = client.api.push(repository, tag, stream=True, decode=True)
    advice = " Check the repository's name, and that `docker login` has write access to it."
    digests = [
        aux["Digest"] for aux in _follow(events, reporter, "The push", advice) if "Digest" in aux
    ]
    if not digests:
        raise MayflyError("The push ended without a digest, so it did not finish. Try again.")
    return f"{repository}@{digests[-1]}"


def _user_of_base(client: DockerClient, base: str, renew: bool, reporter: Reporter) -> str:
    def inspect() -> dict[str, Any]:
        try:
            return dict(client.api.inspect_image(base))
        except ImageNotFound:
            return {}

    found = inspect()
    if renew or found.get("Architecture") != "amd64":
        if found and not renew:
            reporter.say(f"The local {base} is {found['Architecture']}; pods need {PLATFORM}.")
        events = pull(client, base)
        list(_follow(events, reporter, f"Pulling {base}", " Check [image] base."))
        found = inspect()
    if found.get("Architecture") != "amd64":
        raise ConfigError(f"{base} has no {PLATFORM} version, which pods need. Use another base.")
    return str((found.get("Config") or {}).get("User") or "root")


def _follow(
    events: Iterable[dict[str, Any]], reporter: Reporter, what: str, advice: str = ""
) -> Iterator[dict[str, Any]]:
    """Reports a stream's progress and yields its results. Docker puts failures in the stream."""
    masker = Masker(pip_passwords())
    shown: dict[str, str] = {}
    for event in events:
        if error := event.get("error") or (event.get("errorDetail") or {}).get("message"):
            raise MayflyError(f"{what} failed: {masker.mask(error).strip().rstrip('.')}.{advice}")
        if text := event.get("stream", "").rstrip():
            reporter.say(masker.mask(text))
        elif status := event.get("status"):
            layer, detail = event.get("id", ""), event.get("progressDetail") or {}
            if detail.get("total", 0) > 0:
                percent = min(100, 100 * detail.get("current", 0) // detail["total"])
                status += f" {percent // 20 * 20}%"  # in steps, so that a layer takes few lines
            if shown.get(layer) != status:
                shown[layer] = status
                reporter.say(f"{layer}: {status}" if layer else status)
            # The containerd image store gives the digest only in words.
            if digest := re.search(r": digest: (sha256:[0-9a-f]{64})", status):
                yield {"Digest": digest[1]}
        if isinstance(event.get("aux"), dict):
            yield event["aux"]
