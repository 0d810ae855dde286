"""What the clouds have for rent, in one shape."""

from collections.abc import Callable

import msgspec

# With no GPU named, less is seldom worth training on, and would always be the cheapest.
DEFAULT_MIN_VRAM_GB = 24
OFFERS_STAY_FRESH_S = 4.0


class Offer(msgspec.Struct, kw_only=True, frozen=True):
    """One item of `offers --json`. What a provider does not tell is None."""

    provider: str
    id: str  # RunPod's GPU type, or one machine's offer at Vast
    gpu: str
    gpu_count: int  # 0 for a pod with CPUs only, which `gpu` then describes
    vram_gb: int  # of each GPU
    price_per_hour: float
    dlperf: float | None = None
    reliability: float | None = None
    bandwidth_mbps: float | None = None
    cuda: str | None = None
    compute_capability: float | None = None
    stock: str | None = None  # none, low, medium or high
    regions: tuple[str, ...] = ()  # country codes
    machine: str | None = None  # set when the offer is one machine's, which only one run can take
    available_s: float | None = None  # until the host takes its machine back
    traffic_per_gb: float | None = None  # billed apart; the dearer direction
    disk_per_hour: float | None = None  # the part of the price that is billed without the GPU too
    bid_per_hour: float | None = None  # for an interruptible one; the price adds its disk

    @property
    def is_sold_out(self) -> bool:
        return self.stock == "none"

    @property
    def gpus(self) -> str:
        return self.gpu if self.gpu_count <= 1 else f"{self.gpu_count} x {self.gpu}"


class Template(msgspec.Struct, kw_only=True, frozen=True):
    """One item of `templates --json`."""

    provider: str
    id: str
    name: str
    image: str
    registry: str | None = None


def ranking(sort: str | None) -> Callable[[Offer], tuple[bool, float, float]]:
    """The best first. An offer of unknown performance comes after every known one."""

    def key(offer: Offer) -> tuple[bool, float, float]:
        speed, price = offer.dlperf or 0, offer.price_per_hour
        merit = {"performance": speed, "value": speed / max(price, 1e-6)}.get(sort or "", 0)
        return offer.is_sold_out, -merit, price

    return key
