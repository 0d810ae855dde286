"""One seeded case with real processes: generated jobs, faults at random points, and a resume."""

import contextlib
import json
import random
import shutil
import signal
import threading
import time
from dataclasses import dataclass, field

import psutil

from tests.jobs.generated import SOURCE
from tests.support import runpod_stand_in, s3_proxy, vast_stand_in
from tests.support.campaign_judge import Judge
from tests.support.clock import wrong_laptop_clock, wrong_pod_clock
from tests.support.faults import Faults
from tests.support.processes import REPOSITORY
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY
from tests.support.trees import make_tree
from tests.support.user import User

ENDS_WITHIN_S = 400
# The cloud, and how many runs share the pod. They go side by side, or one after the other.
PODS = {
    "RunPod": ("runpod", 1, 1),
    "Vast": ("vast", 1, 1),
    "RunPod, shared": ("runpod", 2, 2),
    "Vast, shared": ("vast", 2, 1),
}
# A phase begins with a request or a line of the job's journal. Its fault comes then, or up to so
# many seconds later, and up to so many such beginnings are let pass first.
PHASES = {
    "boot": ("created", 0.8, 0),
    "starting": ("GET .*/result.json", 0.1, 0),
    "pulling": ("GET .*/manifests/.*gz$", 0.05, 0),
    "setup": ("setup", 0.3, 0),
    "training": ("start", 12, 0),
    "writing a save": ("saving", 0.7, 2),
    "after a save": ("saved", 2, 2),
    "syncing": ("PUT .*/(models|checkpoints)/", 0.05, 5),
    "final upload": ("finished", 0.3, 0),
    "result": ("PUT .*/result.json", 0.02, 0),
    "terminating": ("DELETE .* by pod", 0, 0),
}
FAULTS = {
    "kill agent": 3,
    "kill entrypoint": 1,
    "kill job": 2,
    "sigterm": 1,
    "restart": 3,
    "restart, disk wiped": 3,
    "host lost": 2,
    "store errors": 2,
    "store loses replies": 2,
    "store drops writes": 1,
    "store outage": 2,
    "store down for good": 0.3,
    "api errors": 2,
    "api loses replies": 1,
}
LOSE_THE_DISK = ("restart, disk wiped", "host lost", "store down for good")


@dataclass
class Report:
    seed: int
    pod: str = ""
    jobs: list = field(default_factory=list)
    faults: list = field(default_factory=list)  # (phase, fault), as they really struck
    endings: list = field(default_factory=list)  # of each run, on the pod that had the faults
    saves_behind: list = field(default_factory=list)  # at each start after the first
    left_billing: int = 0
    lost: list = field(default_factory=list)
    broken: list = field(default_factory=list)  # other promises
    was_half_a_first_save: bool = False
    stated: float = 0  # the worst cases of its launches, in dollars
    billed: float = 0
    overran_as_stated: bool = False  # by a save that nothing could foresee, and with a warning

    @property
    def overspent(self):
        return self.billed > self.stated and not self.overran_as_stated


class Case:
    def __init__(self, seed, s3, directory):
        self.dice, self.report = random.Random(seed), Report(seed, [*PODS][seed % len(PODS)])
        self.user, self.bucket, self.proxy = (
            User(directory),
            s3.new_bucket(),
            s3_proxy.S3Proxy(s3.port),
        )
        self.provider, runs, self._gpus = PODS[self.report.pod]
        self.cloud = self._open_account(directory / "pods")
        self.judges = [
            Judge(model, self.dice, self.user, self.report, is_shared=runs > 1)
            for model in "AB"[:runs]
        ]
        self._clock_dice = random.Random(f"clocks {seed}")
        self._journal_events, self._is_armed = Faults(), True

    def run(self):
        faults = self.dice.choices(*zip(*FAULTS.items(), strict=True), k=self.dice.randint(1, 3))
        plan = [(self.dice.choice(list(PHASES)), fault) for fault in faults]
        with self._closing(), self._clocks(is_skewed=self._clock_dice.random() < 0.25):
            self._write_project(10 if "store down for good" in faults else 120)
            self._spawn(plan)
            self._await_end()
            self._calm_down()
            self.report.endings = [judge.of_first_pod(self.proxy.stored) for judge in self.judges]
            if any(ending != "succeeded" for ending in self.report.endings):
                self._note_worst_case("resume", "case", "--detach")
                self.user.ask("resume", "case", "--detach")
                self._await_end()
            lost_a_disk = any(fault in LOSE_THE_DISK for _, fault in self.report.faults)
            for judge in self.judges:
                judge.of_the_end(self.proxy.stored, lost_a_disk)
            self._note_bill()
        return self.report

    @contextlib.contextmanager
    def _closing(self):
        try:
            yield
            self.report.broken += self.cloud.violations
        finally:
            self.cloud.close()
            self.proxy.close()
            self.user.close()

    def _clocks(self, is_skewed):
        if not is_skewed:
            return contextlib.nullcontext()
        whose, ahead_s = map(self._clock_dice.choice, (["laptop", "pod"], [-600, 720]))
        self.report.faults.append(("whole run", f"wrong {whose} clock"))
        if whose == "pod":
            return wrong_pod_clock(self.user, self.proxy, ahead_s)
        return wrong_laptop_clock(self.user, ahead_s)

    def _note_worst_case(self, *command):
        """The runs of a shared pod each show the pod's figure."""
        first, *_ = json.loads(self.user.ask(*command, "--dry-run", "--json"))
        self.report.stated += first["worst_case_cost"]

    def _note_bill(self):
        pods = self.cloud.pods.values()
        self.report.billed = sum(pod.billed_s * pod.price_per_hour / 3600 for pod in pods)

    def _open_account(self, directory):
        if self.provider == "runpod":
            cloud = runpod_stand_in.RunPodStandIn(directory)
            cloud.volumes[self.bucket] = "EU-RO-1"
            keys = {"MAYFLY_RUNPOD_API": cloud.url, "RUNPOD_API_KEY": runpod_stand_in.ACCOUNT_KEY}
        else:
            cloud = vast_stand_in.VastStandIn(directory)
            cloud.least_gap_s.clear()
            keys = {"MAYFLY_VAST_API": cloud.url, "VAST_API_KEY": vast_stand_in.ACCOUNT_KEY}
        cloud.pod_env["SCRATCH"] = str(self.user.scratch)
        self.user.env |= keys | {
            "MAYFLY_PROVIDER": self.provider,
            "MAYFLY_IMAGE": "127.0.0.1:9/job",
            "RUNPOD_VOLUME_ID": self.bucket,
            "RUNPOD_S3_ENDPOINT": self.proxy.url,
            "RUNPOD_S3_ACCESS_KEY": ACCESS_KEY,
            "RUNPOD_S3_SECRET": SECRET_KEY,
        }
        return cloud

    def _write_project(self, upload_timeout_s):
        make_tree(self.user.project, SOURCE)
        shutil.copy(REPOSITORY / "tests/jobs/generated.py", self.user.project)
        lines = [
            "setup = 'echo 0 setup >> $SCRATCH/A; sleep 0.3'",
            f"pod = {{ gpu = 'A40', gpu_count = {self._gpus} }}",
            f"limits.upload_timeout = {upload_timeout_s}",
            *(f"models.{judge.model}.command = '{judge.command}'" for judge in self.judges),
        ]
        is_shared = len(self.judges) > 1
        own = (
            "group = { pods = 1, isolate = true }"
            if is_shared
            else "outputs.paths = ['../elsewhere']"
        )
        self.user.write("launcher.toml", "\n".join([*lines, own]))

    def _spawn(self, plan):
        models = [judge.model for judge in self.judges]
        spawn = ("spawn", "--models", *models, "--group", "case", "--detach")
        self._note_worst_case(*spawn)
        # Armed as the pod is created, so that the launcher's own requests set no fault off.
        self.cloud.vet = lambda request: [self._arm(*planned) for planned in plan]
        if self.dice.random() < 0.1:
            self.cloud.faults.add("(POST /v2/pods|PUT .*/asks/.*) by", "lose reply", times=1)
            self.report.faults.append(("creating", "api loses replies"))
        self.user.ask(*spawn)
        self.cloud.vet = lambda request: None
        self._journal_events.take("created")
        self.report.broken += ["two pods"] * (len(self.cloud.pods) > 1)

    def _await_end(self, within_s=ENDS_WITHIN_S):
        deadline = time.monotonic() + within_s
        while self.cloud.billing() and time.monotonic() < deadline:
            for judge in self.judges:
                for event in judge.new_events():
                    self._journal_events.take(event)
            time.sleep(0.05)
        self.report.left_billing += len(self.cloud.billing())

    def _calm_down(self):
        """An instance that stopped itself to keep its disk is started again."""
        self._is_armed = False
        self.proxy.faults.clear()
        self.cloud.faults.clear()
        for pod in self.cloud.existing():
            if pod.status == "EXITED":
                pod.start()
        self._await_end()

    def _arm(self, phase, fault):
        pattern, spread_s, most_skipped = PHASES[phase]
        dice = random.Random(self.dice.random())
        at_once = phase != "training" and dice.random() < 0.4
        delay_s = 0 if at_once else dice.uniform(0, spread_s)

        def strike():
            if self._is_armed and (pods := self.cloud.billing()):
                with contextlib.suppress(psutil.Error):
                    if self._commit_fault(fault, pods[0], dice) is not False:
                        self.report.faults.append((phase, fault))

        servers = {"GET": self.proxy.faults, "PUT": self.proxy.faults, "DELETE": self.cloud.faults}
        servers.get(pattern.split()[0], self._journal_events).watch(
            pattern,
            threading.Timer(delay_s, strike).start if delay_s else strike,
            skip=dice.randint(0, most_skipped),
        )

    def _commit_fault(self, fault, pod, dice):
        """False when there was nothing to strike."""
        store, api, times = self.proxy.faults, self.cloud.faults, dice.randint(1, 5)
        failure = dice.choice([*map(s3_proxy.error, (403, 502, 520, 524)), s3_proxy.hang_up])
        match fault:
            case "kill agent":
                return bool(agent := pod.agent()) and agent.kill()
            case "kill job":
                return bool(jobs := _jobs_of(pod)) and dice.choice(jobs).kill()
            case "kill entrypoint" | "sigterm":
                pod.process.send_signal(signal.SIGTERM if fault == "sigterm" else signal.SIGKILL)
            case "restart" | "restart, disk wiped":
                pod.restart(wipe_disk="wiped" in fault)
            case "host lost":
                pod.end("TERMINATED", "the host")
            case "store errors":
                store.add("", failure, times)
            case "store loses replies":
                store.add("PUT", s3_proxy.take_effect_then(failure), times)
            case "store drops writes":
                store.add("PUT", s3_proxy.acknowledge_and_drop, times)
            case "store outage":
                rule = store.add("", failure)
                threading.Timer(dice.uniform(1, 15), setattr, (rule, "times", 0)).start()
            case "store down for good":
                store.add("", failure)
            case "api errors":
                api.add("by pod", dice.choice([429, 500, 503, "hang up"]), times)
            case "api loses replies":
                api.add("by pod", "lose reply", times)
        return None


def _jobs_of(pod):
    processes = psutil.Process(pod.process.pid).children(recursive=True)
    return [process for process in processes if process.cmdline()[1:2] == ["generated.py"]]
