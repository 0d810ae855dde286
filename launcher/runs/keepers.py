"""Whether anybody is keeping a group. A keeper's pod is a run, and any other leaves a mark."""

import contextlib
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from agent.core import layout
from agent.core.errors import StoreError
from agent.core.store.base import put_bytes
from launcher.base.errors import ConfigError
from launcher.runs.fleet import Fleet
from launcher.runs.lineage import id_after
from launcher.runs.liveness import Stage
from launcher.runs.status import RunStatus

MARKS = f"{layout.INTERNAL}/keepers"
# How long a mark counts, by the start of its name. `keep --once` is expected to come again.
LOOPING, ONCE, ON_POD = "loop", "once", "pod"
_LASTS_S = {LOOPING: 90, ONCE: 3900}  # a pod's own run tells sooner that it has died


def mark(fleet: Fleet, group: str, name: str) -> None:
    put_bytes(fleet.store, f"{folder_of(fleet.project.name, group)}/{name}", b"kept\n")


def unmark(fleet: Fleet, group: str, name: str | None = None) -> None:
    """With no name, every keeper's mark goes."""
    folder = folder_of(fleet.project.name, group)
    with contextlib.suppress(StoreError):  # then it lapses
        for item in list(fleet.store.children(folder)):
            if name is None or item.key == f"{folder}/{name}":
                fleet.store.delete(item.key)


def marked_groups(fleet: Fleet) -> set[str]:
    """The groups that a keeper has looked after, and has not seen end."""
    marks = fleet.store.walk(f"{MARKS}/{layout.component(fleet.project.name)}")
    return {item.key.split("/")[-2] for item in marks if not item.key.endswith("/")}


def keepers_of(fleet: Fleet, runs: Iterable[RunStatus]) -> list[RunStatus]:
    """The runs of their keepers' pods, with any that replaced a pod that never started."""
    ids = []
    for run_id in sorted({run.keeper for run in runs if run.keeper}):
        while fleet.store.stat(layout.record(run_id, "launch")):
            ids.append(run_id)
            run_id = id_after(run_id)
    return fleet.statuses(ids)


def needs_keeper(run: RunStatus) -> bool:
    return run.is_queued or run.retry_is_due or (run.retries_left > 0 and not run.is_over)


def is_kept(fleet: Fleet, runs: Sequence[RunStatus]) -> bool:
    """For runs of one group."""
    moment = fleet.clock.now()
    for item in fleet.store.children(folder_of(runs[0].project, runs[0].group or "")):
        kind = item.key.rpartition("/")[2].partition("-")[0]
        if moment.timestamp() - item.mtime < _LASTS_S.get(kind, 0):
            return True
    stages = (keeper.liveness(moment).stage for keeper in keepers_of(fleet, runs))
    return any(stage in (Stage.STARTING, Stage.WORKING) for stage in stages)


def with_keeper_warnings(fleet: Fleet, runs: Sequence[RunStatus]) -> list[RunStatus]:
    needy: dict[tuple[str, str | None], list[RunStatus]] = {}
    for run in filter(needs_keeper, runs):
        needy.setdefault((run.project, run.group), []).append(run)
    unkept = {run.run_id for each in needy.values() if not is_kept(fleet, each) for run in each}
    return [
        replace(run, warnings=[*run.warnings, no_keeper(run.group)])
        if run.run_id in unkept
        else run
        for run in runs
    ]


def no_keeper(group: str | None) -> str:
    return (
        "No keeper is running, so no lost pod is replaced and no later stage starts. "
        f"`launcher keep {group}` carries on."
    )


def refuse_if_queued(run: RunStatus) -> None:
    if run.is_queued:
        raise ConfigError(
            f"{run.run_id} is queued, and has no pod yet. A keeper, such as "
            f"`launcher keep {run.group}`, starts it when its turn comes."
        )


def folder_of(project: str, group: str) -> str:
    return f"{MARKS}/{layout.component(project)}/{group}"
