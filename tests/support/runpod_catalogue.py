"""What the RunPod stand-in rents, where, and how much of it is in stock."""

from tests.support.stand_in import RefusalError

# Real ids, each with its country and region. The scheduler tries them in this order.
LOCATIONS = {
    "US-TX-3": ("US", "NORTH_AMERICA"),
    "US-KS-2": ("US", "NORTH_AMERICA"),  # has the S3 API
    "US-CA-2": ("US", "NORTH_AMERICA"),  # has the S3 API
    "CA-MTL-1": ("CA", "NORTH_AMERICA"),
    "EU-RO-1": ("RO", "EUROPE"),  # has the S3 API
    "EU-SE-1": ("SE", "EUROPE"),
    "EUR-IS-1": ("IS", "EUROPE"),  # has the S3 API
    "AP-JP-1": ("JP", "ASIA"),
    "OC-AU-1": ("AU", "OCEANIA"),
}
DATA_CENTERS = tuple(LOCATIONS)
LEVELS = ("NONE", "LOW", "MEDIUM", "HIGH")
# RunPod's ids and names. The prices are made up.
GPUS = [
    {
        "id": gpu_id,
        "name": name,
        "pool": None,
        "manufacturer": "NVIDIA",
        "memory": memory,
        "secure": True,
        "community": name != "A40",
        "price": {"secure": price, "community": round(price * 0.7, 2)},
        "maxCount": {"secure": 8, "community": 4},
    }
    for gpu_id, name, memory, price in [
        ("NVIDIA A100 80GB PCIe", "A100 PCIe", 80, 1.6),
        ("NVIDIA A100-SXM4-80GB", "A100 SXM", 80, 1.9),
        ("NVIDIA A40", "A40", 48, 0.4),
        ("NVIDIA GeForce RTX 3090", "RTX 3090", 24, 0.45),
        ("NVIDIA GeForce RTX 3090 Ti", "RTX 3090 Ti", 24, 0.5),
        ("NVIDIA GeForce RTX 4090", "RTX 4090", 24, 0.7),
        ("NVIDIA GeForce RTX 5090", "RTX 5090", 32, 0.95),
        ("Tesla V100-SXM2-16GB", "V100 SXM2", 16, 0.23),
        ("NVIDIA H100 80GB HBM3", "H100 SXM", 80, 3.0),
        ("NVIDIA H100 PCIe", "H100 PCIe", 80, 2.4),
        ("NVIDIA L4", "L4", 24, 0.43),
        ("NVIDIA L40S", "L40S", 48, 0.9),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada", 48, 0.8),
        ("NVIDIA RTX A4000", "RTX A4000", 16, 0.25),
        ("NVIDIA RTX A6000", "RTX A6000", 48, 0.55),
    ]
]
CPUS = [
    {
        "id": cpu_id,
        "name": "Compute-Optimized",
        "group": f"Gen {cpu_id[3]}",
        "vcpu": {"min": 2, "max": 32},
        "ramGbPerVcpu": 2,
        "price": {"securePerVcpu": price, "serverlessPerVcpu": price},
    }
    for cpu_id, price in [("cpu5c", 0.035), ("cpu3c", 0.03)]
]

_AVAILABILITY_FILTERS = {
    "product",
    "count",
    "cloud",
    "countryCodes",
    "cudaVersions",
    "minCudaVersion",
}


def list_gpus(call, stock, cuda_versions):
    if call.parameter("include") != "AVAILABILITY":
        if misplaced := _AVAILABILITY_FILTERS & call.query.keys():
            raise RefusalError(400, f"{min(misplaced)} needs include=AVAILABILITY")
        return GPUS
    if "product" not in call.query:
        raise RefusalError(400, "include=AVAILABILITY needs product")
    countries = _listed(call, "countryCodes")
    places = [dc for dc, (country, _) in LOCATIONS.items() if country in (countries or [country])]
    versions = fitting_cuda(
        cuda_versions, _listed(call, "cudaVersions"), call.parameter("minCudaVersion")
    )
    cloud, count = call.parameter("cloud", "SECURE"), int(call.parameter("count", 1))
    if not places:
        return []
    return [
        gpu | _availability(gpu, places, stock, versions)
        if versions and is_offered(gpu, cloud, count)
        else gpu | {"availability": "NONE"}
        for gpu in GPUS
    ]


def list_cpus(call, stock):
    if call.parameter("include") != "AVAILABILITY":
        return CPUS
    if "product" not in call.query:
        raise RefusalError(400, "include=AVAILABILITY needs product")
    told = (cpu | _availability(cpu, DATA_CENTERS, stock, []) for cpu in CPUS)
    return [{name: value for name, value in cpu.items() if name != "cudaVersions"} for cpu in told]


def price_of_cpus(request):
    """With the rules that RunPod has for a pod with no GPU."""
    wanted = request["cpu"]
    cpu, count = next((c for c in CPUS if c["id"] == wanted["id"]), None), wanted["vcpuCount"]
    if cpu is None or "gpu" in request or count.bit_count() != 1 or count > cpu["vcpu"]["max"]:
        raise RefusalError(400, "no such CPU configuration")
    if request.get("disk", 20) > 10 * count or "persistent" in request.get("mounts", {}):
        raise RefusalError(400, "a CPU pod cannot have that disk")
    return cpu["price"]["securePerVcpu"] * count


def list_data_centers(call, stock):
    regions = _listed(call, "regions")
    rows = [
        {
            "id": name,
            "name": name,
            "region": region,
            "networkVolumeTypes": ["STANDARD"],
            "compliance": [],
            "globalNetwork": False,
        }
        for name, (_, region) in LOCATIONS.items()
        if region in (regions or [region])
    ]
    if "GPU_AVAILABILITY" in _listed(call, "include"):
        for row in rows:
            row["gpuAvailability"] = [
                {"id": gpu["id"], "name": gpu["name"], "availability": level(stock, gpu, row["id"])}
                for gpu in GPUS
            ]
    return rows


def level(stock, gpu, data_center):
    return stock.get((gpu["id"], data_center), "HIGH")


def is_offered(gpu, cloud, count):
    return gpu[cloud.lower()] and count <= gpu["maxCount"][cloud.lower()]


def fitting_cuda(versions, allowed, least):
    if allowed and least:
        raise RefusalError(400, "give a list of CUDA versions or a least one, not both")
    fitting = (
        v for v in versions if v in (allowed or [v]) and _numbers(v) >= _numbers(least or "0")
    )
    return sorted(fitting, key=_numbers)


def _availability(gpu, places, stock, versions):
    rows = [{"id": dc, "name": dc, "availability": level(stock, gpu, dc)} for dc in places]
    best = max((row["availability"] for row in rows), key=LEVELS.index)
    return {
        "availability": best,
        "cudaVersions": [{"version": v, "available": best != "NONE"} for v in versions],
        **({} if best == "NONE" else {"dataCenters": rows}),
    }


def _listed(call, name):
    return call.parameter(name).split(",") if name in call.query else []


def _numbers(version):
    return tuple(map(int, version.split(".")))
