"""Remembers that `doctor --live` saw a pod fail to delete itself, so that a launch can say so."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path

import msgspec
import platformdirs

from agent.core.transfer.hashing import hash_bytes
from launcher.launch.plan import PlannedRun
from launcher.project.project import Project
from launcher.providers.base import Request
from launcher.providers.description import Cloud
from launcher.providers.registry import CLOUDS

SEND_KEY = (
    "Set send_account_key = true under [pod], which gives the agent your key as a second way to "
    "end its pod"
)
MEND_KEY = (
    "send_account_key is on, so check that the key may delete pods. Until `launcher doctor --live` "
    "passes, spawn with --wait, which deletes a finished pod from here."
)


class Failure(msgspec.Struct):
    """The pod's own key did not delete it."""

    seen_at: datetime
    with_account_key: bool  # the account's key did no better


def note_success(project: Project, cloud: Cloud) -> None:
    _file(project, cloud).unlink(missing_ok=True)


def note_failure(
    project: Project, cloud: Cloud, moment: datetime, account_key_works: bool | None
) -> None:
    """With None, the account's key was not tried, and what was known of it stands."""
    if account_key_works is None:
        earlier = _read(project, cloud)
        account_key_works = not (earlier and earlier.with_account_key)
    file = _file(project, cloud)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(msgspec.json.encode(Failure(moment, not account_key_works)))


def warn_of_failures(
    project: Project, pods: Iterable[PlannedRun], requests: Mapping[str, Sequence[Request]]
) -> None:
    """`requests` are by the pod's name."""
    uses = {
        (name, pod.settings.pod.send_account_key)
        for pod in pods
        for name in {pod.provider, *(request.provider for request in requests[pod.name])}
        if name in CLOUDS
    }
    for name, sends_key in sorted(uses):
        failure = _read(project, CLOUDS[name])
        if failure and (failure.with_account_key or not sends_key):
            project.reporter.warn(
                f"On {failure.seen_at.astimezone():%Y-%m-%d}, `launcher doctor --live` found that "
                f"a pod at {CLOUDS[name].title} cannot delete itself, so it may go on billing "
                f"after its run. {MEND_KEY if sends_key else f'{SEND_KEY}.'}"
            )


def _read(project: Project, cloud: Cloud) -> Failure | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_file(project, cloud).read_bytes(), type=Failure)
    return None


def _file(project: Project, cloud: Cloud) -> Path:
    """The cloud sets the rights of a pod's key, so every project on this machine shares this."""
    name = f"{cloud.name}-{hash_bytes(cloud.api_origin(project).encode())[:16]}.json"
    return platformdirs.user_state_path("mayfly") / "self-ending" / name
