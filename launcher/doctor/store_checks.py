"""Checks that the store works from here, and that a pod could use it."""

import secrets
from collections.abc import Iterator

from agent.core import layout
from agent.core.errors import StoreError
from agent.core.store.base import LET_VERSIONS_GO, VERSIONS_PILE_UP, put_confirmed
from launcher.base.errors import ConfigError, ProviderError
from launcher.doctor.findings import Finding
from launcher.doctor.missing_key import missing_key_finding
from launcher.doctor.subject import Subject
from launcher.files.store_space import FULL_STOPS_SAVES, MAKE_ROOM, SpaceProbe
from launcher.project.project import Project
from launcher.providers.cloud import require_reachable_store
from launcher.providers.registry import CLOUDS, clouds_with_keys
from launcher.providers.runpod.api import RunPodApi

PATIENCE_S = 30.0
_GET_A_STORE = 'Run `launcher init --create-volume`, or set store = "s3://BUCKET/PREFIX".'


def check_store(subject: Subject) -> Iterator[Finding]:
    project = subject.project
    if (subject.config_error or subject.env_error) and not project.address.is_s3:
        detail = "Not checked: the file that may name it cannot be read."
        yield Finding("store", "warning", detail, "Mend that file first.")
        return
    project.prepare_store()
    store, key = project.store, f"{layout.INTERNAL}/doctor-{secrets.token_hex(8)}"
    for _ in range(2):  # the second write shows whether a replaced version can be freed
        put_confirmed(store, key, secrets.token_bytes(1024))
    keeps_versions = store.delete(key)
    if store.stat(key):
        raise StoreError(f"{store.name} still has {key} after deleting it.")
    yield Finding("store", "ok", f"Wrote, read back and deleted a file in {store.name}.")
    if store.stuck_bytes():
        yield Finding("store versions", "warning", VERSIONS_PILE_UP, LET_VERSIONS_GO)
    elif keeps_versions:
        detail = "The bucket keeps versions. A run removes those that it has itself replaced."
        yield Finding("store versions", "ok", detail)


def check_missing_key(subject: Subject) -> Iterator[Finding]:
    yield missing_key_finding(subject.project.store)


def check_space(subject: Subject) -> Iterator[Finding]:
    """Says nothing of a store that cannot be asked, since `check_store` reports that."""
    project = subject.project
    if space := SpaceProbe(project).result(PATIENCE_S):
        if space.is_tight():
            yield Finding("store space", "warning", f"{space}. {FULL_STOPS_SAVES}", MAKE_ROOM)
        elif not space.is_whole_count:
            detail = f"{space}. Not all its files could be listed. {FULL_STOPS_SAVES}"
            yield Finding("store space", "warning", detail, "See its use in RunPod's console.")
        else:
            yield Finding("store space", "ok", f"{space}.")
    elif project.variable("RUNPOD_VOLUME_ID") and "runpod" not in clouds_with_keys(project):
        detail = f"Not known, since only RunPod tells the volume's size. {FULL_STOPS_SAVES}"
        yield Finding("store space", "warning", detail, "Set RUNPOD_API_KEY too.")


def check_store_from_pods(subject: Subject) -> Iterator[Finding]:
    project, name = subject.project, "store for pods"
    clouds = clouds_with_keys(project)
    try:
        address = project.address
    except (ConfigError, ProviderError):
        return  # check_store reports it
    if not address.is_s3:
        if (clouds or subject.rents) and not (subject.config_error or subject.env_error):
            detail = "It is a directory on this machine, which no rented pod can reach."
            yield Finding(name, "failed" if subject.rents else "warning", detail, _GET_A_STORE)
        return
    for each in clouds:
        require_reachable_store(project, CLOUDS[each].api_origin(project), each)
    if "runpod" in clouds:
        _require_own_volume(project)
    if clouds:
        yield Finding(name, "ok", "Its address is one that a pod can use. Only --live tries it.")


def _require_own_volume(project: Project) -> None:
    if not (volume := project.location.volume):
        return
    try:
        home = RunPodApi(project).data_center_of(volume)
    except ProviderError:
        return  # the check of the key reports it
    if project.address.region.upper() not in ("", home):
        raise ConfigError(
            f"The volume {volume} is in {home}, not {project.address.region}. "
            f"`launcher init --volume {volume}` corrects that."
        )
