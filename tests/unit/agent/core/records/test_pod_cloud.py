"""A cloud's description on its way to a pod, and what the pod makes of it."""

import re

import pytest

from agent.core.records.entrypoint_error import Cause, cause_key, read_cause
from agent.core.records.known_clouds import KNOWN_CLOUDS
from agent.core.records.pod_cloud import Effect, Way, from_text, from_variables
from agent.core.records.pod_env import PodEnv
from agent.core.store.base import put_confirmed
from launcher.providers.registry import CLOUDS
from tests.support import toy_cloud
from tests.support.memory_store import MemoryStore
from tests.support.stand_in_pod import ENTRYPOINT

TOY = toy_cloud.CLOUD.pod
IN_A_BOX = TOY.to_variables() | {"MAYFLY_PROVIDER": "toy", "TOY_BOX": "7", "TOY_BOX_TOKEN": "k"}


@pytest.mark.parametrize("cloud", [*CLOUDS.values(), toy_cloud.CLOUD], ids=lambda cloud: cloud.name)
def test_a_description_travels_in_short_values_that_need_no_quotes(cloud):
    variables = cloud.pod.to_variables(256)
    assert all(re.fullmatch(r"[\w%./~-]{1,256}", value) for value in variables.values())
    assert from_variables(variables) == cloud.pod


@pytest.mark.parametrize("name", ["runpod", "vast"])
def test_the_built_in_copies_equal_what_the_launcher_sends(name):
    assert KNOWN_CLOUDS[name] == CLOUDS[name].pod
    assert f"KNOWN_{name.upper()}='{CLOUDS[name].pod.to_text()}'" in ENTRYPOINT.read_text()


def test_what_a_newer_launcher_adds_is_skipped():
    text = TOY.to_text().replace("\nend", "\nhibernate|new|POST|/new\nend")
    assert from_text(text.replace("TOY_TOKEN\n", "TOY_TOKEN|new field\n")) == TOY


def test_a_separator_in_a_field_is_refused():
    with pytest.raises(ValueError, match="cannot hold"):
        TOY._replace(ways=(Way(Effect.STOP, "stop", "POST", "/a|b"),)).to_text()


def test_a_described_clouds_keys_are_masked_and_private():
    pod = PodEnv(IN_A_BOX | {"TOY_TOKEN": "account"})
    assert (pod.is_rented, pod.pod_id, sorted(pod.keys)) == (True, "7", ["account", "k"])
    assert [name for name in pod.variables if not pod.is_private(name)] == [
        "MAYFLY_PROVIDER",
        "TOY_BOX",
    ]


@pytest.mark.parametrize("sent", [{}, {"MAYFLY_POD_CLOUD_0": "%zz damaged"}])
def test_an_unknown_cloud_is_never_local(sent):
    assert PodEnv({"MAYFLY_PROVIDER": "elsewhere"} | sent).is_rented


@pytest.mark.parametrize("provider", ["local", "docker"])
def test_a_local_run_on_a_rented_machine_is_not_rented(provider):
    own = {"MAYFLY_PROVIDER": provider, "MAYFLY_POD_NAME": "mayfly-run", "RUNPOD_POD_ID": "host"}
    pod = PodEnv(IN_A_BOX | own)
    assert (pod.is_rented, pod.pod_id) == (False, "mayfly-run")


def test_a_pod_is_a_stand_ins_when_its_clouds_api_is_replaced():
    assert not PodEnv(IN_A_BOX).is_stand_in
    assert PodEnv(IN_A_BOX | {"MAYFLY_TOY_API": "http://toy.invalid"}).is_stand_in


@pytest.mark.parametrize(
    ("stored", "cause"),
    [(b"network\n", Cause.NETWORK), (b"newer\xff", Cause.UNKNOWN), (None, Cause.UNKNOWN)],
)
def test_the_cause_of_an_entrypoint_error_always_reads(stored, cause):
    store = MemoryStore()
    if stored:
        put_confirmed(store, cause_key("run"), stored)
    assert read_cause(store, "run") is cause
