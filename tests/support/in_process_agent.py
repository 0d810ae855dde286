"""The agent's real lifecycle in simulated time. Only the job, the store and the cloud are fakes."""

import contextlib
import math
import shutil

from msgspec.structs import replace

from agent.core import layout
from agent.core.errors import StoreError
from agent.core.records import pod_env
from agent.core.records.pod_env import PodEnv
from agent.core.records.run import Control, Limits, RunRecords, Spec
from agent.guards.diagnosis import Evidence
from agent.lifecycle import run_pod
from agent.pod.services import PodServices
from agent.runtime.stop import Stop
from tests.support.clock import FakeClock
from tests.support.memory_store import MemoryStore
from tests.support.scheduler import SimulatedScheduler

RUN_ID = "run"
LONGEST_TEST_S = 20_000


class Killed(BaseException):
    """The container's death."""


def refuse(*_):
    raise StoreError("The store is down.")


class InProcessAgent:
    """A rented pod. Set its attributes, plan events with `clock.after`, and call `run`."""

    def __init__(self, directory, monkeypatch):
        self.clock, self.store = FakeClock(), MemoryStore()
        self.records = RunRecords(self.store, RUN_ID)
        self.disk = directory / "work"
        self.env = {
            "HOME": str(directory),
            "RUNPOD_POD_ID": "pod",
            pod_env.PROVIDER: "runpod",
            pod_env.RUN_ID: RUN_ID,
            pod_env.WORK_DIR: str(self.disk),
            pod_env.WEBHOOK: "http://127.0.0.1:9",
        }
        # The job writes `model` to its outputs, and exits with `exit_code` after `job_s`.
        self.setup_s, self.job_s, self.exit_code = 0, math.inf, 0
        self.job_starts, self.job_ended_at = [], None
        self.pull = lambda progress: None
        self.cloud_price, self.nodes_down = None, set()
        self.notices = []
        self.ended_at = self.kept_disk = self.stored_at_end = None
        self.clock.after(LONGEST_TEST_S, self._fail)
        for name, fake in {
            "pod.history.store_of": lambda env: self.store,
            "pod.webhook.send": lambda url, kind, notice: self.notices.append(notice),
            "run.role.gather": lambda *args: self.pull(args[-1]),
            "run.run.Job": self._make_job,
            "lifecycle.end_job_processes": lambda *_, **__: None,
            "clouds.own_pod.terminate": self._terminate,
            "clouds.own_pod.own_price": lambda env: self.cloud_price,
            "clouds.own_pod.nodes_that_are_down": lambda env: self.nodes_down,
        }.items():
            monkeypatch.setattr(f"agent.{name}", fake)
        self.spawn()

    def spawn(self, spec=None, **limits):
        """Write the spec. `spec` holds its other fields."""
        usual = Spec(
            run_id=RUN_ID,
            model="A",
            created_at=self.clock.now(),
            command="train",
            manifests=[],
            limits=Limits(stop_grace_s=30, **limits),
        )
        self.records.write(replace(usual, **(spec or {})))

    def control(self, after_s, **fields):
        self.clock.after(after_s, lambda: self.records.write(Control(**fields)))

    def kill(self, after_s, wipe_disk=False):
        def die():
            self.pod.scheduler.is_dead = True
            if wipe_disk:
                shutil.rmtree(self.disk)
            raise Killed

        self.clock.after(after_s, die)

    def start(self):
        """Start an agent, and return once it has ended or died."""
        self.pod = PodServices(PodEnv(dict(self.env)), Stop(SimulatedScheduler(self.clock)))
        try:
            with contextlib.suppress(Killed):
                run_pod(self.pod)
        finally:
            self.pod.scheduler.is_dead = True

    def run(self):
        """Like `start`, and return the result that the store then holds."""
        self.start()
        return RunRecords(self.store, layout.node(RUN_ID, self.pod.env.node)).result()

    def outputs(self):
        return self.store.contents(f"{layout.outputs('A', RUN_ID)}/")

    def _make_job(self, pod, spec, env, ssh_active_at, warn):
        self.warn = warn
        return _Job(self, env)

    def _terminate(self, env, keep_disk, *_):
        self.ended_at, self.kept_disk = self.clock.monotonic(), keep_disk
        self.stored_at_end = self.store.contents()

    def _fail(self):
        raise SystemExit("The pod never ended.")  # no handler of the agent's swallows this


class _Job:
    def __init__(self, agent, env):
        self._agent, self.env = agent, env

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._agent.job_ended_at = self._agent.clock.monotonic()

    def set_up(self, command):
        self._take(self._agent.setup_s)
        return 0

    def train(self, when_frozen, at_exit, survey):
        agent = self._agent
        agent.job_starts.append(agent.clock.monotonic())
        (agent.pod.workspace.output / "model").write_text("weights")
        self._take(agent.job_s)
        at_exit()
        return agent.exit_code

    def warn_of_leftovers(self):
        pass

    def evidence(self):
        return Evidence()

    def _take(self, seconds):
        pod = self._agent.pod
        end = pod.clock.monotonic() + seconds
        while pod.clock.monotonic() < end:
            pod.stop.raise_if_stopped()
            pod.scheduler.pause()
