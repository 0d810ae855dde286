"""Faults in [outputs]."""

import os
import posixpath

from agent.core.records import pod_env
from agent.core.records.pod_layout import OWN_NAMES
from agent.core.results.places import label_of
from agent.core.transfer.scan import is_within
from launcher.base import local_state
from launcher.base.errors import ConfigError
from launcher.files.ignores import patterns
from launcher.project.project import Project
from launcher.project.schema import Config
from launcher.providers.registry import ANY, volume_mounts
from launcher.providers.this_machine import STORE_MOUNT

MAX_PATHS = 50


def check_outputs(project: Project, settings: Config, provider: str) -> None:
    patterns(settings.outputs.exclude, "[outputs] exclude")
    paths = settings.outputs.for_agent().paths
    if len(paths) > MAX_PATHS:
        raise ConfigError(f"[outputs] paths takes {MAX_PATHS} at most. Name a folder above them.")
    for number, path in enumerate(paths):
        if problem := _problem(path, project, provider):
            raise ConfigError(f"[outputs] paths has {path!r}, {problem}")
        for other in paths[:number]:
            label, other_label = label_of(path), label_of(other)
            if is_within(label, other_label) or is_within(other_label, label):
                raise ConfigError(
                    f"[outputs] paths has {other} and {path}, which overlap. Keep one."
                )


def _problem(path: str, project: Project, provider: str) -> str:
    """What is wrong with the path, as the end of a sentence; "" if nothing is."""
    normal = posixpath.normpath(path).replace("//", "/")
    if not path.isprintable() or any(sign in path for sign in "*?$\\"):
        return "which is no plain path. Name the folder itself, with no pattern or variable."
    if label_of(normal) in ("", "~", "..") or normal.startswith("../../"):
        return "which holds far more than results. Name the folder that the job writes."
    if not normal.startswith(("/", "~/", "../")):
        return "which is in the project, where all that the job writes is saved anyway. Remove it."
    stores = volume_mounts(provider) if project.location.volume else []
    agents = [pod_env.DEFAULT_WORK_DIR, "/opt/mayfly", "/tmp/mayfly"]
    agents += [f"{mount}/mayfly" for mount in volume_mounts(ANY)]
    agents += [f"../{name}" for name in OWN_NAMES] + ["/proc", "/sys"]
    if provider == "local":
        normal = os.path.realpath(os.path.expanduser(normal)) if normal[0] != "." else normal
        stores.append(project.address.url)
        agents.append(
            os.path.realpath(
                project.variables.get(pod_env.WORK_DIR) or local_state.work_directory()
            )
        )
    elif provider == "docker":
        stores.append(STORE_MOUNT)
    if any(is_within(normal, store) for store in stores):
        return "which is in the store. Have the job write elsewhere, such as to {output}."
    if any(is_within(normal, folder) for folder in agents):
        return "which is the agent's own. Have the job write elsewhere, such as to {output}."
    return ""
