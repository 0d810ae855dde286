"""Chooses a run's provider from its settings."""

from launcher.base.errors import ConfigError
from launcher.image.record import AUTOMATIC_TAG
from launcher.project.project import Project
from launcher.project.schema import Config
from launcher.providers.description import Cloud
from launcher.providers.registry import ANY, CLOUDS, clouds_with_keys


def choose_provider(project: Project, settings: Config) -> str:
    """Returns a provider's name, or ANY if the clouds' offers are to decide."""
    pod, image = settings.pod, settings.image
    if pod.nodes > 1:
        return _cloud_for_cluster(pod.provider)
    if pod.provider == ANY:
        return _only_possible_cloud(settings) or ANY
    if pod.provider:
        return pod.provider
    for name, cloud in CLOUDS.items():
        has_template = cloud.template_id and cloud.template_id.fullmatch(image.template or "")
        if has_template or (pod.interruptible and cloud.takes_bids):
            return name
    if (image.reference or "").endswith(AUTOMATIC_TAG):
        return "vast"
    if not any((pod.gpu, pod.min_vram, pod.max_price, pod.region, image.reference, image.template)):
        return "local"
    return [*clouds_with_keys(project), *CLOUDS][0]


def cloud_of_secret_reference(value: str) -> Cloud | None:
    """Returns the cloud that would replace this value with one of its own secrets, if any."""
    clouds = (c for c in CLOUDS.values() if c.secret_reference and c.secret_reference.search(value))
    return next(clouds, None)


def _cloud_for_cluster(wanted: str | None) -> str:
    able = [cloud for cloud in CLOUDS.values() if cloud.cluster_provider]
    for cloud in able:
        if wanted in (None, ANY, cloud.name):
            return cloud.name
    titles, names = " or ".join(c.title for c in able), " or ".join(c.name for c in able)
    raise ConfigError(f"Only {titles} has clusters. Drop --nodes, or give --provider {names}.")


def _only_possible_cloud(settings: Config) -> str | None:
    for value in settings.env.values():
        if cloud := cloud_of_secret_reference(value):
            return cloud.name
    if settings.pod.volume:
        return next(name for name, cloud in CLOUDS.items() if cloud.volume_mount)
    return None
