"""A job's output and files, and an agent's recorder that follows them in simulated time."""

from msgspec.structs import replace

from agent.core.masking import Masker
from agent.core.metrics.stored import read_metrics
from agent.core.records.run import Objective, RunRecords
from agent.core.transfer.scan import describe
from agent.metrics.found.finder import MetricFinder
from agent.metrics.recorder import READ_EVERY_S, Recorder
from tests.support.memory_store import MemoryStore


class WatchedJob:
    def __init__(self, directory, scheduler, store=None, run_id="run"):
        self.project, self.metrics_file = directory / "project", directory / "metrics.jsonl"
        self.project.mkdir(parents=True)
        self.records, self._scheduler = RunRecords(store or MemoryStore(), run_id), scheduler
        self.scope, self._written_at, self.warnings = "project", {}, {}

    def start(self, patterns=(), metric="", goal="", pruner=None, has_neighbours=False):
        self.recorder = Recorder(
            self.records,
            self.metrics_file,
            Masker(["s3cret-tag"]),
            True,
            Objective(metric, goal),
            None,
            self._scheduler,
        )
        self._finder = MetricFinder(patterns, self._scan, self._scheduler.clock, has_neighbours)
        self.recorder.start(None, self._finder, pruner, self.warnings.__setitem__)
        return self

    def print(self, *lines):
        self.output("".join(f"{line}\n" for line in lines).encode())

    def output(self, data):
        self._finder.output.write(data)

    def write(self, path, data, mode="ab"):
        file = self.project / path
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open(mode) as opened:
            opened.write(data)
        self._written_at[path] = int(self._scheduler.clock.time() * 1e9)

    def wait(self, seconds=READ_EVERY_S):
        self._scheduler.clock.sleep(seconds)
        return self.recorder.summary

    def curves(self):
        """Ends the job, and gives what is stored: by name, the points as [x, value]."""
        self.recorder.finish()
        self.metrics = read_metrics(self.records)
        job = self.metrics.job if self.metrics else {}
        return {name: [list(row[1:]) for row in each.in_order()] for name, each in job.items()}

    def _scan(self):
        sources = {}
        for path, mtime_ns in self._written_at.items():
            file = self.project / path
            source = describe(str(file), f"{self.scope}/{path}", file.stat())
            sources[source.entry.path] = source._replace(
                entry=replace(source.entry, mtime_ns=mtime_ns)
            )
        return sources
