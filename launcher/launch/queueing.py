"""Records runs that have no pod yet, and hands them to one keeper when their turn comes."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from agent.core import layout
from agent.core.records.run import Launch
from launcher.base.parallel import in_parallel
from launcher.launch.plan import FilesOf, PlannedRun
from launcher.launch.record import new_launch
from launcher.launch.succession import sole_turn
from launcher.runs import catalogue
from launcher.runs.fleet import Fleet
from launcher.runs.wishes import write_launch


def enqueue(fleet: Fleet, runs: Sequence[PlannedRun], files_of: FilesOf) -> None:
    """The spec comes first, since a keeper may start a run as soon as it reads as queued."""

    def write(run: PlannedRun) -> None:
        records = fleet.records(run.run_id)
        catalogue.enter(fleet.store, run.run_id)
        records.write(run.spec(fleet.clock.now(), files_of(run)))
        write_launch(records, as_queued(new_launch(fleet, run)))

    in_parallel(write, runs)


def as_queued(launch: Launch, waiting_since: datetime | None = None) -> Launch:
    assert launch.keeping
    since = launch.keeping.waiting_since or waiting_since
    return replace(launch, keeping=replace(launch.keeping, is_queued=True, waiting_since=since))


def take_from_queue(fleet: Fleet, pod: PlannedRun) -> bool:
    """Whether this keeper is to rent the pod. If so, its runs no longer read as queued."""
    assert pod.keeping

    def has_changed() -> bool:
        for run in pod.runs:
            records = fleet.records(run.run_id)
            if records.launch() != run.queued or records.state():
                return True
        return False

    with sole_turn(fleet, layout.claims(pod.keeping.batch, "start"), has_changed) as is_ours:
        for run in pod.runs if is_ours else ():
            write_launch(fleet.records(run.run_id), new_launch(fleet, run))
        return is_ours


def put_back(fleet: Fleet, pod: PlannedRun) -> None:
    """Queue its runs again. Call it only when it is certain that no pod was made for them."""
    for run in pod.runs:
        launch = as_queued(new_launch(fleet, run), fleet.clock.now())
        write_launch(fleet.records(run.run_id), launch)
    if pod.members:  # or else each try would leave the records of a pod that never was
        keys = [item.key for item in fleet.store.walk(f"{layout.RUNS}/{pod.run_id}")]
        for key in (*keys, catalogue.entry_key(pod.run_id)):
            fleet.store.delete(key)
