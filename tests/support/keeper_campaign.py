"""One seeded launch with retries and stages, kept in simulated time under faults.

The launcher and the keepers are real. The cloud, the store and the agents are models, and the case
is judged by what happens in those, not by any record.
"""

import contextlib
import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import pytest

from agent.core.errors import StoreError
from agent.core.records import pod_env
from agent.core.records.model import PodState, Reason
from agent.core.records.run import Outcome
from launcher.base.errors import NoCapacityError
from launcher.keeper.loop import Keeper
from launcher.launch import costs
from launcher.providers.http_api import ApiError
from launcher.runs.fleet import Fleet
from tests.support.interleaving import PROVIDER_CALLS, STORE_CALLS, Died, Interleaving
from tests.support.kept_pods import Job, ModelAgent
from tests.support.simulated_agent import FAILED, SUCCEEDED
from tests.support.world import World

LOSSES = ("outbid", "outbid and back", "host lost", "interrupted", "job fails")
AT_CREATION = ("never starts", "bad host")
OUTAGES = ("store down", "API down", "provider wrong", "pod cut off", "no capacity")
OF_KEEPERS = ("keeper dies", "two keepers")
FAULTS = (*LOSSES, *LOSSES[:3], *AT_CREATION, *OUTAGES, *OF_KEEPERS)
START_TIMEOUT_S = 30
LONGEST_S = 5000


@dataclass
class Report:
    seed: int
    flags: dict = field(default_factory=dict)
    faults: list = field(default_factory=list)  # those that struck
    endings: list = field(default_factory=list)
    recovery_s: list = field(default_factory=list)  # from a loss to the next create
    stated: float = 0
    billed: float = 0
    excused: float = 0  # of that: what `spawn` or the manual says that no limit can hold
    disks_kept: int = 0
    replaced_healthy: list = field(default_factory=list)
    trained_twice: list = field(default_factory=list)
    left_billing: list = field(default_factory=list)
    broken: list = field(default_factory=list)

    @property
    def overspent(self):
        most = min(self.stated, self.flags.get("budget", math.inf))
        return self.billed - self.excused > most + 1e-9


class Case:
    def __init__(self, seed, directory):
        self.dice, self.report, self.directory = random.Random(seed), Report(seed), directory
        directory.mkdir(exist_ok=True)
        self.planned = self.dice.choices(FAULTS, k=self.dice.randint(1, 5))
        self.jobs, self._ended_on = {}, defaultdict(set)
        self._until = Counter()  # by outage: when it ends
        self._agents, self._up_since, self._lost_at = {}, {}, {}
        self._was_stopped, self._duds, self._keepers = set(), set(), []

    def run(self):
        with pytest.MonkeyPatch.context() as patch:
            ids = random.Random(self.report.seed)
            patch.setattr("secrets.token_hex", lambda size: ids.randbytes(size).hex())
            patch.setattr("launcher.launch.keeper_pod.packed_variables", lambda *_: "keys")
            patch.setattr("launcher.launch.spawn.upload_keeper_code", lambda project: "code")
            self.world = world = World(self.directory, patch)
            self.clock, self.cloud = world.clock, self.dice.choice([world.cloud, world.vast])
            self._rig(patch)
            launch = self._plan()
            self._together(lambda: launch.go(await_start=True))
            self._plan_faults()
            self.clock.after(LONGEST_S, self._give_up)
            doubled = self.planned.count("two keepers") > 0
            self.report.faults += ["two keepers"] * doubled
            first = lambda: self._keep(on_pod=True)  # noqa: E731
            self._together(first, *[self._keep] * doubled, may_die="keeper dies" in self.planned)
            if "keeper dies" in self.report.faults:
                self.clock.sleep(self.dice.uniform(0, 120))
                self._together(self._keep)
            self.clock.sleep(max(0, *self._until.values(), 0) - self.clock.monotonic() + 10)
            self._judge()
        return self.report

    # What the agents call.

    def job_of(self, spec):
        is_endless = spec.is_keeper or self.dice.random() < 0.2  # so that it runs into a limit
        work_s = math.inf if is_endless else self.dice.uniform(15, 60)
        return self.jobs.setdefault(spec.model, Job(work_s))

    def ended_on(self, pod):
        return self._ended_on[pod.id]

    def note_training(self, agent):
        if agent.job.trainers:
            self.report.trained_twice.append(agent.records.run_id)
        for name in self._after.get(agent.spec.model, ()):
            if self.jobs.get(name, Job(1)).saved_s < self.jobs.get(name, Job(1)).work_s:
                self.report.broken.append(f"{agent.spec.model} began before {name} had finished")
        agent.job.trainers.add(agent)

    def excuse(self, pod, seconds):
        self.report.excused += pod.price_per_hour * seconds / 3600

    # The launch.

    def _plan(self):
        dice, world = self.dice, self.world
        self._after = dice.choice(
            [
                {"A": []},
                {"A": [], "B": []},
                {"A": [], "B": ["A"]},
                {"A": [], "B": [], "C": ["A", "B"]},
            ]
        )
        tables = (f"[models.{name}]\nafter = {after!r}" for name, after in self._after.items())
        world.configure(
            f'image.reference = "job:1"\nlimits.start_timeout = {START_TIMEOUT_S}\n'
            "limits.stop_grace = 5\nlimits.max_replacements = 1\n" + "\n".join(tables)
        )
        flags = self.report.flags = {"provider": self.cloud.name, "retries": dice.randint(1, 3)}
        flags["keeper"] = dice.random() < 0.3
        flags |= dice.choice([{}, {}, {}, {"pods": 1}])
        runs, money = len(self._after), dice.choice([0.012, 0.016, 0.024])  # two to four minutes
        flags |= dice.choice(
            [{"max_runtime": dice.choice([90, 200])}, {"max_cost": money}, {"budget": money * runs}]
        )
        launch = world.plan(*self._after, command="train {model}", group="g", **flags)
        rented = ((pod, launch.requests[pod.name]) for pod in launch.rented)
        self.report.stated = sum(costs.worst_case(*each, is_detached=False) for each in rented)
        return launch

    def _keep(self, on_pod=False):
        world = self.world
        fleet = Fleet(world.fleet.project, self.clock, world.store, world.providers)
        try:
            with Keeper(fleet, "g") as keeper:
                self._keepers.append(keeper)
                keeper.run()
        finally:
            for agent in self._agents.values() if on_pod else ():
                if agent.spec and agent.spec.is_keeper:
                    agent.end(SUCCEEDED)

    def _together(self, *commands, may_die=False):
        mix = Interleaving(self.dice.random(), self.clock)
        if len(commands) > 1 or may_die:
            mix.switch_at(self.world.store, STORE_CALLS).switch_at(self.cloud, PROVIDER_CALLS)
            mix.death_chance = 0.003 * may_die
        for outcome in mix.run(*commands):
            if isinstance(outcome, Died):
                self.report.faults.append("keeper dies")
            elif outcome:
                raise outcome

    def _give_up(self):
        self.report.broken.append("the keeper never ended")
        for keeper in self._keepers:
            keeper.stop.set()

    # The cloud and the store.

    def _rig(self, patch):
        store, cloud = self.world.store, self.cloud
        is_vast = cloud is self.world.vast
        cloud.on_offer = [
            cloud.offer(
                "A40", price, **{"machine": f"m{n}", "bid_per_hour": price} if is_vast else {}
            )
            for n, price in enumerate([0.2 + 0.02 * n for n in range(12)] if is_vast else [0.4])
        ]
        for provider in {cloud, self.world.cloud}:
            provider.on_create = self._on_create
        for method in ("get", "stat", "put", "delete", "walk"):
            patch.setattr(store, method, self._unless_down(getattr(store, method)))
        for method in ("plan", "create", "pods", "get", "terminate", "stop"):
            cloud.fail(method, ApiError("No reply.", 503), when=lambda _: self._is("API down"))
        cloud.fail("create", NoCapacityError("None."), when=lambda _: self._is("no capacity"))
        store.after = self._on_write

    def _unless_down(self, call):
        def guarded(*arguments):
            if self._until["store down"] > self.clock.elapsed_s:
                raise StoreError("The store is down.")
            return call(*arguments)

        return guarded

    def _is(self, outage):
        return self._until[outage] > self.clock.monotonic()

    def _on_create(self, pod):
        run_id, now_s = pod.request.body["env"][pod_env.RUN_ID], self.clock.monotonic()
        self._up_since[pod] = now_s
        stop, delete, as_listed = pod.stop, pod.delete, pod.as_listed
        pod.stop = lambda by="the host": (self._on_down(pod, by), stop(by))
        pod.delete = lambda by="the host": (self._on_down(pod, by), delete(by))
        pod.as_listed = lambda: replace(as_listed(), state=getattr(pod, "shown", pod.state))
        for earlier in self.world.fleet.records(run_id).launch().follows[-1:]:
            if earlier in self._lost_at and not {*self.planned} & {*OUTAGES, "keeper dies"}:
                self.report.recovery_s.append(now_s - self._lost_at.pop(earlier))
        fault = next((f for f in self.planned if f in AT_CREATION), None)
        if fault and "keeper" not in run_id and self.dice.random() < 0.5:
            self.planned.remove(fault)
            self.report.faults.append(fault)
        else:
            fault = None
        if fault == "never starts":
            self._duds.add(pod)
        else:
            self.clock.after(self.dice.uniform(1, 12), lambda: self._boot(pod, fault))

    def _boot(self, pod, fault=None):
        if pod.state == PodState.STARTING:
            pod.state, run_id = PodState.RUNNING, pod.request.body["env"][pod_env.RUN_ID]
            agent = self._agents[pod] = ModelAgent(self, pod, run_id)
            if fault:
                agent.end(Outcome.failed(Reason.BAD_HOST))
            agent.tick()

    def _on_down(self, pod, by):
        if (since_s := self._up_since.pop(pod, None)) is None:
            return
        seconds, agent = self.clock.monotonic() - since_s, self._agents.get(pod)
        self.report.billed += pod.price_per_hour * seconds / 3600
        is_unwatched = {"keeper dies", "API down", "store down"} & {*self.planned}
        if pod in self._duds and is_unwatched:  # as when `spawn` is killed while it waits
            self.excuse(pod, max(0, seconds - START_TIMEOUT_S))
        elif pod in self._was_stopped and not (agent.job or agent.member):
            self.excuse(pod, seconds)  # it came back only to save, as after `launcher start`
        if by == "the launcher" and agent and agent.is_alive and agent.phases and not agent.outcome:
            self.report.replaced_healthy.append(f"removed {pod.name}")
        if agent:
            agent.die()

    def _on_write(self, verb, key):
        """A claim to a run's successor comes before anything else that replaces the run."""
        if verb == "put" and "/claims/successor/" in key:
            for pod, agent in self._agents.items():
                for each in filter(None, (agent, agent.member)):
                    is_healthy = each.is_alive and not each.outcome and pod not in self._was_stopped
                    if is_healthy and key.startswith(f"runs/{each.records.run_id}/"):
                        self.report.replaced_healthy.append(each.records.run_id)

    def _plan_faults(self):
        for fault in (fault for fault in self.planned if fault in (*LOSSES, *OUTAGES)):
            self.clock.after(self.dice.uniform(0, 90), lambda fault=fault: self._strike(fault))

    def _strike(self, fault):
        dice, now_s = self.dice, self.clock.monotonic()
        live = [
            a for a in self._agents.values() if a.is_alive and a.phases and not a.spec.is_keeper
        ]
        # No keeper could tell these two together from a lost pod.
        clash = {"provider wrong": "pod cut off", "pod cut off": "provider wrong"}.get(fault)
        if not live or (clash and self._until[clash] + 30 > now_s > 0 < self._until[clash]):
            return
        agent, seconds = dice.choice(live), dice.uniform(5, 150 if fault == "pod cut off" else 70)
        pod = agent.pod
        self.report.faults.append(fault)
        if fault in OUTAGES:
            self._until[fault] = max(self._until[fault], now_s + seconds)
        elif fault in LOSSES[:3]:
            self._lost_at[(agent.member or agent).records.run_id] = now_s
        match fault:
            case "outbid" | "outbid and back" if self.cloud is self.world.vast:
                pod.stop()
                self._was_stopped.add(pod)
                if fault == "outbid and back":
                    self.clock.after(seconds, lambda: self._come_back(pod))
            case "outbid" | "outbid and back" | "host lost":
                pod.delete()
            case "interrupted":
                agent.end(Outcome.failed(Reason.INTERRUPTED))
            case "job fails":
                (agent.member or agent).end(FAILED)
            case "provider wrong":
                pod.shown = PodState.STOPPED
                self.clock.after(seconds, lambda: vars(pod).pop("shown", None))
            case "pod cut off":
                agent.is_cut_off = True
                self.clock.after(seconds, lambda: setattr(agent, "is_cut_off", False))

    def _come_back(self, pod):
        if pod.state == PodState.STOPPED:
            pod.state, self._up_since[pod] = PodState.STARTING, self.clock.monotonic()
            self._lost_at.clear()
            self._boot(pod)

    # The verdict.

    def _judge(self):
        report, world = self.report, self.world
        for _ in range(40):  # a pod that came back after the keeper had left ends by itself
            if any(pod.state.is_live for pod in self._up_since):
                self.clock.sleep(10)
        for pod in {*self.cloud.billing(), *world.cloud.billing()}:
            runs = world.fleet.records(pod.name.removeprefix("mayfly-")).spec()
            models = [m.run_id.split("-")[2].upper() for m in runs.members] or [runs.model]
            jobs = (self.jobs.get(model, Job(1)) for model in models)
            if pod.state == PodState.STOPPED and any(job.saved_s < job.work_s for job in jobs):
                report.disks_kept += 1  # of a run that never finished
            else:
                report.left_billing.append(pod.name)
        with contextlib.suppress(StoreError):
            for run in world.fleet.select(["g"]):
                report.endings.append(run.reason or run.status)
                if run.retry_is_due or not run.is_over:
                    report.broken.append(f"{run.run_id} was left unfinished")
        most = len(self._after) * (2 + report.flags["retries"]) + report.flags["keeper"]
        if len({*self.cloud.made, *world.cloud.made}) > most:
            report.broken.append("too many pods")
