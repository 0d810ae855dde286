"""How much space each run takes, so that a user can tell what is worth removing."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

import msgspec

from agent.core import layout
from launcher.base.errors import ConfigError
from launcher.runs.fleet import Fleet
from launcher.runs.rm_cache import StampedCache, final_stamp
from launcher.runs.rm_folders import contents_of
from launcher.runs.rm_marks import Marks
from launcher.runs.status import RunStatus

BY = ("run", "group", "project")


class Usage(msgspec.Struct, kw_only=True):
    """One item of `ls --by --json`. `size` is the sum of the three that follow it, in bytes."""

    project: str
    group: str | None = None
    run_id: str | None = None
    status: str | None = None  # of a run; "removed" for what is left of one
    runs: int = 0
    newest: datetime
    size: int = 0
    results: int = 0
    checkpoints: int = 0
    logs: int = 0  # and records


def usage(fleet: Fleet, by: str, recount: bool) -> list[Usage]:
    """The largest first. A pod's own run counts with its group."""
    if by not in BY:
        raise ConfigError(f"Sizes are added up by {', '.join(BY)}, not by {by!r}.")
    runs = list(filter(fleet.covers, fleet.survey().runs))
    sizes, rows = _sizes(fleet, runs, recount), dict[tuple[str | None, ...], Usage]()
    for run in runs:
        results, checkpoints, logs = sizes[run.run_id]
        if run.removed and not (results or checkpoints):
            continue
        group, run_id = None if by == "project" else run.group, run.run_id if by == "run" else None
        if not (row := rows.get(key := (run.project, group, run_id))):
            row = Usage(project=run.project, group=group, run_id=run_id, newest=run.created_at)
            row.status = run_id and ("removed" if run.removed else run.status)
            rows[key] = row
        row.runs += run.role.is_listed and not run.removed
        row.newest = max(row.newest, run.created_at)
        row.results += results
        row.checkpoints += checkpoints
        row.logs += logs
        row.size += results + checkpoints + logs
    return sorted(rows.values(), key=lambda row: -row.size)


def _sizes(fleet: Fleet, runs: list[RunStatus], recount: bool) -> dict[str, tuple[int, ...]]:
    marks, moment = Marks(fleet.store), fleet.clock.now()

    def stamp(run: RunStatus) -> str:
        final = "removed" if run.removed else final_stamp(run, moment)
        return final and f"{final} {sorted(marks.of(run.run_id).items())}"

    cache = StampedCache(fleet.store.name, "sizes", tuple[int, ...])
    stamps = {run.run_id: stamp(run) for run in runs}
    known = {} if recount else cache.known(stamps)
    contents = contents_of(fleet.store, [r for r in runs if r.run_id not in known], len(runs))
    fresh = {i: _added_up((x.key, x.size) for x in items) for i, items in contents.items()}
    cache.keep(stamps, fresh)
    return known | fresh


def _added_up(files: Iterable[tuple[str, int]]) -> tuple[int, ...]:
    by_top = Counter[str]()
    for key, size in files:
        by_top[key.partition("/")[0]] += size
    logs = by_top[layout.LOGS] + by_top[layout.RUNS]
    return by_top[layout.MODELS], by_top[layout.CHECKPOINTS], logs
