"""One seeded launch in simulated time, whose bill is held against the worst case that it stated.

The launcher and the agent's lifecycle are real. The job and its uploads are a model: files appear
at one rate and reach the store at another.
"""

import math
import random
from dataclasses import dataclass, field, replace

import pytest
from structlog.testing import capture_logs

from agent.core.records import pod_env
from agent.runtime.backlog import Backlog
from agent.runtime.stop import RunStoppedError
from agent.sync.syncer import Syncer
from launcher.base.errors import ConfigError
from launcher.launch import costs
from tests.support import in_process_agent
from tests.support.world import World

FAULTS = ("start never comes", "many tiny outputs", "slow uplink", "ignores SIGTERM", "job fails")
DISK_TRAFFIC_GB = 80


@dataclass
class Report:
    seed: int
    flags: dict = field(default_factory=dict)
    faults: list = field(default_factory=list)
    stated: float = 0
    billed: float = 0
    is_refused: bool = False
    broken: list = field(default_factory=list)

    @property
    def overspent(self):
        return self.billed > min(self.stated, self.flags.get("budget", math.inf)) + 1e-9


class Uploads:
    """A job's files on their way to the store."""

    def __init__(self, agent, file_bytes=0, stored_per_s=1, written_per_s=0):
        self._agent, self._file_bytes = agent, file_bytes
        self._stored_per_s, self._written_per_s = stored_per_s, written_per_s
        self.stopped_at = math.inf

    def backlog(self):
        moment = self._agent.clock.monotonic()
        began = self._agent.job_starts[0] if self._agent.job_starts else moment
        written = self._written_per_s * (min(moment, self.stopped_at) - began)
        stored = min(written, self._stored_per_s * (moment - began))
        left, size = written - stored, self._file_bytes
        return Backlog(int(left), int(left * size), int(stored), int(stored * size))

    def drain(self, progress):
        while (left := self.backlog()).files or left.size_bytes:
            self._agent.clock.sleep(1)
            progress.advance()


class Case:
    def __init__(self, seed, directory):
        self.dice, self.report, self.directory = random.Random(seed), Report(seed), directory
        directory.mkdir(exist_ok=True)

    def run(self):
        dice, report = self.dice, self.report
        report.faults = dice.sample(FAULTS, dice.randint(1, 3))
        price, seconds = dice.choice([0.2, 0.4, 2.5]), dice.choice([30, 90, 300, 900])
        limit = dice.choice(["max_runtime", "max_cost", "budget"])
        report.flags = {
            limit: seconds if limit == "max_runtime" else price * seconds / 3600,
            "start_timeout": dice.choice([20, 120]),
            "keep_on_failure": dice.choice([0, 0, 200]),
        }
        with pytest.MonkeyPatch.context() as patch, capture_logs():
            world = World(self.directory, patch)
            world.configure(f"limits.max_replacements = {dice.choice([0, 2])}")
            # Without a limit of money, endless traffic is among what the worst case leaves out.
            per_gb = 0 if limit == "max_runtime" else dice.choice([0, 0.01])
            world.cloud.on_offer = [world.cloud.offer("A40", price, traffic_per_gb=per_gb)]
            try:
                launch = world.plan(**report.flags)
            except ConfigError:
                report.is_refused = True
                report.broken += ["refused"] * (limit != "budget" or seconds > 90)
                return report
            requests = [
                replace(request, body={"env": {pod_env.TRAFFIC_GB: DISK_TRAFFIC_GB}})
                for request in launch.requests["A"]
            ]
            report.stated = costs.worst_case(launch.pods[0], requests, is_detached=False)
            self._launch(world, launch, price, per_gb, patch)
        return report

    def _launch(self, world, launch, price, per_gb, patch):
        dice, report = self.dice, self.report
        duds = dice.randint(1, 3) * ("start never comes" in report.faults)

        def on_create(pod):
            if len(world.cloud.made) > duds:
                world.clock.after(dice.uniform(0, 15), lambda: pod.ended_by or pod.start())

        world.cloud.on_create, began = on_create, world.clock.monotonic()
        launch.go(await_start=True)
        # The pods came one after another, so their time so far is the launch's.
        report.billed = price * (world.clock.monotonic() - began) / 3600
        if launch.started:
            spec = world.fleet.records(launch.creations[0].run.run_id).spec()
            self._train(spec.limits, world.clock.now() - spec.created_at, price, per_gb, patch)
        elif world.cloud.billing():
            report.broken.append("a pod that never started was left")

    def _train(self, limits, age, price, per_gb, patch):
        dice, faults = self.dice, self.report.faults
        agent = in_process_agent.InProcessAgent(self.directory, patch)
        agent.spawn({"limits": limits, "created_at": agent.clock.now() - age})
        agent.env |= {pod_env.PRICE: str(price), pod_env.TRAFFIC_PRICE: str(per_gb)}
        if "job fails" in faults:
            agent.job_s, agent.exit_code = dice.uniform(5, 600), 1
        uploads = Uploads(agent)
        if "many tiny outputs" in faults:
            uploads = Uploads(agent, 100, pace := dice.uniform(15, 80), pace * dice.uniform(1, 3))
        elif "slow uplink" in faults:
            uploads = Uploads(
                agent, 1e8, pace := dice.uniform(0.03, 0.5), pace * dice.uniform(1, 3)
            )
        model_job(agent, uploads, limits.stop_grace_s * ("ignores SIGTERM" in faults), patch)
        result = agent.run()
        if not result.outputs_complete or uploads.backlog().size_bytes:
            self.report.broken.append("a save was cut")
        traffic = per_gb * 2 * uploads.backlog().sent_bytes / 1e9
        self.report.billed += price * agent.ended_at / 3600 + traffic


def model_job(agent, uploads, grace_s, patch):
    """Give an InProcessAgent's job these uploads, and let it take `grace_s` to stop."""
    train, finish = in_process_agent._Job.train, Syncer.finish

    def train_and_linger(job, **hooks):
        try:
            return train(job, **hooks)
        except RunStoppedError:
            uploads.stopped_at = agent.clock.monotonic()
            agent.clock.sleep(grace_s)
            raise
        finally:
            uploads.stopped_at = min(uploads.stopped_at, agent.clock.monotonic())

    def drain_and_finish(syncer, outcome, progress):
        uploads.drain(progress)
        return finish(syncer, outcome, progress)

    patch.setattr(in_process_agent._Job, "train", train_and_linger)
    patch.setattr(Syncer, "finish", drain_and_finish)
    patch.setattr(Syncer, "start", lambda *_: None)
    backlog = property(lambda _: uploads.backlog(), lambda *_: None)
    patch.setattr(Syncer, "backlog", backlog, raising=False)
    patch.setattr("agent.pod.traffic.interface_bytes", lambda: 0)
