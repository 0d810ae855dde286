"""The attempts at one run, from its first to its latest."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from agent.core.records.run import Control
from agent.core.transfer.hashing import hash_bytes
from launcher.runs.fleet import Fleet
from launcher.runs.status import RunStatus

ID_TIME = "%Y%m%d-%H%M%S"
MAX_REMOVED_SUCCESSORS = 100
_TIME_LENGTH, _SUFFIX_LENGTH = len("YYYYMMDD-HHMMSS"), 6


def id_after(run_id: str, *others: str, name: str = "") -> str:
    """An id that every launcher works out alike, and that sorts just after `run_id`."""
    later = datetime.strptime(run_id[:_TIME_LENGTH], ID_TIME) + timedelta(seconds=1)  # noqa: DTZ007
    name = name or run_id[_TIME_LENGTH:-_SUFFIX_LENGTH].strip("-")
    suffix = hash_bytes(" ".join((run_id, *others)).encode())[:_SUFFIX_LENGTH]
    return f"{later:{ID_TIME}}-{name}-{suffix}"


def next_id(fleet: Fleet, run_id: str) -> str:
    """The id of the run's successor, which may or may not exist yet."""
    named = (fleet.records(run_id).control() or Control()).successor
    if not (named and _follows_from(named, run_id)):  # a pod's key can write that record
        return id_after(run_id)
    # The id of a successor that was removed is not used again.
    return named if fleet.records(named).launch() else id_after(named)


def _follows_from(later_id: str, run_id: str) -> bool:
    return any((run_id := id_after(run_id)) == later_id for _ in range(MAX_REMOVED_SUCCESSORS))


def lineages(fleet: Fleet, run_ids: Sequence[str]) -> dict[str, list[str]]:
    """For each run, all the attempts at it, the oldest first. RecordError if one is damaged."""
    first_of = {run_id: fleet.launch(run_id).lineage or run_id for run_id in run_ids}
    since = min(first_of.values())[:_TIME_LENGTH]
    # An older launcher gave a successor a random id, so only its record tells.
    launches = fleet.launches(sorted({*run_ids, *(i for i in fleet.run_ids() if i >= since)}))
    by_age = sorted(launches, key=lambda run_id: (launches[run_id].created_at, run_id))
    found = {}
    for run_id, first in first_of.items():
        attempts = [i for i in by_age if first in (i, launches[i].lineage)]
        # A listing can lack a new run, and a launcher's clock can be wrong. The ids cannot.
        while fleet.records(successor := next_id(fleet, attempts[-1])).launch():
            attempts = [*(i for i in attempts if i != successor), successor]
        found[run_id] = attempts
    return found


def successor_of(fleet: Fleet, run_id: str) -> str | None:
    """The latest attempt at the run, unless that is the run itself."""
    latest = lineages(fleet, [run_id])[run_id][-1]
    return None if latest == run_id else latest


def with_older_lineages(fleet: Fleet, runs: list[RunStatus]) -> list[RunStatus]:
    """An older launcher recorded only a resumed run's first attempt, so the rest is looked up."""
    if not (
        ids := [r.run_id for r in runs if r.earlier_runs and r.total_cost is None and r.had_pod]
    ):
        return runs
    attempts = lineages(fleet, ids)

    def completed(run: RunStatus) -> RunStatus:
        earlier = attempts[run.run_id][: attempts[run.run_id].index(run.run_id)]
        cost = sum(each.cost or 0 for each in (run, *fleet.statuses(earlier)))
        return replace(run, earlier_runs=earlier, total_cost=round(cost, 6))

    return [completed(run) if run.run_id in attempts else run for run in runs]
