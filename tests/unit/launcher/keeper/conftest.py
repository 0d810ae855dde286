from concurrent.futures import ThreadPoolExecutor

import pytest

from launcher.api import Mayfly
from launcher.runs.fleet import Fleet
from tests.support.interleaving import at_once
from tests.support.world import World


class KeptWorld(World):
    """Its thread pools work in the caller's thread, since only one thread may move the clock."""

    def configure(self, toml):
        super().configure(f'image.reference = "127.0.0.1:9/job:1"\n{toml}')

    def client(self):
        """As on another machine, or in another process."""
        client = Mayfly(self.root / "launcher.toml", reporter=self.reporter)
        client.fleet = Fleet(client.project, self.clock, self.store, self.providers)
        return client

    def keep(self):
        """Returns the runs as they are after `keep --once`, by name."""
        self.client().keep(once=True)
        return {run.name: run for run in self.client().select()}


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setattr(ThreadPoolExecutor, "submit", at_once)
    world = KeptWorld(tmp_path, monkeypatch)
    bid = {"bid_per_hour": 0.2}
    world.vast.on_offer = [world.vast.offer("A40", 0.2, machine=m, **bid) for m in "abc"]
    return world


@pytest.fixture
def heard(world, monkeypatch):
    notices = []
    monkeypatch.setenv("MAYFLY_WEBHOOK", "http://127.0.0.1:9")
    monkeypatch.setattr("launcher.keeper.telling.send", lambda *each: notices.append(each[-1]))
    return notices
