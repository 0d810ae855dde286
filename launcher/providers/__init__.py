"""Places where a pod can run, each imported only when it is used."""

import importlib
from typing import TYPE_CHECKING

from launcher.base.errors import ProviderError
from launcher.providers.base import Provider

if TYPE_CHECKING:
    from launcher.project.project import Project

CLOUDS = ("runpod", "vast")
CLUSTERS = "runpod_cluster"
_CLASSES = {
    "runpod": "runpod.provider.RunPodProvider",
    CLUSTERS: "runpod.cluster.RunPodClusterProvider",
    "vast": "vast.provider.VastProvider",
    "docker": "docker.DockerProvider",
    "local": "local.LocalProvider",
}


def open_provider(name: str, project: "Project") -> Provider:
    if name not in _CLASSES:
        raise ProviderError(f"This version of Mayfly has no provider {name!r}. Upgrade it.")
    module, _, class_name = f"{__name__}.{_CLASSES[name]}".rpartition(".")
    provider: Provider = getattr(importlib.import_module(module), class_name)(project)
    return provider


def provider_for(name: str, nodes: int) -> str:
    """A cluster is made, listed and deleted by calls of its own, and counts as one pod."""
    return CLUSTERS if nodes > 1 else name


def clouds_with_keys(project: "Project") -> list[str]:
    modules = {name: importlib.import_module(f"{__name__}.{name}.api") for name in CLOUDS}
    return [name for name, module in modules.items() if module.find_api_key(project)]
