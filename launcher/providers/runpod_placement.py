"""Which GPUs to ask RunPod for, and where, in order of preference."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from launcher.config import Pod
from launcher.errors import ConfigError, did_you_mean
from launcher.providers.gpu_names import GpuType, match_gpus

DEFAULT_MIN_MEMORY_GB = 24
DEFAULT_CHOICES = 3


class Offer(NamedTuple):
    gpu: GpuType
    price_per_hour: float
    is_nvidia: bool


class Place(NamedTuple):
    data_centers: Sequence[str]  # empty for anywhere
    volume: str | None = None  # the network volume to mount


def choose_gpus(pod: Pod, catalogue: Sequence[Mapping[str, Any]]) -> list[Offer]:
    """In the user's order, and cheapest first where one name fits several."""
    rows = {GpuType(row["id"], row["name"], row["memory"]): row for row in catalogue}
    offers = {
        gpu: Offer(
            gpu, round(row["price"][pod.cloud] * pod.gpu_count, 4), row["manufacturer"] == "NVIDIA"
        )
        for gpu, row in sorted(rows.items(), key=lambda item: item[1]["price"][pod.cloud] or 0)
        if row[pod.cloud] and row["maxCount"][pod.cloud] >= pod.gpu_count
    }
    if pod.gpu:
        named = [match_gpus(name, list(rows)) for name in pod.gpu]
        chosen = [gpu for fitting in named for gpu in offers if gpu in fitting]
    else:
        chosen = [
            gpu
            for gpu in offers
            if gpu.memory_gb >= DEFAULT_MIN_MEMORY_GB and offers[gpu].is_nvidia
        ][:DEFAULT_CHOICES]
    if not chosen:
        raise ConfigError(
            f"RunPod's {pod.cloud} cloud has no machine with {pod.gpu_count} x "
            f"{' or '.join(pod.gpu) or 'a suitable GPU'}. Change --gpu, --gpu-count or --cloud."
        )
    return [offers[gpu] for gpu in dict.fromkeys(chosen)]


def resolve_data_centers(wanted: Sequence[str], known: Sequence[str]) -> list[str]:
    by_upper = {name.upper(): name for name in known}
    for name in wanted:
        if name.upper() not in by_upper:
            raise ConfigError(
                f"RunPod has no data centre {name}.{did_you_mean(name, known)} "
                f"It has: {', '.join(sorted(known))}."
            )
    return [by_upper[name.upper()] for name in wanted]


def choose_places(
    pod: Pod, data_centers: Sequence[str], volume: str | None, home: str
) -> list[Place]:
    """A volume that is only the store is mounted where it can be, and reached by S3 elsewhere."""
    anywhere = Place(data_centers)
    if volume is None:
        return [anywhere]
    if pod.cloud != "secure":
        obstacle = "--cloud community"
    elif data_centers and home not in data_centers:
        obstacle = f"--data-center {' '.join(data_centers)}"
    elif pod.volume_size:
        obstacle = "--volume-size"
    else:
        only_home = pod.volume or list(data_centers) == [home]
        return [Place([home], volume), *([] if only_home else [anywhere])]
    if pod.volume:
        raise ConfigError(
            f"The volume {volume} mounts only in the secure cloud of {home}, as the pod's only "
            f"volume. Drop either it or {obstacle}."
        )
    return [anywhere]
