"""Places where a pod can run, each imported only when it is used."""

import importlib
from typing import TYPE_CHECKING

from launcher.errors import ProviderError
from launcher.providers.base import Provider

if TYPE_CHECKING:
    from launcher.project import Project

_CLASSES = {"runpod": "RunPodProvider", "docker": "DockerProvider", "local": "LocalProvider"}


def open_provider(name: str, project: "Project") -> Provider:
    if name not in _CLASSES:
        raise ProviderError(f"This version of Mayfly has no provider {name!r}. Upgrade it.")
    module = importlib.import_module(f"{__name__}.{name}")
    provider: Provider = getattr(module, _CLASSES[name])(project)
    return provider
