"""One seeded case of the fault campaign: a real run, faults at random points, then an audit."""

import contextlib
import json
import random
import shutil
import signal
import threading
import time
from dataclasses import dataclass, field

import psutil

from agent.errors import MayflyError
from agent.records import RunRecords
from agent.store.hash_cache import HashCache
from agent.store.hashing import hash_bytes
from agent.store.progress import Progress
from agent.sync.generations import read_checkpoints, restore
from agent.sync.outputs import pull_outputs, read_outputs
from launcher.fleet import Fleet
from launcher.payload import Payload
from launcher.planning import plan_runs
from launcher.project import Project
from launcher.spawning import Spawn
from tests.support import s3_proxy
from tests.support.processes import REPOSITORY
from tests.support.runpod_stand_in import ACCOUNT_KEY, RunPodStandIn
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY
from tests.support.user import files_of

ENDS_WITHIN_S = 300
FINAL = "".join(f"{n}\n" for n in range(1, 50001)).encode()
# A phase is entered with a request; its fault comes with that request or up to so many seconds on.
PHASES = {
    "boot": ("POST /v2/pods", 0.8),
    "starting": ("GET .*/result.json", 0.1),
    "pulling": ("GET .*/manifests/.*gz$", 0.05),
    "setup": ("GET .*/runs/.*/outputs.json", 0.3),
    "training": ("GET .*/runs/.*/outputs.json", 5),
    "syncing": ("PUT .*/checkpoints", 0.05),
    "saving": ("PUT .*/final$", 0.1),
    "result": ("PUT .*/result.json", 0.02),
    "terminating": ("DELETE /v2/pods", 0),
}
FAULTS = {
    "kill agent": 3,
    "kill entrypoint": 1,
    "kill job": 2,
    "sigterm": 1,
    "restart": 3,
    "restart, disk wiped": 3,
    "store errors": 2,
    "store loses replies": 2,
    "store drops writes": 1,
    "store outage": 2,
    "store down for good": 0.3,
    "api errors": 2,
    "api loses replies": 1,
}


@dataclass
class Report:
    seed: int
    faults: list = field(default_factory=list)  # (phase, fault), as they really struck
    ending: str = ""
    left_billing: int = 0
    lost: list = field(default_factory=list)  # committed results that are not there
    broken: list = field(default_factory=list)  # other promises
    finished_but_unsaved: bool = False


class Case:
    def __init__(self, seed, s3, directory):
        self.random, self.report = random.Random(seed), Report(seed)
        self.s3, self.directory, self.bucket = s3, directory, s3.new_bucket()
        self.proxy, self.runpod = s3_proxy.S3Proxy(s3.port), RunPodStandIn(directory / "pods")
        self.runpod.volumes[self.bucket] = "EU-RO-1"
        self.runpod.pod_env["SCRATCH"] = str(directory)
        self.journal = directory / "journal"
        self.journal.touch()

    def run(self):
        try:
            plan = [
                (
                    self.random.choice(list(PHASES)),
                    *self.random.choices(*zip(*FAULTS.items(), strict=True)),
                )
                for _ in range(self.random.randint(1, 3))
            ]
            run_id = self._spawn(plan)
            deadline = time.monotonic() + ENDS_WITHIN_S
            while self.runpod.billing() and time.monotonic() < deadline:
                time.sleep(0.1)
            self.report.left_billing = len(self.runpod.billing())
            self._audit(RunRecords(self.s3.address(self.bucket).open(), run_id))
        finally:
            self.runpod.close()
            self.proxy.close()
        return self.report

    def _spawn(self, plan):
        root = self.directory / "project"
        root.mkdir()
        shutil.copy(REPOSITORY / "tests/jobs/steps.sh", root)
        patience = 10 if any(fault == "store down for good" for _, fault in plan) else 120
        (root / "launcher.toml").write_text(
            f'command = "bash steps.sh {self.random.choice(["trainer", "in-place"])}"\n'
            f'setup = "sleep 0.3"\npod.gpu = "A40"\nlimits.upload_timeout = {patience}\n'
            'image.reference = "127.0.0.1:9/job"'
        )
        project = Project(root / "launcher.toml")
        project.variables = {
            "MAYFLY_RUNPOD_API": self.runpod.url,
            "RUNPOD_API_KEY": ACCOUNT_KEY,
            "RUNPOD_VOLUME_ID": self.bucket,
            "RUNPOD_S3_ENDPOINT": self.proxy.url,
            "RUNPOD_S3_ACCESS_KEY": ACCESS_KEY,
            "RUNPOD_S3_SECRET": SECRET_KEY,
        }
        (run,) = plan_runs(project, ["A"], [], {})
        launch = Spawn(Fleet(project), [run], Payload(project, [run]), None)
        self.runpod.vet = lambda request: [self._arm(*planned) for planned in plan]
        if self.random.random() < 0.1:
            self.runpod.faults.add("POST /v2/pods by", "lose reply", times=1)
            self.report.faults.append(("creating", "api loses replies"))
        launch.go(await_start=False)
        return run.run_id

    def _arm(self, phase, fault):
        """Called as the pod is created, so that only the pod's own requests set faults off."""
        pattern, spread_s = PHASES[phase]
        at_once = phase != "training" and self.random.random() < 0.4
        delay_s = 0 if at_once else self.random.uniform(0, spread_s)
        dice = random.Random(self.random.random())
        skip = dice.randrange(4) if phase == "syncing" else 0

        def strike():
            if pods := self.runpod.billing():
                with contextlib.suppress(psutil.Error):
                    if self._commit_fault(fault, pods[0], dice) is not False:
                        self.report.faults.append((phase, fault))

        def trigger():
            if delay_s or phase == "boot":
                threading.Timer(delay_s + 0.02 * (phase == "boot"), strike).start()
            else:
                strike()

        if phase == "boot":
            trigger()
        else:
            server = self.runpod if phase == "terminating" else self.proxy
            server.faults.watch(pattern, trigger, skip)

    def _commit_fault(self, fault, pod, dice):
        """False when there was nothing to strike."""
        store, api, times = self.proxy.faults, self.runpod.faults, dice.randint(1, 5)
        failure = dice.choice([*map(s3_proxy.error, (403, 502, 520, 524)), s3_proxy.hang_up])
        match fault:
            case "kill agent":
                return bool(agent := pod.agent()) and agent.kill()
            case "kill job":
                return bool((agent := pod.agent()) and (job := agent.children())) and job[0].kill()
            case "kill entrypoint" | "sigterm":
                pod.process.send_signal(signal.SIGTERM if fault == "sigterm" else signal.SIGKILL)
            case "restart" | "restart, disk wiped":
                pod.restart(wipe_disk="wiped" in fault)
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

    def _written(self, name):
        """When each version of a record really reached the store, and what it said."""
        writes = self.proxy.stored
        return [
            (at, json.loads(body)) for at, path, body in writes if path.endswith(f"/{name}.json")
        ]

    def _audit(self, records):
        report, result = self.report, records.result()
        journal = [line.split() for line in self.journal.read_text().splitlines()]
        report.ending = (result.reason or result.status) if result else "lost"
        outputs = self._audit_outputs(records)
        self._audit_checkpoints(records)

        for at, written in self._written("result"):
            if written["outputs_complete"]:
                if (result.status, result.outputs_complete) != (written["status"], True):
                    report.lost.append("a complete result was replaced")
                if any(line[0] == "start" and float(line[1]) > at for line in journal):
                    report.broken.append("trained after its result")
        if report.ending == "succeeded" and outputs.get("final") != FINAL:
            report.lost.append("succeeded without its final output")
        report.finished_but_unsaved = ["finished"] in journal and outputs.get("final") != FINAL
        report.broken += ["resumed from a torn checkpoint"] * (["torn"] in journal)
        report.broken += ["two pods"] * (len(self.runpod.pods) > 1) + self.runpod.violations

    def _audit_outputs(self, records):
        target, progress = self.directory / "outputs", Progress()
        if outputs := read_outputs(records):
            pull_outputs(records.store, outputs, target, progress, HashCache())
        fetched = files_of(target)
        promised = {
            e["path"] for _, manifest in self._written("outputs") for e in manifest["entries"]
        }
        for path in promised - {"final"}:
            if fetched.get(path) != f"step {path[-1]}\n".encode():
                self.report.lost.append(f"output {path}")
        self.report.lost += [f"output {path}" for path in promised - fetched.keys()]
        return fetched

    def _audit_checkpoints(self, records):
        commits = [record for _, record in self._written("checkpoints") if record["generations"]]
        if not commits:
            return
        target, generations = self.directory / "checkpoints", read_checkpoints(records).usable()
        try:
            restore(records.store, generations[:1], target, Progress())
        except MayflyError as error:
            self.report.lost.append(f"checkpoint: {error}")
            return
        files = files_of(target)
        steps = [(files[p], files.get(p.replace("first", "second"))) for p in files if "first" in p]
        if any(first != second for first, second in steps):
            self.report.broken.append("a torn checkpoint was committed")
        step_of = {hash_bytes(b"%d\n" % step): step for step in (1, 2, 3)}
        committed = max(
            step_of.get(entry.get("hash"), 0)
            for record in commits
            for entries in record["generations"][0]["units"].values()
            for entry in entries
        )
        if max((int(first or 0) for first, _ in steps), default=0) < committed:
            self.report.lost.append(f"checkpoint of step {committed}")
