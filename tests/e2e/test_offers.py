"""Offers across both clouds, and how spawn walks them."""

import json
import threading

import pytest

from tests.support.processes import until
from tests.support.stand_in import RefusalError

A40, A6000, RTX_4090 = "NVIDIA A40", "NVIDIA RTX A6000", "NVIDIA GeForce RTX 4090"


@pytest.fixture
def clouds(user, runpod, vast):
    """For tests of the requests alone."""
    runpod.will_start = vast.will_start = lambda request: False
    user.env["MAYFLY_PROVIDER"] = "any"


def offers(user, flags):
    return json.loads(user.ask("offers", "--json", *flags.split()))


def candidates(user, flags):
    shown = json.loads(user.ask("spawn", "--json", "--dry-run", *flags.split(), "--", "true"))[0]
    bodies = [shown["request"], *shown["fallbacks"]]
    return [(b["env"]["MAYFLY_PROVIDER"], float(b["env"]["MAYFLY_PRICE_PER_HOUR"])) for b in bodies]


def test_one_table_has_both_clouds_and_each_filter_narrows_it(user, clouds, runpod):
    def ids(flags):
        return [offer["id"] for offer in offers(user, flags)]

    assert ids("--gpu 4090") == ["102", "101", "103", RTX_4090]
    assert offers(user, "--gpu rtx4090 --min-reliability 99% --limit 1") == [
        {
            "provider": "vast",
            "id": "102",
            "gpu": "RTX 4090",
            "gpu_count": 1,
            "vram_gb": 24,
            "price_per_hour": 0.3325,
            "dlperf": 98,
            "reliability": 0.995,
            "cuda": "12.8",
            "bandwidth_mbps": 900,
            "compute_capability": 8.9,
            "stock": None,
            "regions": ["SE"],
            "machine": "5102",
            "bid_per_hour": None,
            "available_s": 30 * 86400,
            "traffic_per_gb": 0.004,
            "disk_per_hour": 0.0125,
        }
    ]
    assert ids("--gpu 4090 --gpu-count 2") == ["106", RTX_4090]
    assert ids("--min-vram 80GB --max-price $1.7") == ["112", "NVIDIA A100 80GB PCIe"]
    assert ids("--provider vast --gpu 3090 --min-cuda 12") == ["109"]
    assert ids("--provider vast --min-bandwidth 2000") == ["103"]
    assert ids("--provider vast --region CA") == ["103"], "California is not Canada"
    assert ids("--provider vast --region Europe japan") == ["108", "102", "111", "112"]
    assert ids("--sort performance --limit 2") == ["113", "112"]
    assert ids("--sort value --gpu 4090 3090 --min-reliability 0")[:2] == ["105", "102"]

    runpod.sell_out(A40)
    runpod.stock[A6000, "EU-RO-1"] = "LOW"
    rows = offers(user, "--provider runpod --gpu A40 A6000 --region romania")
    assert [(r["gpu"], r["stock"], r["regions"]) for r in rows] == [
        ("RTX A6000", "low", ["RO"]),
        ("A40", "none", []),
    ]
    regions = {row.pop("region"): row for row in offers(user, "--gpu 4090 --regions")}
    assert regions["US"] == {
        "continent": "north-america",
        "offers": 2,
        "from_price_per_hour": 0.3725,
    }
    assert user.ask("offers", "--gpu", "A40").splitlines()[1].split() == (
        ["vast", "A40", "1", "45", "GB", "0.393", "50", "99.5%", "900", "12.8", "-", "JP"]
    )


def test_one_cloud_that_fails_or_has_no_key_leaves_the_other(user, clouds, vast):
    vast.search_quota_exceeded = True
    listed = user.run("offers", "--gpu", "A40")
    assert ("runpod" in listed.stdout, "quota" in listed.stderr) == (True, True)
    assert len(vast.calls) == 1, "a spent quota is not asked again"
    del user.env["VAST_API_KEY"], user.env["RUNPOD_API_KEY"]
    assert "VAST_API_KEY" in user.run("offers", code=2).stderr


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--gpu 409O", "Did you mean 4090?"),
        ("--provider vast --gpu H1000", "Did you mean H100"),
        ("--region europa", "Did you mean europe?"),
        ("--provider vast --gpu B200 --wait-for-capacity 1h", "give --max-price"),
        ("--sort cheap", "performance"),
        ("--min-reliability 200", "--min-reliability"),
        ("--provider runpod --bid 0.2", "no interruptible"),
        ("--provider vast --data-center EU-RO-1", "--region"),
        ("--provider vast --template pytorch", "launcher templates"),
    ],
)
def test_a_wrong_filter_names_its_fix(user, clouds, runpod, vast, flags, said):
    del user.env["MAYFLY_IMAGE"]
    user.write("launcher.toml", 'image.base = "127.0.0.1:9/stock"')
    assert said in user.run("spawn", *flags.split(), "--", "true", code=2).stderr
    assert runpod.creates() + vast.creates() == []


def test_candidates_follow_the_gpus_as_named_then_the_price_and_stay_under_the_cap(user, clouds):
    flags = "--gpu A40 4090 --max-price 0.41 --min-reliability 0.9"
    on_runpod = [("runpod", 0.4)] * 2  # with the volume mounted, then anywhere
    assert candidates(user, flags) == [
        *[("vast", 0.3925), *on_runpod],
        *[("vast", 0.3325), ("vast", 0.3725)],
    ]
    assert candidates(user, f"{flags} --sort price")[:2] == [("vast", 0.3325), ("vast", 0.3725)]


def test_spawn_walks_from_one_cloud_to_the_other(user, clouds, runpod, vast):
    vast.taken = {111}
    runpod.stock[A40, "EU-RO-1"] = "NONE"
    run = user.spawn("true", "--gpu", "A40", "--detach")
    assert (run["provider"], run["pod_state"], len(vast.creates())) == ("runpod", "starting", 1)
    (request,) = runpod.creates()
    assert "mounts" not in request, "its home is sold out, so the volume is reached over S3"


def test_a_pod_that_costs_more_than_the_cap_is_deleted(user, clouds, runpod):
    runpod.price_factor = 2
    user.write("launcher.toml", "limits.max_replacements = 0")
    run = user.spawn("true", *"--provider runpod --gpu A40 --max-price 0.5".split(), code=1)
    assert (run["reason"], runpod.billing()) == ("over_price", [])


def test_a_host_that_failed_is_not_tried_again_by_this_launch_or_the_next(user, clouds, vast):
    vast.pull_error = lambda r: {105: "Error response from daemon: no space"}.get(r["offer"]["id"])
    vast.will_start = lambda request: True
    flags = ("--provider", "vast", "--gpu", "4090", "--min-reliability", "0")
    assert user.spawn("true", *flags)["machine"] == "5102"
    until(lambda: not vast.existing())
    assert [pod.offer["id"] for pod in vast.pods.values()] == [105, 102]
    assert candidates(user, " ".join(flags))[0] == ("vast", 0.3325)


def test_the_same_command_again_starts_only_what_got_no_pod(user, clouds, runpod):
    def no_room_for_c(request):
        if "-c-" in request["name"]:
            raise RefusalError(400, "no instances")

    spawn = ("spawn", "--provider", "runpod", "--models", "A", "B", "C", "--detach")
    runpod.vet = no_room_for_c
    first = user.json(*spawn, "--", "true", code=1)
    runpod.vet = lambda request: None
    assert len(user.json(*spawn, "--dry-run", "--", "another command")) == 3
    assert len(user.json(*spawn, "--dry-run", "--again", "--", "true")) == 3

    (second,) = user.json(*spawn, "--", "true")
    assert (second["model"], second["group"], len(runpod.pods)) == ("C", first[0]["group"], 3)
    assert len(user.json(*spawn, "--dry-run", "--", "true")) == 3, "that launch is now whole"


def test_it_waits_for_capacity_and_the_wait_costs_nothing(user, clouds, runpod):
    runpod.sell_out(A40)
    flags = ("--provider", "runpod", "--gpu", "A40", "--detach")
    assert (
        user.spawn("true", *flags, "--wait-for-capacity", "0.5s", code=1)["reason"] == "no_capacity"
    )

    def restock():
        threading.Timer(0.5, runpod.stock.update, [{(A40, "US-KS-2"): "LOW"}]).start()

    runpod.faults.add("POST /v2/pods by", restock, times=1)
    run = user.spawn("true", *flags, "--wait-for-capacity", "1m")
    assert run["pod_id"] == runpod.pod.id
    assert run["cost"] < 0.4 * (runpod.pod.billed_s + 1.5) / 3600


def test_pick_pages_through_the_offers_and_rents_only_the_chosen(user, clouds, vast):
    vast.offers += [
        vast.offers[0] | {"id": n, "machine_id": n, "dph_base": n / 520} for n in range(200, 215)
    ]
    picked = user.run(
        *("spawn", "--provider", "vast", "--gpu", "4090", "--pick", "--detach", "--", "true"),
        typed="99\nn\n18\n",
    )
    assert "Page 2 of 2" in picked.stderr
    assert "not a number from 1 to 18" in picked.stderr
    assert vast.pod.offer["id"] == 214


def test_templates_are_listed_picked_or_named(user, clouds, runpod, vast):
    del user.env["MAYFLY_IMAGE"], user.env["MAYFLY_PROVIDER"]
    for template in runpod.catalog_templates:
        template["image"] = "127.0.0.1:9/stock"
    listed = json.loads(user.ask("templates", "torch", "--json"))
    assert [(t["provider"], t["name"]) for t in listed] == [
        ("runpod", "Runpod Pytorch 2.4.0"),
        ("vast", "PyTorch (Vast)"),
    ]
    user.spawn("true", "--template", vast.templates[2]["hash_id"], "--detach")
    request = vast.pod.request
    assert (request["image"], request["runtype"], request["onstart"]) == (
        "python:3.12-slim",
        "args",
        "bash",
    )

    user.run("spawn", "--pick-template", "--detach", "--", "true", typed="1\n")
    assert runpod.creates()[0]["templateId"] == "runpod-torch-v240"


def test_the_expected_cost_comes_from_a_flag_or_from_earlier_runs(user, runpod):
    flags = ("--gpu", "A40", "--max-runtime", "10h")
    user.write("launcher.toml", "limits.max_replacements = 0")
    assert user.spawn("true", *flags, "--dry-run")["expected_cost"] is None
    given = user.spawn("true", *flags, "--dry-run", "--expected-duration", "90m")
    assert (given["expected_cost"], given["worst_case_cost"]) == pytest.approx((0.6, 4))

    earlier = user.spawn("true", *flags, "--wait")
    learnt = user.spawn("true", *flags, "--dry-run")["expected_cost"]
    assert learnt == pytest.approx(earlier["cost"], abs=2e-6)


def test_the_worst_case_is_at_the_highest_price_that_can_be_paid(user, clouds, vast):
    flags = ("--provider", "vast", "--gpu", "A40", "--max-price", "10", "--max-runtime", "1h")
    user.write("launcher.toml", "limits.max_replacements = 0")
    traffic = 0.004 * 2 * 50  # twice the disk's size
    now = user.spawn("true", *flags, "--dry-run")
    assert now["worst_case_cost"] == pytest.approx(0.3925 + traffic, abs=0.02)
    waiting = user.spawn("true", *flags, "--dry-run", "--wait-for-capacity", "1h")
    assert waiting["worst_case_cost"] == pytest.approx(10 + traffic, abs=0.02)


def test_an_offer_must_outlast_the_run_and_one_bargain_hides_no_other(user, clouds, vast):
    vast.offers[1]["duration"], vast.offers[4]["dph_base"] = 1800, 0.05
    prices = [
        price for _, price in candidates(user, "--provider vast --gpu 4090 --min-reliability 0")
    ]
    assert prices == [0.0625, 0.3725, 0.4125]


def test_flags_win_over_a_template_and_a_bid_in_the_file(user, clouds):
    del user.env["MAYFLY_IMAGE"]
    user.write("launcher.toml", 'image.template = "NVIDIA CUDA"\npod = {bid = 0.3, gpu = "A40"}')
    assert user.spawn("true", "--dry-run")["request"]["env"]["MAYFLY_MIN_CUDA"] == "12.4"
    request = user.spawn("true", "--image", "127.0.0.1:9/x", "--on-demand", "--dry-run")["request"]
    assert (request["image"], "price" in request) == ("127.0.0.1:9/x", False)


def test_after_a_lost_reply_no_other_cloud_is_asked(user, clouds, runpod, vast):
    vast.offers = [offer | {"dph_base": 0.5} for offer in vast.offers]
    runpod.faults.add("POST /v2/pods by", 502, times=1)
    runpod.sell_out(A40)
    runpod.stock[A40, "EU-RO-1"] = "LOW"
    runpod.faults.add("POST /v2/pods by", 400)
    assert "may exist" in user.spawn("true", "--gpu", "A40", code=1)["detail"]
    assert vast.creates() == []


def test_the_clouds_description_takes_none_of_runpods_50_variables_from_secrets(user, clouds):
    def variables(secrets):
        names = [f"TOKEN_{number}" for number in range(secrets)]
        user.env |= dict.fromkeys(names, "long enough")
        user.write("launcher.toml", f"secrets = {json.dumps(names)}")
        return user.spawn("true", "--provider", "runpod", "--dry-run")["request"]["env"]

    usual = variables(0)
    assert "MAYFLY_POD_CLOUD_0" in usual
    assert len(variables(51 - len(usual))) == 50
