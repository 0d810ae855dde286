"""Which provider a run goes to, and what its pod is given."""

import pytest

from launcher.base.errors import ConfigError
from launcher.launch.placement import Placement
from launcher.launch.planning import plan_runs
from launcher.providers.registry import CLOUDS
from tests.support import toy_cloud
from tests.support.memory_provider import MemoryProvider

REFERENCE = "{{ RUNPOD_SECRET_hf }}"


def plan(world, config="", **variables):
    world.configure(config)
    world.fleet.project.variables |= variables
    (run,) = plan_runs(world.fleet.project, ["A"], ["train"], {}, clock=world.clock)
    return run


@pytest.mark.parametrize(
    ("config", "keys", "provider"),
    [
        ("", ["RUNPOD_API_KEY"], "local"),
        ("pod.gpu = 'A40'", [], "runpod"),
        ("pod.gpu = 'A40'", ["VAST_API_KEY"], "vast"),
        ("pod.gpu = 'A40'", ["VAST_API_KEY", "RUNPOD_API_KEY"], "runpod"),
        ("pod.bid = 0.2", ["RUNPOD_API_KEY"], "vast"),
        (f"image.template = '{'a' * 32}'", ["RUNPOD_API_KEY"], "vast"),
        ("pod.nodes = 2", ["VAST_API_KEY"], "runpod"),
        ("pod.provider = 'any'", [], "any"),
        ("pod = {provider = 'any', nodes = 2}", [], "runpod"),
        ("pod = {provider = 'any', volume = 'v'}", [], "runpod"),
        (f"pod.provider = 'any'\nenv.HF_TOKEN = '{REFERENCE}'", [], "runpod"),
    ],
)
def test_the_provider_follows_from_the_settings_and_the_keys(world, config, keys, provider):
    assert plan(world, config, **dict.fromkeys(keys, "key")).provider == provider


def test_a_cluster_is_refused_at_a_cloud_that_has_none(world):
    with pytest.raises(ConfigError, match=r"Only RunPod has clusters\. .* --provider runpod\."):
        plan(world, "pod = {provider = 'vast', nodes = 2}")


@pytest.mark.parametrize(("provider", "sent"), [("runpod", REFERENCE), ("vast", "hf_own")])
def test_a_reference_to_a_secret_goes_only_to_the_cloud_that_has_it(world, provider, sent):
    config = f"pod.provider = '{provider}'\nenv.HF_TOKEN = '{REFERENCE}'"
    run = plan(world, config, HF_TOKEN="hf_own")
    assert (run.env["HF_TOKEN"], run.settings.secrets, run.settings.env) == (sent, ["HF_TOKEN"], {})


def test_a_runs_id_begins_with_the_time_of_the_clock(world):
    world.clock.sleep(86400)
    assert plan(world).run_id.startswith(f"{world.clock.now():%Y%m%d-%H%M%S}-a-")


def test_an_order_at_a_newer_cloud_asks_for_an_agent_that_can_end_its_pod(world, monkeypatch):
    monkeypatch.setitem(CLOUDS, "toy", toy_cloud.CLOUD)
    toy = world.providers["toy"] = MemoryProvider("toy", world.store, world.clock)
    for name in ("toy", "vast"):
        run = plan(world, f"pod.provider = '{name}'")
        Placement(world.fleet, []).candidates(run, world.clock.now())
    assert [order.new_settings for order in toy.asked("plan")] == [["how to end its pod at Toy"]]
    assert [order.new_settings for order in world.vast.asked("plan")] == [[]]
