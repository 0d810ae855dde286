"""The settings of a pod with no GPU."""

from collections.abc import Mapping

from msgspec.structs import replace

from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.project.schema import Config, PodSettings
from launcher.providers.registry import CLOUDS, LOCAL_PROVIDERS

FEWEST_CPUS = 2
CLOUD = next(cloud for cloud in CLOUDS.values() if cloud.disk_gb_per_cpu)


def check_flags(flags: Mapping[str, object]) -> None:
    """The config's settings for GPUs give way to `cpus`. Flags beside --cpus are a mistake."""
    if not flags.get("cpus"):
        return
    for name in ("gpu", "gpus", "gpu_count", "nodes", "min_vram", "interruptible", "volume_size"):
        if flags.get(name):
            raise ConfigError(f"A pod with --cpus takes no --{name.replace('_', '-')}. Drop one.")
    if str(flags.get("provider")).strip().lower() in CLOUDS.keys() - {CLOUD.name}:
        raise ConfigError(f"Only {CLOUD.title} rents pods with no GPU. Drop --provider or --cpus.")


def on_cpus(settings: Config, reporter: Reporter) -> Config:
    """The settings as a cloud can fill them, if they ask for CPUs in place of a GPU."""
    pod = settings.pod
    if not pod.cpus or pod.provider in LOCAL_PROVIDERS:
        return settings
    cpus = max(FEWEST_CPUS, 1 << (pod.cpus - 1).bit_length())  # a power of two
    disk = min(pod.disk, cpus * CLOUD.disk_gb_per_cpu)
    if disk < pod.disk != PodSettings().disk:
        reporter.warn(
            f"A pod with {cpus} CPUs has a disk of {disk} GB at most. More CPUs get more."
        )
    kept = ("data_center", "region", "volume", "max_price", "send_account_key", "store_key", "ssh")
    rest = {name: getattr(pod, name) for name in kept}
    return replace(settings, pod=PodSettings(provider=CLOUD.name, cpus=cpus, disk=disk, **rest))
