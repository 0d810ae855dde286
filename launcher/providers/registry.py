"""The places where a pod can run. A provider's code is imported only when it is opened."""

import pkgutil
from pathlib import Path

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.records import pod_env
from launcher.base.errors import ProviderError
from launcher.base.reporter import Reporter
from launcher.project.project import Project
from launcher.providers.base import Provider
from launcher.providers.description import Cloud

ANY = "any"  # stands for every cloud that the user has a key for
CLOUDS: dict[str, Cloud] = {}


def register(package: str) -> None:
    """Adds the cloud that the package describes in its `CLOUD`."""
    cloud: Cloud = pkgutil.resolve_name(f"{package}:CLOUD")
    CLOUDS[cloud.name] = cloud


# One line for each cloud. Where several would do and the user names none, the first is used.
register("launcher.providers.runpod")
register("launcher.providers.vast")

# These run pods on the user's own machine.
LOCAL_PROVIDERS = {
    "docker": "launcher.providers.docker:DockerProvider",
    "local": "launcher.providers.local:LocalProvider",
}


def provider_names() -> list[str]:
    """Returns the values that `--provider` and `[pod] provider` accept."""
    return [*CLOUDS, ANY, *LOCAL_PROVIDERS]


def open_project(
    config: Path | None = None,
    env_file: Path | None = None,
    store: str | None = None,
    reporter: Reporter | None = None,
) -> Project:
    """Returns a project that knows the providers' names, and can ask where its volume is."""
    return Project(config, env_file, store, reporter, region_of_volume, provider_names())


def open_provider(name: str, project: Project, clock: Clock = SYSTEM_CLOCK) -> Provider:
    """`name` is a local provider, a cloud, or what `provider_for` returns for a cluster."""
    classes = dict(LOCAL_PROVIDERS)
    for cloud in CLOUDS.values():
        classes[cloud.name] = cloud.provider
        if cloud.cluster_provider:
            classes[_clusters_of(cloud.name)] = cloud.cluster_provider
    if name not in classes:
        raise ProviderError(f"This version of Mayfly has no provider {name!r}. Upgrade it.")
    provider: Provider = pkgutil.resolve_name(classes[name])(project, clock)
    return provider


def provider_for(name: str, nodes: int) -> str:
    """A cloud's clusters have a provider of their own, which treats each cluster as one pod."""
    return _clusters_of(name) if nodes > 1 else name


def providers_at(cloud: str) -> list[str]:
    """Returns the providers whose lists together hold everything that is rented at a cloud."""
    has_clusters = cloud in CLOUDS and CLOUDS[cloud].cluster_provider
    return [cloud, _clusters_of(cloud)] if has_clusters else [cloud]


def clouds_with_keys(project: Project) -> list[str]:
    return [name for name, cloud in CLOUDS.items() if cloud.find_key(project)]


def volume_mounts(provider: str) -> list[str]:
    """Returns the paths at which a pod of this provider, or of ANY, may have a network volume."""
    clouds = (cloud for name, cloud in CLOUDS.items() if provider in (name, ANY))
    return [cloud.volume_mount for cloud in clouds if cloud.volume_mount]


def key_variables() -> frozenset[str]:
    """Returns the names of the variables that hold keys, those of every cloud included."""
    return pod_env.KEY_VARIABLES.union(*(cloud.key_variables for cloud in CLOUDS.values()))


def region_of_volume(project: Project, volume: str) -> str | None:
    """Asks RunPod, the only cloud whose volumes can be a store. Returns None without its key."""
    from launcher.providers.runpod.api import RunPodApi

    if not CLOUDS["runpod"].find_key(project):
        return None
    return RunPodApi(project).data_center_of(volume) if volume else ""


def _clusters_of(cloud: str) -> str:
    return f"{cloud}_cluster"
