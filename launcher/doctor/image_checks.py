"""Checks of the image, its registry, and Docker where the project needs it."""

import contextlib
from collections.abc import Iterator

import requests

from launcher.base.errors import ConfigError, ProviderError
from launcher.doctor.findings import Finding
from launcher.doctor.subject import Subject
from launcher.image.builder import split_repository
from launcher.image.daemon import connect, daemon_errors
from launcher.image.inspection import inspect_image
from launcher.image.older_agent import OLD_AGENT
from launcher.image.record import image_for
from launcher.image.registry import DENIED, RemoteImage
from launcher.providers.registry import clouds_with_keys

_SILENT_FIX = "Check the name and the network, and try again."


def check_image(subject: Subject) -> Iterator[Finding]:
    project, settings = subject.project, subject.settings.image
    if subject.config_error:
        yield Finding("image", "warning", "Not checked.", "Mend the config first.")
    elif settings.template:
        yield Finding("image", "ok", f"The template {settings.template} names it.")
    elif subject.rents or (clouds_with_keys(project) and _has_image(subject)):
        yield _pullable(subject, image_for(project, settings, pushed=True))
    elif "docker" in subject.providers:
        yield Finding("image", "ok", f"Docker runs {image_for(project, settings, pushed=False)}.")
    else:
        yield Finding("image", "ok", "Runs on this machine need none.")


def check_registry(subject: Subject) -> Iterator[Finding]:
    """Begins an upload and drops it, which is the only way to ask whether one may push."""
    if not subject.settings.image.repository:
        return
    repository = split_repository(subject.settings.image.repository)[0]
    remote = RemoteImage(subject.project, repository)
    try:
        reply = remote.ask("POST", "blobs/uploads/", remote.login)
    except requests.RequestException:
        detail = f"The registry of {repository} does not answer."
        yield Finding("registry", "failed", detail, _SILENT_FIX)
        return
    who = f"as {remote.login.username}" if remote.login else "with no login"
    if reply.status_code != 202:
        detail = f"{repository} answers {reply.status_code} to a push {who}."
        fix = "Check its name, and `docker login` there with a token that may write."
        yield Finding("registry", "failed", detail, fix)
        return
    if upload := reply.headers.get("Location", "").partition("/blobs/uploads/")[2]:
        with contextlib.suppress(requests.RequestException):  # it expires by itself
            remote.ask("DELETE", f"blobs/uploads/{upload}", remote.login)
    yield Finding("registry", "ok", f"{repository} accepts a push {who}.")


def check_docker(subject: Subject) -> Iterator[Finding]:
    settings = subject.settings.image
    builds = settings.repository and not (settings.reference or settings.template)
    if not (builds or "docker" in subject.providers):
        yield Finding("docker", "ok", "Not needed: this project builds no image.")
        return
    try:
        with daemon_errors():
            version = connect().version()["Version"]
    except ProviderError as error:
        can_spawn = "docker" not in subject.providers and _has_image(subject)
        fix = "Start Docker, or remove [image] repository to run the base as it is."
        yield Finding("docker", "warning" if can_spawn else "failed", str(error), fix)
    else:
        yield Finding("docker", "ok", f"Docker {version} answers.")


def _has_image(subject: Subject) -> bool:
    try:
        return bool(image_for(subject.project, subject.settings.image, pushed=True))
    except ConfigError:
        return False


def _pullable(subject: Subject, image: str) -> Finding:
    remote, credential = RemoteImage(subject.project, image), subject.settings.image.registry_auth
    try:
        status = remote.look("HEAD", remote.manifest).status_code
    except requests.RequestException:
        return Finding("image", "warning", f"The registry of {image} does not answer.", _SILENT_FIX)
    if status == 200:
        facts = inspect_image(subject.project, image, provider_has_login=bool(credential))
        if facts.has_old_agent:
            detail = f"{image} can be pulled. {OLD_AGENT} It runs no launch with a newer setting."
            return Finding("image", "warning", detail, "Run `launcher build-push`.")
        how = "It has the agent." if facts.has_agent else "It needs Python 3.9+, pip and bash."
        return Finding("image", "ok", f"{image} can be pulled. {how}")
    if status in DENIED and credential:
        detail = f"{image} is private, and only RunPod can try the credential {credential}."
        return Finding("image", "warning", detail, "Try it with `launcher doctor --live`.")
    detail = f"The registry answers {status} for {image}."
    if status in (*DENIED, 404):
        return Finding("image", "failed", detail, f"Check its name. {remote.login_advice}")
    return Finding("image", "warning", detail, _SILENT_FIX)
