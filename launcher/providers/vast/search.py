"""Vast's search, in both directions: filters into a query, and rows into offers."""

import math
import re
from typing import Any

from launcher.base.errors import ConfigError
from launcher.image.cuda import GpuNeeds
from launcher.project.schema import PodSettings
from launcher.providers.gpu_names import GpuType, capability_of, match_gpus
from launcher.providers.offers import Offer
from launcher.providers.regions import countries_in

MAX_ROWS = 512
UNRATED_ROWS = 64
BID_MARGIN = 1.2  # a bid of just the minimum is outbid by the next cent
MB_PER_GB = 1000 * 0.99  # cards report a little less than their name says
_ORDER = {"performance": ["dlperf", "desc"], "value": ["dlperf_per_dphtotal", "desc"]}

# Vast publishes no catalogue. A name that is not here is still searched for as it was typed.
_KNOWN = (
    "RTX 2080 Ti, RTX 3060, RTX 3060 Ti, RTX 3070, RTX 3070 Ti, RTX 3080, RTX 3080 Ti, RTX 3090, "
    "RTX 3090 Ti, RTX 4060, RTX 4060 Ti, RTX 4070, RTX 4070 Ti, RTX 4070S, RTX 4070S Ti, RTX 4080, "
    "RTX 4080S, RTX 4090, RTX 4090D, RTX 5060, RTX 5060 Ti, RTX 5070, RTX 5070 Ti, RTX 5080, "
    "RTX 5090, RTX A2000, RTX A4000, RTX A4500, RTX A5000, RTX A6000, RTX 4000Ada, RTX 4500Ada, "
    "RTX 5000Ada, RTX 5880Ada, RTX 6000Ada, RTX PRO 4000, RTX PRO 4500, RTX PRO 5000, "
    "RTX PRO 6000 S, RTX PRO 6000 WS, Q RTX 6000, Q RTX 8000, Tesla T4, Tesla P40, Tesla P100, "
    "Tesla V100, A10, A40, L4, L40, L40S, A100 PCIE, A100 SXM4, A800 PCIE, H100 PCIE, H100 SXM, "
    "H100 NVL, H200, H200 NVL, B200"
)
_CATALOGUE = [GpuType(name, name.replace("SXM4", "SXM")) for name in _KNOWN.split(", ")]


def names_for(wanted: str) -> tuple[list[str], ConfigError | None]:
    """Returns Vast's names for a GPU and, for an unknown one, the error for an empty search."""
    try:
        return [gpu.id for gpu in match_gpus(wanted, _CATALOGUE)], None
    except ConfigError as unknown:
        return [wanted.replace("_", " ").strip()], unknown


def query(pod: PodSettings, names: list[str], rows: int, needs: GpuNeeds) -> dict[str, Any]:
    # A named card is searched for even if it is unfit, so that its refusal can say why.
    bounds = {} if names else {"gte": needs.least_capability, "lt": needs.below_capability}
    capability = {op: round(100 * bound) for op, bound in bounds.items() if 0 < bound < math.inf}
    least = {
        "disk_space": disk_gb(pod),
        "gpu_ram": pod.min_vram and int(pod.min_vram * MB_PER_GB),
        "reliability": pod.min_reliability,
        "inet_down": pod.min_bandwidth,
        "cuda_max_good": needs.cuda and float(needs.cuda),
        "direct_port_count": int(pod.ssh),
    }
    among = {"gpu_name": names, "geolocation": sorted(countries_in(pod.region))}
    equal = {"verified": True, "rentable": True, "rented": False, "num_gpus": pod.gpu_count}
    equal_too = {"gpu_arch": "nvidia", "cpu_arch": "amd64"}
    return {
        **{field: {"eq": value} for field, value in (equal | equal_too).items()},
        **{field: {"gte": value} for field, value in least.items() if value},
        **{field: {"in": values} for field, values in among.items() if values},
        **({"dph_total": {"lte": pod.max_price}} if pod.max_price else {}),
        **({"compute_cap": capability} if capability else {}),
        "type": "bid" if pod.interruptible else "on-demand",
        "order": [_ORDER.get(pod.sort or "", ["dph_total", "asc"])],
        "allocated_storage": disk_gb(pod),
        # Hosts that were never rated may lead a descending order.
        "limit": min(rows + UNRATED_ROWS if pod.sort in _ORDER else rows, MAX_ROWS),
    }


def disk_gb(pod: PodSettings) -> int:
    """An instance has only one disk, which survives a stop and so serves as the volume too."""
    return max(pod.disk, pod.volume_size or 0)


def as_offer(row: dict[str, Any], pod: PodSettings) -> Offer | None:
    """None if it cannot be had within the price cap or at the user's bid."""
    price, cap, bid = row["dph_total"], pod.max_price or float("inf"), None
    if pod.interruptible:
        least, disk = row["min_bid"], row.get("storage_total_cost") or 0
        bid = pod.bid or max(least, min(round(least * BID_MARGIN, 4), round(cap - disk - 5e-5, 4)))
        if bid < least:
            return None
        price = bid + disk
    country = re.search(r"(?:^|,\s*)([A-Z]{2})$", row.get("geolocation") or "")
    offer = Offer(
        provider="vast",
        id=str(row["id"]),
        gpu=row["gpu_name"],
        gpu_count=row["num_gpus"],
        vram_gb=round(row["gpu_ram"] / 1024),
        price_per_hour=round(price, 4),
        dlperf=row.get("dlperf"),
        reliability=row.get("reliability", row.get("reliability2")),
        bandwidth_mbps=row.get("inet_down"),
        cuda=str(float(row["cuda_max_good"])) if row.get("cuda_max_good") else None,
        compute_capability=(row.get("compute_cap") or 0) / 100 or capability_of(row["gpu_name"]),
        regions=(country[1],) if country else (),
        machine=str(row["machine_id"]),
        available_s=row.get("duration"),
        traffic_per_gb=max(row.get("inet_down_cost") or 0, row.get("inet_up_cost") or 0),
        disk_per_hour=row.get("storage_total_cost"),
        bid_per_hour=bid,
    )
    return offer if offer.price_per_hour <= cap else None
