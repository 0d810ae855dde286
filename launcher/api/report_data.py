"""Reads from the store what a report shows."""

from dataclasses import dataclass, field

from agent.core import layout
from agent.core.errors import RecordError
from agent.core.metrics.stored import Metrics, read_metrics
from agent.core.records.model import Status
from launcher.api.names import Names
from launcher.api.runs import RunClient
from launcher.base.parallel import in_parallel
from launcher.runs.provenance import with_provenance
from launcher.runs.status import RunStatus


@dataclass
class ReportedRun:
    run: RunStatus
    nodes: list[Metrics]  # the metrics of each node
    log_tail: list[str] = field(default_factory=list)  # only of a run that went wrong
    shared_pod: RunStatus | None = None

    @property
    def name(self) -> str:
        return self.run.name or self.run.model

    @property
    def metrics(self) -> Metrics:
        """The metrics of the first node on which the job logged any."""
        return next((node for node in self.nodes if node.job), self.nodes[0])


def went_wrong(run: RunStatus) -> bool:
    return run.status in (Status.FAILED, Status.LOST) or run.diverged is not None


class ReportClient(RunClient):
    def report_data(self, *names: Names) -> list[ReportedRun]:
        """These runs, or the latest group, each with all its stored metrics."""
        runs = with_provenance(self.fleet, self.select(*names))
        shared = self.fleet.statuses(sorted({run.shared_pod for run in runs if run.shared_pod}))
        pods = {pod.run_id: pod for pod in shared}

        def read(run: RunStatus) -> ReportedRun:
            nodes = [self._metrics(layout.node(run.run_id, n)) for n in range(run.nodes)]
            tail = self.log_tail(run) if went_wrong(run) else []
            return ReportedRun(run, nodes, tail, pods.get(run.shared_pod or ""))

        return in_parallel(read, runs)

    def _metrics(self, run_id: str) -> Metrics:
        try:
            return read_metrics(self.fleet.records(run_id)) or Metrics()
        except RecordError as error:
            self.reporter.warn(str(error))
            return Metrics()
