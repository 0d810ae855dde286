import pytest

from agent.core.store.base import put_bytes
from launcher.base.errors import ConfigError, ProviderError


@pytest.fixture
def writer(world, monkeypatch):
    monkeypatch.setattr("launcher.providers.pod_finder.PodFinder", lambda _: world.fleet.pods)
    run = world.spawn()
    put_bytes(world.store, f"models/A/{run.run_id}/rows", b"half")
    return run


def take_as_input(world, prefix):
    world.configure(f'inputs.data = [{{ from = "store:{prefix}", to = "data" }}]')
    return world.plan("B")


@pytest.mark.parametrize("prefix", ["models", "models/A", "models/A/{}", "models/A/{}/rows"])
def test_a_runs_output_is_no_input_until_the_run_has_ended(world, writer, prefix):
    with pytest.raises(ConfigError, match=f"{writer.run_id}, which has not ended"):
        take_as_input(world, prefix.format(writer.run_id))
    world.agent(writer).finish()
    take_as_input(world, prefix.format(writer.run_id))
    assert "did not save all" not in world.reporter.text


def test_a_lost_runs_output_is_taken_with_a_warning_once_its_pod_is_known_to_be_gone(world, writer):
    world.pod(writer).delete()
    world.cloud.fail("get", ProviderError("No answer."), times=1)
    with pytest.raises(ConfigError, match="cannot be looked up"):
        take_as_input(world, "models")
    take_as_input(world, "models")
    assert "did not save all" in world.reporter.text
