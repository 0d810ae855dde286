"""Reads from the store what a report shows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from agent.core import layout
from agent.core.errors import RecordError
from agent.core.metrics.stored import Metrics, read_metrics
from agent.core.records.model import Status
from launcher.base.console import warn
from launcher.runs.fleet import READERS, Fleet
from launcher.runs.logs import log_tail
from launcher.runs.status import RunStatus


@dataclass
class Entry:
    run: RunStatus
    nodes: list[Metrics]
    log_tail: list[str] = field(default_factory=list)  # of a run that went wrong
    shared_pod: RunStatus | None = None

    @property
    def name(self) -> str:
        return self.run.name or self.run.model

    @property
    def metrics(self) -> Metrics:
        """The job's own are those of the first node that logged any."""
        return next((node for node in self.nodes if node.job), self.nodes[0])


def went_wrong(run: RunStatus) -> bool:
    return run.status in (Status.FAILED, Status.LOST)


def gather(fleet: Fleet, runs: Sequence[RunStatus]) -> list[Entry]:
    shared = fleet.statuses(sorted({run.shared_pod for run in runs if run.shared_pod}))
    pods = {pod.run_id: pod for pod in shared}

    def entry(run: RunStatus) -> Entry:
        nodes = [_metrics(fleet, layout.node(run.run_id, n)) for n in range(run.nodes)]
        tail = log_tail(fleet.store, run) if went_wrong(run) else []
        return Entry(run, nodes, tail, pods.get(run.shared_pod or ""))

    with ThreadPoolExecutor(READERS) as pool:
        return list(pool.map(entry, runs))


def _metrics(fleet: Fleet, run_id: str) -> Metrics:
    try:
        return read_metrics(fleet.records(run_id)) or Metrics()
    except RecordError as error:
        warn(str(error))
        return Metrics()
