import pytest

from launcher.api import Mayfly
from launcher.runs.fleet import Fleet


@pytest.fixture
def mayfly(world, monkeypatch, capfd):
    """A client in the world's project. Whatever a test does with it, nothing may be printed."""
    monkeypatch.chdir(world.root)
    world.write("launcher.toml", 'pod.provider = "runpod"')
    client = Mayfly(reporter=world.reporter)
    client.fleet = Fleet(client.project, world.clock, world.store, world.providers)
    yield client
    assert capfd.readouterr() == ("", "")
