"""A project whose store, clouds and clock are in memory, for tests with no process and no sleep."""

import os
import textwrap

from launcher.base.reporter import Reporter
from launcher.launch.payload import Payload
from launcher.launch.planning import plan_runs
from launcher.launch.spawn import Spawn
from launcher.providers.registry import open_project, provider_for
from launcher.runs.fleet import Fleet
from tests.support.clock import FakeClock
from tests.support.memory_provider import MemoryProvider
from tests.support.memory_store import MemoryStore


class RecordingReporter(Reporter):
    def __init__(self):
        self.said, self.warned = [], []

    def say(self, message):
        self.said.append(message)

    def warn(self, message):
        self.warned.append(message)

    @property
    def text(self):
        return "\n".join(self.said + self.warned)


class World:
    """`cloud` answers as RunPod and is where runs go, unless a test gives another provider.

    Time passes only in `clock.sleep`. Then the simulated agents beat, and obey the launcher.
    """

    def __init__(self, directory, monkeypatch):
        for name in list(os.environ):
            if name.startswith(("MAYFLY_", "RUNPOD_", "VAST_", "AWS_", "XDG_")):
                monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(directory / "home"))
        self.root = directory / "project"
        self.root.mkdir(exist_ok=True)
        self.clock, self.reporter = FakeClock(), RecordingReporter()
        self.store = MemoryStore(self.clock)
        self.cloud = MemoryProvider("runpod", self.store, self.clock)
        self.vast = MemoryProvider("vast", self.store, self.clock)
        self.clusters = MemoryProvider("runpod", self.store, self.clock)
        self.providers = {
            "runpod": self.cloud,
            "vast": self.vast,
            provider_for("runpod", nodes=2): self.clusters,
        }
        self.configure("")

    def write(self, path, content, mode=0o644):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        file.write_bytes(data)
        file.chmod(mode)
        return file

    def configure(self, toml):
        """Write launcher.toml, and make a new `fleet`, as the next command would."""
        project = open_project(self.write("launcher.toml", toml), reporter=self.reporter)
        self.fleet = Fleet(project, self.clock, self.store, self.providers)

    def plan(self, *models, command="train", grid=None, group=None, again=True, **flags):
        """A `Spawn` that has not gone yet. `flags` are those of `launcher spawn`."""
        project, flags = self.fleet.project, {"provider": "runpod"} | flags
        manifest = flags.pop("manifest", None)
        runs = plan_runs(project, models or ["A"], [command], flags, (), grid, self.clock)
        return Spawn(self.fleet, runs, Payload(project, runs), manifest, group, again)

    def spawn_all(self, *models, detach=False, **flags):
        self.clock.sleep(1)  # so that each launch is later than the one before
        launch = self.plan(*models, **flags)
        launch.go(await_start=not detach)
        return launch.statuses()

    def spawn(self, model="A", **flags):
        (run,) = self.spawn_all(model, **flags)
        return run

    def status(self, run):
        return self.fleet.status(run.run_id)

    def pod(self, run):
        made = (pod for provider in self.providers.values() for pod in provider.made)
        return next(pod for pod in made if pod.id == run.pod_id)

    def agent(self, run):
        """The run's simulated agent; for a cluster, that of node 0."""
        first = self.pod(run).agent
        return first.others[run.run_id] if run.shared_pod else first
