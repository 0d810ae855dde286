"""One seeded case in this process: a generated job, the real engine, faults, and a bare run."""

import random
import shutil
from dataclasses import dataclass, field

from agent.core.errors import MayflyError, StoreError
from agent.core.records.model import Reason
from agent.core.records.run import Outcome
from tests.jobs.generated import SOURCE, HalfFirstSaveError, Job, TornSaveError
from tests.support.bare_job import differences, results_in, run_bare, tree_of
from tests.support.memory_store import MemoryStore
from tests.support.simulated_pod import KILLED, SUCCEEDED, SimulatedPod

FAULTS = ("host lost", "job killed", "stopped", "restart", "restart, disk wiped")
LOSE_THE_DISK = ("host lost", "restart, disk wiped")
STOPPED = Outcome.failed(Reason.MAX_RUNTIME, exit_code=143)
# A save that has stood this long, with the store well, is one that a job must not fall behind.
STORED_WITHIN_S, DATABASE_STORED_WITHIN_S = 6, 60


@dataclass
class Report:
    seed: int
    job: str = ""
    faults: list = field(default_factory=list)
    saves_behind: list = field(default_factory=list)  # at each start after the first
    lost: list = field(default_factory=list)
    broken: list = field(default_factory=list)
    was_half_a_first_save: bool = False


class Case:
    def __init__(self, seed, directory):
        self.dice, self.report, self.directory = random.Random(seed), Report(seed), directory
        self.store = MemoryStore()
        self.pod = SimulatedPod(directory, self.store)
        self.pod.source, self.clock = SOURCE, self.pod.clock
        self._is_flaky = self.dice.random() < 0.2
        self._saved = self._safe = 0  # the newest whole save, and the newest that must be stored
        self._saved_at = self._restarted_at = None

    def run(self):
        report = self.report
        job, bare = run_bare(report.seed, self.directory / "bare")
        report.job, wipe_disk = repr(job), False
        try:
            for fault in [*self.dice.choices(FAULTS, k=self.dice.choice([0, 1, 1, 2, 3])), None]:
                self._start(wipe_disk)
                if self._train(fault):
                    break
                report.faults.append(fault)
                wipe_disk = fault != "restart"
                if not fault.startswith("restart"):
                    self.pod = self.pod.successor()
            lost_a_disk = any(fault in LOSE_THE_DISK for fault in report.faults)
            fetched = self._fetched()
            report.lost += differences(job, bare, fetched, self._restarted_at, lost_a_disk)
            self._audit_store(fetched[0])
        except TornSaveError as error:
            # With no earlier save to compare it to, half of the first looks like all of it.
            if isinstance(error, HalfFirstSaveError) and self._saved <= 1:
                report.was_half_a_first_save = True
                return report
            report.broken.append(f"resumed from a torn save: {error}")
        except MayflyError as error:
            report.lost.append(str(error))
        return report

    def _start(self, wipe_disk):
        before = self._fetched() if wipe_disk else ({}, {})
        self.pod.start(wipe_disk)
        if any(before):
            for had, has in zip(before, self._fetched(), strict=True):
                gone = had.keys() - has.keys()
                self.report.lost += [f"a restart removed {path}" for path in gone]

    def _train(self, fault):
        """Whether the job finished and all was saved before the fault."""
        pod, dice, clock = self.pod, self.dice, self.clock
        self._job = job = Job(self.report.seed, pod.roots, self._note, clock.touch)
        self._pauses, self._wakes_at = job.run(), clock.monotonic()
        self._fault, self._frozen_store = fault, None
        # By time, or by the job's own pauses, which are densest in the middle of a save.
        self._fault_at = clock.monotonic() + dice.uniform(0, job.steps * (job.step_s + 3))
        self._pauses_left = dice.choice([10**9, dice.randrange(1, 20 * job.steps)])
        self._state = "running"
        pod.open_files = lambda: job.open_files
        slowest_s = dice.choice([0, 0, 0.7, 1.5])
        pod.threads.delay_s = lambda task: dice.uniform(0, slowest_s)
        self.store.before, self.store.after = self._before_write, self._maybe_fail
        while self._advance(0.5) == "running":
            pod.tick()
        if self._state == "finished":
            self._finish(SUCCEEDED)
        elif fault in ("job killed", "stopped"):
            if fault == "stopped":
                pod.engine.note_stop(job.open_files)
            job.die()
            self._finish(KILLED if fault == "job killed" else STOPPED)
            self._audit_disk()
        job.die()
        self.store.before = self.store.after = lambda verb, key: None
        if self._frozen_store is not None:
            self.store.objects = self._frozen_store
            self._fetched()  # whatever the records name must be there
        return self._state == "finished"

    def _advance(self, seconds):
        clock = self.clock
        until = clock.monotonic() + seconds
        while self._state == "running":
            clock.elapsed_s = max(clock.monotonic(), min(self._wakes_at, until))
            within_s = DATABASE_STORED_WITHIN_S if self._job.is_database else STORED_WITHIN_S
            if self._saved_at and clock.monotonic() - self._saved_at >= within_s:
                self._safe = self._saved
            if self._fault and (clock.monotonic() >= self._fault_at or not self._pauses_left):
                self._state = "struck"
                if self._fault not in ("job killed", "stopped"):
                    self._frozen_store = dict(self.store.objects)
            elif self._wakes_at > until:
                break
            elif (pause_s := next(self._pauses, None)) is None:
                self._state = "finished"
            else:
                self._wakes_at, self._pauses_left = (
                    clock.monotonic() + pause_s,
                    self._pauses_left - 1,
                )
        return self._state

    def _before_write(self, verb, key):
        self._advance(self.dice.choice([0, 0.01, 0.1]))  # the job does not wait for an upload
        self._maybe_fail(verb, key)

    def _maybe_fail(self, verb, key):
        if self._is_flaky and self.dice.random() < 0.04:
            raise StoreError("The store did not answer.")

    def _finish(self, outcome):
        for _ in range(20):
            try:
                self.report.lost += self.pod.finish(outcome)
                return
            except StoreError:
                self.clock.elapsed_s += 1
        self.report.lost.append("the store never took the results")

    def _note(self, event, step=0):
        self._saved_at = self.clock.monotonic() if event == "saved" else None
        if event == "start" and self.report.faults:
            self._restarted_at = step
            self.report.saves_behind.append(max(0, self._saved - step))
            if step < self._safe and not self._is_flaky:
                self.report.lost.append(f"went on from save {step}, not {self._safe}")
        if event in ("start", "saved"):
            self._saved = step
        if event == "start":
            self._safe = step

    def _fetched(self):
        folders = self.pod.fetch(), self.pod.fetch(checkpoints=True)
        trees = tuple(map(tree_of, folders))
        for folder in folders:
            shutil.rmtree(folder)
        return trees

    def _audit_disk(self):
        """However the job ends, each file on its disk is stored."""
        for on_disk, fetched in zip(results_in(self.pod.roots), self._fetched(), strict=True):
            for path, content in on_disk.items():
                if content not in (fetched.get(path), fetched.get(f"{path}.torn")):
                    self.report.lost.append(f"{path} was on the disk")

    def _audit_store(self, outputs):
        """Other tools see a finished run as plain files, and nothing else takes room."""
        plain = self.store.contents(f"{self.pod.engine.ledger.outputs_folder}/")
        files = {path for path, content in outputs.items() if not isinstance(content, str)}
        # An upload that a restart kept out of the records stays, and may be in another's way.
        was_restarted = any(fault.startswith("restart") for fault in self.report.faults)
        if plain.keys() != files and not (self._is_flaky or was_restarted):
            self.report.broken.append(f"not plain: {sorted(plain.keys() ^ files)}")
