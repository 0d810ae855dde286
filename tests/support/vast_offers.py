"""What the Vast stand-in rents, and its search. The GPU names are Vast's; the rest is made up."""

from tests.support.stand_in import RefusalError
from tests.support.vast_query import in_order, select

MOST_ROWS = 512
DEFAULT_DISK_GB = 8
_HOURS_A_MONTH = 720
_GPUS = {  # name: (MB of memory, compute capability, DLPerf)
    "RTX 3090": (24576, 860, 44.0),
    "RTX 4090": (24564, 890, 98.0),
    "RTX 5090": (32607, 1200, 190.0),
    "Tesla P40": (24576, 610, 8.0),
    "Mystery 9": (49152, 1200, 300.0),  # stands for a card that came out after this version
    "A40": (46068, 860, 50.0),
    "A100 SXM4": (81920, 800, 130.0),
    "H100 SXM": (81559, 900, 340.0),
}


def offer(offer_id, gpu_name, price, geolocation, **fields):
    """`price` is dollars an hour on demand, for all the GPUs and without the disk."""
    memory, capability, dlperf = _GPUS[gpu_name]
    gpus, reliability = fields.get("num_gpus", 1), fields.get("reliability", 0.995)
    return {
        "id": offer_id,
        "ask_contract_id": offer_id,
        "machine_id": offer_id + 5000,
        "host_id": offer_id + 9000,
        "gpu_name": gpu_name,
        "gpu_arch": "nvidia",
        "num_gpus": gpus,
        "gpu_ram": memory,
        "gpu_total_ram": memory * gpus,
        "compute_cap": capability,
        "cuda_max_good": 12.8,
        "driver_version": "570.86.10",
        "dlperf": dlperf * gpus,
        "score": dlperf / price,
        "cpu_arch": "amd64",
        "cpu_cores": 64,
        "cpu_cores_effective": 16.0,
        "cpu_ram": 64000,
        "disk_space": 500.0,
        "disk_bw": 2000.0,
        "inet_down": 900.0,
        "inet_up": 800.0,
        "inet_down_cost": 0.004,
        "inet_up_cost": 0.004,
        "direct_port_count": 50,
        "static_ip": True,
        "public_ipaddr": "127.0.0.1",
        "geolocation": geolocation,
        "reliability": reliability,
        "reliability2": reliability,
        "duration": 30 * 86400.0,
        "verification": "verified",
        "datacenter": False,
        "external": False,
        "rentable": True,
        "rented": False,
        "dph_base": price,
        "min_bid": round(price / 2, 4),
        "storage_cost": 0.18,  # dollars for a GB for a month
        **fields,
    }


def usual_offers():
    return [
        offer(101, "RTX 4090", 0.36, "California, US"),
        offer(102, "RTX 4090", 0.32, "Sweden, SE"),
        offer(103, "RTX 4090", 0.40, "Quebec, CA", inet_down=4000.0, inet_up=3500.0),
        offer(104, "RTX 4090", 0.20, "Texas, US", verification="unverified"),
        offer(105, "RTX 4090", 0.24, "Vietnam, VN", reliability=0.71),
        offer(106, "RTX 4090", 0.76, "Germany, DE", num_gpus=2),
        offer(107, "RTX 4090", 0.22, "Spain, ES", rentable=False),
        offer(108, "RTX 3090", 0.16, "Poland, PL", cuda_max_good=11.4, driver_version="470.256.02"),
        offer(109, "RTX 3090", 0.18, None, dlperf=None),
        offer(110, "RTX 3090", 0.21, "Delaware, US", direct_port_count=0, inet_down=80.0),
        offer(111, "A40", 0.38, "Japan, JP"),
        offer(112, "A100 SXM4", 1.10, "Czechia, CZ", datacenter=True),
        offer(113, "H100 SXM", 2.20, "New South Wales, AU", datacenter=True),
    ]


def priced(offer, disk_gb, bid=None):
    base = offer["dph_base"] if bid is None else bid
    storage = offer["storage_cost"] * disk_gb / _HOURS_A_MONTH
    return offer | {
        "is_bid": bid is not None,
        "dph_base": base,
        "storage_total_cost": storage,
        "dph_total": base + storage,
        "dlperf_per_dphtotal": offer["dlperf"] and offer["dlperf"] / (base + storage),
    }


def search(offers, query):
    filters = dict(query)
    kind, order = filters.pop("type", "on-demand"), filters.pop("order", [])
    limit = min(filters.pop("limit", MOST_ROWS), MOST_ROWS)
    disk_gb = filters.pop("allocated_storage", DEFAULT_DISK_GB)
    if kind not in ("on-demand", "ondemand", "reserved", "bid"):
        raise RefusalError(400, f"invalid type {kind}", "invalid_request")
    rows = [priced(row, disk_gb, row["min_bid"] if kind == "bid" else None) for row in offers]
    return in_order(select(rows, filters), order)[:limit]
