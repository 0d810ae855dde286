"""One run's results as the input of another."""

from __future__ import annotations

from msgspec.structs import replace

from agent.core.records.model import Reason, Status
from agent.core.records.run import Outcome, RunInput, RunRecords
from agent.core.results.joining import joined_outputs, node_records
from agent.core.results.manifests import read_inventory
from agent.core.store.base import Store
from agent.core.transfer.manifest import Entry


def entries_of(store: Store, wanted: RunInput) -> list[Entry]:
    """What `fetch` would give, with each file's hash. A run that was pruned gives nothing."""
    records = RunRecords(store, wanted.run_id)
    if (result := records.result()) and result.reason == Reason.PRUNED:
        return []
    nodes = spec.nodes if (spec := records.spec()) else 1
    outputs = joined_outputs([read_inventory(each) for each in node_records(records, nodes)])
    placed = (replace(entry, path=f"{wanted.to}/{entry.path}") for entry in outputs)
    return [Entry(wanted.to, "dir", mode=0o755), *placed]


def stage_failed(run_id: str, group: str = "GROUP") -> Outcome:
    """How a run ends that was to start after this one."""
    detail = f"It never started, since {run_id} did not succeed. `launcher resume {group}` goes on."
    return Outcome(Status.CANCELLED, Reason.STAGE_FAILED, detail)
