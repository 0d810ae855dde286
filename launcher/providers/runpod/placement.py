"""Which GPUs or CPUs to ask RunPod for, and where, in order of preference."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from launcher.base.errors import ConfigError, did_you_mean
from launcher.image.cuda import newest_cuda
from launcher.project.schema import PodSettings
from launcher.providers.gpu_fit import Card
from launcher.providers.gpu_names import GpuType, capability_of, match_gpus
from launcher.providers.offers import DEFAULT_MIN_VRAM_GB, Offer, ranking
from launcher.providers.regions import countries_in

DEFAULT_CHOICES = 3
_STOCK = ("none", "low", "medium", "high")

Row = Mapping[str, Any]


class Choice(NamedTuple):
    offer: Offer
    row: Row  # of the catalogue

    @property
    def is_nvidia(self) -> bool:
        return bool(self.row.get("manufacturer") == "NVIDIA")

    def within(self, data_centers: Collection[str]) -> "Choice":
        """Counts the stock and regions of these data centres only, or of all if none is given."""
        if "availability" not in self.row:
            return self
        levels = {
            place["id"]: place["availability"].lower()
            for place in self.row.get("dataCenters") or ()
            if place["id"] in data_centers or not data_centers
        }
        overall = "none" if data_centers else self.row["availability"].lower()
        countries = {country_of(name) for name, level in levels.items() if level != "none"}
        stock = max(levels.values(), key=_STOCK.index, default=overall)
        regions = tuple(sorted(countries - {""}))
        return self._replace(offer=replace(self.offer, stock=stock, regions=regions))


class PodLocation(NamedTuple):
    data_centers: Sequence[str]  # empty for anywhere
    volume: str | None = None  # the network volume to mount


def country_of(data_center: str) -> str:
    """US-KS-2 and CA-MTL-1 begin with their country; EU-RO-1 and AP-JP-1 have it second."""
    first, second, *_ = [*data_center.upper().split("-"), ""]
    return first if first in ("US", "CA") else second if len(second) == 2 else ""


def choices(
    pod: PodSettings, catalogue: Sequence[Row], data_centers: Collection[str]
) -> list[Choice]:
    """Returns the GPUs in the user's order, and cheapest first where one name fits several."""
    rows = {GpuType(row["id"], row["name"], row["memory"]): row for row in catalogue}
    by_price = sorted(rows, key=lambda gpu: rows[gpu]["price"][pod.cloud] or 0)
    named = [match_gpus(name, list(rows)) for name in pod.gpu] or [by_price]
    wanted = (gpu for fitting in named for gpu in by_price if gpu in fitting)
    possible = [
        _choice(pod, rows[gpu]).within(data_centers)
        for gpu in dict.fromkeys(wanted)
        if rows[gpu][pod.cloud] and rows[gpu]["maxCount"][pod.cloud] >= pod.gpu_count
    ]
    if not possible:
        raise ConfigError(
            f"RunPod's {pod.cloud} cloud has no machine with {pod.gpu_count} x "
            f"{' or '.join(pod.gpu) or 'a suitable GPU'}. Change --gpu, --gpu-count or --cloud."
        )
    return [
        choice
        for choice in possible
        if choice.offer.vram_gb >= (pod.min_vram or 0)
        and choice.offer.price_per_hour <= (pod.max_price or float("inf"))
    ]


def cpu_choices(
    pod: PodSettings, catalogue: Sequence[Row], data_centers: Collection[str]
) -> list[Choice]:
    """Returns the cheapest few kinds of CPU that come in this number."""
    rows = [row for row in catalogue if row["vcpu"]["min"] <= pod.cpus <= row["vcpu"]["max"]]
    if not rows:
        most = max((row["vcpu"]["max"] for row in catalogue), default=0)
        raise ConfigError(f"RunPod has no pod with {pod.cpus} CPUs. Give `cpus` up to {most}.")
    found = [_cpu_choice(pod, row).within(data_centers) for row in rows]
    found = [c for c in found if c.offer.price_per_hour <= (pod.max_price or float("inf"))]
    return sorted(found, key=lambda choice: ranking(None)(choice.offer))[:DEFAULT_CHOICES]


def _cpu_choice(pod: PodSettings, row: Row) -> Choice:
    offer = Offer(
        provider="runpod",
        id=row["id"],
        gpu=f"{pod.cpus} vCPUs ({row['id']}, {row['ramGbPerVcpu'] * pod.cpus:g} GB)",
        gpu_count=0,
        vram_gb=0,
        price_per_hour=round(row["price"]["securePerVcpu"] * pod.cpus, 4),
    )
    return Choice(offer, row)


def cards_named(pod: PodSettings, catalogue: Sequence[Row]) -> dict[str, list[Card]]:
    types = [GpuType(row["id"], row["name"], row["memory"]) for row in catalogue]
    return {
        name: [(gpu.name, capability_of(gpu.id)) for gpu in match_gpus(name, types)]
        for name in pod.gpu
    }


def worth_trying(pod: PodSettings, found: Sequence[Choice]) -> list[Choice]:
    """If no GPU is named, only the cheapest few are tried, unless the user has set a price cap."""
    if pod.gpu:
        return list(found)
    least_gb = pod.min_vram or DEFAULT_MIN_VRAM_GB
    fit = [choice for choice in found if choice.is_nvidia and choice.offer.vram_gb >= least_gb]
    fit.sort(key=lambda choice: ranking(None)(choice.offer))
    return fit if pod.max_price else fit[:DEFAULT_CHOICES]


def _choice(pod: PodSettings, row: Row) -> Choice:
    offer = Offer(
        provider="runpod",
        id=row["id"],
        gpu=row["name"],
        gpu_count=pod.gpu_count * pod.nodes,
        vram_gb=row["memory"],
        price_per_hour=round(row["price"][pod.cloud] * pod.gpu_count * pod.nodes, 4),
        cuda=newest_cuda(v["version"] for v in row.get("cudaVersions") or () if v["available"]),
        compute_capability=capability_of(row["id"]),
    )
    return Choice(offer, row)


def wanted_data_centers(pod: PodSettings, known: Sequence[str]) -> list[str] | None:
    """Returns None if RunPod has no data centre in the wanted regions."""
    named = resolve_data_centers(pod.data_center, known) or known
    countries = countries_in(pod.region)
    return [name for name in named if not countries or country_of(name) in countries] or None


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
    pod: PodSettings, data_centers: Sequence[str], volume: str | None, home: str
) -> list[PodLocation]:
    """A volume that is only the store is mounted where it can be, and reached by S3 elsewhere."""
    anywhere = PodLocation(data_centers)
    if volume is None:
        return [anywhere]
    if pod.cloud != "secure":
        obstacle = "--cloud community"
    elif data_centers and home not in data_centers:
        obstacle = "--region" if pod.region else f"--data-center {' '.join(data_centers)}"
    elif pod.volume_size:
        obstacle = "--volume-size"
    else:
        only_home = pod.volume or list(data_centers) == [home]
        return [PodLocation([home], volume), *([] if only_home else [anywhere])]
    if pod.volume:
        raise ConfigError(
            f"The volume {volume} mounts only in the secure cloud of {home}, as the pod's only "
            f"volume. Drop either it or {obstacle}."
        )
    return [anywhere]
