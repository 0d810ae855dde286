"""The real sync engine on a real disk, with a simulated clock and threads and any store."""

import contextlib
import os
import shutil
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from agent.core.errors import StoreError
from agent.core.records.model import Reason, Status
from agent.core.records.run import Outcome, RunRecords
from agent.core.results import places
from agent.core.results.download import pull_stored
from agent.core.results.manifests import read_inventory
from agent.core.results.places import Place
from agent.core.transfer.journal import Journal
from agent.core.transfer.progress import Progress
from agent.sync.engine import Engine, Options
from agent.sync.finder import Finder
from agent.sync.finishing import Finish
from agent.sync.lanes import Lanes
from agent.sync.ledger import Ledger
from agent.sync.restoring import Restorer
from agent.sync.uploads import Uploader
from agent.sync.walking import Rules
from tests.support.clock import FakeClock

KILLED = Outcome.failed(Reason.SIGNAL, exit_code=137)
SUCCEEDED = Outcome(Status.SUCCEEDED, exit_code=0)
SECRET = b"hunter2-hunter2"
PLACE_NAMES = {
    "project": places.PROJECT,
    "output": places.OUTPUT,
    "checkpoints": places.CHECKPOINTS,
    "elsewhere": f"{places.PATHS}/elsewhere",
}


class PodClock(FakeClock):
    """It runs a day ahead, so that a file's real ctime is older than the mtime given to it."""

    def __init__(self):
        super().__init__(epoch=int(time.time()) + 86400)

    def touch(self, path):
        self.sleep(0.001)
        os.utime(path, (self.time(), self.time()))


class Threads:
    """Every lane's executor. A task runs when its time has come, in the caller's thread."""

    def __init__(self, clock):
        self._clock, self._waiting = clock, []
        self.delay_s = lambda task: 0

    def submit(self, work, task):
        self._waiting.append((self._clock.monotonic() + self.delay_s(task), work, task))
        self.run_due()

    def run_due(self):
        while due := [each for each in self._waiting if each[0] <= self._clock.monotonic()]:
            self._waiting.remove(due[0])
            due[0][1](due[0][2])

    def hurry(self):
        self.delay_s = lambda task: 0
        self._waiting = [(0, work, task) for _, work, task in self._waiting]
        self.run_due()


class SimulatedPod:
    """One run. `start` is an agent's start, and so also a restart."""

    def __init__(self, directory, store, clock=None, run_id="run", resumes=None):
        self.disk, self.clock = Path(directory).resolve() / "disk", clock or PodClock()
        self.store, self.records, self._resumes = store, RunRecords(store, run_id), resumes
        self.roots = {name: self.disk / name for name in PLACE_NAMES}
        self.options, self.max_found_bytes, self.source = Options(), 10**9, {}
        self.rules = Rules()
        self.warnings, self.open = {}, set()  # the paths that are open for writing
        self.open_files = lambda: {str(self.disk / path) for path in self.open}

    def start(self, wipe_disk=False):
        if wipe_disk:
            shutil.rmtree(self.disk, ignore_errors=True)
        disk_survived, progress = self.disk.exists(), Progress()
        for root in self.roots.values():
            root.mkdir(parents=True, exist_ok=True)
        self.threads = Threads(self.clock)
        self.engine = self._new_engine()
        restorer = Restorer(self.engine, int(self.clock.time() * 1e9))
        restorer.prepare(disk_survived, self._read_earlier, progress)
        for path, data in self.source.items():
            (file := self.roots["project"] / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        restorer.restore(places.DECLARED, progress)
        self.restored = restorer.restore(places.FOUND, progress)
        restorer.begin()
        return self

    def write(self, files, append=False):
        """Paths begin with their place, as in project/out/ckpt.pt."""
        for path, data in files.items():
            (file := self.disk / path).parent.mkdir(parents=True, exist_ok=True)
            with file.open("ab" if append else "wb") as opened:
                opened.write(data)
            self.clock.touch(file)

    def tick(self):
        self.threads.run_due()
        with contextlib.suppress(StoreError):  # the agent logs it, and goes on
            self.engine.tick()
            self.engine.record()

    def wait(self, seconds, every_s=1):
        """The real agent scans every 0.5 to 20 s. A test's time goes into its scans."""
        for _ in range(round(seconds / every_s)):
            self.clock.sleep(every_s)
            self.tick()

    def keep_writing(self, seconds, files, append=False):
        """The job writes these files until the next scan, which finds them just changed."""
        self.clock.sleep(seconds)
        self.write(files, append)
        self.tick()

    def save(self, files):
        self.write(files)
        self.wait(5)

    def finish(self, outcome):
        self.threads.hurry()
        return Finish(self.engine, outcome, Progress()).run()

    def successor(self, directory=None):
        """A run that resumes this one, at the same paths unless it is given others."""
        directory = directory or self.disk.parent
        pod = SimulatedPod(directory, self.store, self.clock, f"{self.records.run_id}+", self)
        pod.options, pod.max_found_bytes = self.options, self.max_found_bytes
        pod.source = self.source
        return pod

    def fetch(self, checkpoints=False):
        """What `fetch` gives, or `fetch --checkpoints --unproven`. The caller deletes it."""
        target, progress = Path(tempfile.mkdtemp(dir=self.disk.parent)), Progress()
        if inventory := read_inventory(self.records):
            entries = inventory.outputs()
            if checkpoints:
                left = (e for e in inventory.as_left() if e.path.startswith(places.CHECKPOINTS))
                entries = {places.inner(entry.path): entry for entry in left}
            renamed = [replace(entry, path=path) for path, entry in entries.items()]
            may_be_newer = () if inventory.outcome else entries.keys()
            pull_stored(self.store, renamed, target, progress, may_be_newer=may_be_newer)
            progress.raise_if_failed()
        return target

    def _read_earlier(self):
        return read_inventory(self._resumes.records) if self._resumes else None

    def _warn(self, topic, sentence):
        self.warnings[topic] = sentence
        if not sentence:
            del self.warnings[topic]

    def _new_engine(self):
        found = [Place(PLACE_NAMES[name], root) for name, root in self.roots.items()]
        return Engine(
            Finder(found, self.rules, self.max_found_bytes, self.disk / "baseline", self.clock),
            Ledger(self.records, "A", self.clock),
            Uploader(self.store, Journal(), self.disk / "copies", lambda data: SECRET in data),
            Lanes(lambda width: self.threads),
            self.clock,
            lambda: self.open_files(),
            self._warn,
            self.options,
        )
