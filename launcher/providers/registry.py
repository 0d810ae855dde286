"""Places where a pod can run, each imported only when it is used."""

import importlib

from launcher.base.errors import ProviderError
from launcher.project.project import Project
from launcher.providers.base import Provider

CLOUDS = ("runpod", "vast")
CLUSTERS = "runpod_cluster"
_CLASSES = {
    "runpod": "runpod.provider.RunPodProvider",
    CLUSTERS: "runpod.cluster.RunPodClusterProvider",
    "vast": "vast.provider.VastProvider",
    "docker": "docker.DockerProvider",
    "local": "local.LocalProvider",
}


def open_provider(name: str, project: Project) -> Provider:
    if name not in _CLASSES:
        raise ProviderError(f"This version of Mayfly has no provider {name!r}. Upgrade it.")
    module, _, class_name = f"launcher.providers.{_CLASSES[name]}".rpartition(".")
    provider: Provider = getattr(importlib.import_module(module), class_name)(project)
    return provider


def provider_for(name: str, nodes: int) -> str:
    """A cluster is made, listed and deleted by calls of its own, and counts as one pod."""
    return CLUSTERS if nodes > 1 else name


def clouds_with_keys(project: Project) -> list[str]:
    modules = {name: importlib.import_module(f"launcher.providers.{name}.api") for name in CLOUDS}
    return [name for name, module in modules.items() if module.find_api_key(project)]


def region_of_volume(project: Project, volume: str) -> str | None:
    """The lookup that a `Project` is given. None if there is no key to ask with."""
    from launcher.providers.runpod.api import RunPodApi, find_api_key

    if not find_api_key(project):
        return None
    return RunPodApi(project).data_center_of(volume) if volume else ""
