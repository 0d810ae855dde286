"""Finishes a launch of which only some runs got a pod, when the user repeats it."""

from collections.abc import Sequence
from functools import cache

from agent.core.transfer.manifest import read_entries
from launcher.launch.plan import FilesOf, PlannedRun
from launcher.launch.succession import as_successor
from launcher.runs.fleet import Fleet
from launcher.runs.lineage import lineages
from launcher.runs.status import RunStatus

MAX_NAMED = 3


def finish_launch(
    fleet: Fleet, runs: Sequence[PlannedRun], earlier: Sequence[RunStatus]
) -> tuple[list[RunStatus], list[PlannedRun]]:
    """Returns the earlier runs that stand, and the runs that are still to start.

    Those follow their earlier attempts, so that two launchers do not both start them.
    """
    placed = [run for run in earlier if not run.is_over or run.ended_as_intended]
    if not placed:
        return [], list(runs)
    moment, skipped = fleet.clock.now(), {run.name for run in placed}
    ended = {r.name: r.run_id for r in earlier if not r.liveness(moment).needs_pod}
    attempts = lineages(fleet, [run.run_id for run in earlier])
    return placed, [
        as_successor(fleet, run, attempts[ended[run.name]]) if run.name in ended else run
        for run in runs
        if run.name not in skipped
    ]


def warn_of_edits(
    fleet: Fleet, placed: Sequence[RunStatus], runs: Sequence[PlannedRun], files_of: FilesOf
) -> None:
    """Say so if the runs that start now get other code than the rest of their group has."""

    @cache
    def hashes(manifest: str) -> frozenset[tuple[str, str]]:
        entries = read_entries(fleet.store, manifest)
        # People edit the config to ask for another GPU. Its effect on the job is compared apart.
        config = fleet.project.config_file.name
        return frozenset((e.path, e.hash) for e in entries if e.kind == "file" and e.path != config)

    # The first manifest is the code. Models may differ in their inputs by design.
    specs = filter(None, (fleet.records(run.run_id).spec() for run in placed))
    now = files_of(runs[0]).manifests[0] if placed else ""
    edited = sorted({path for s in specs for path, _ in hashes(s.manifests[0]) ^ hashes(now)})
    if edited:
        named = ", ".join(edited[:MAX_NAMED]) + (" and more" if edited[MAX_NAMED:] else "")
        fleet.reporter.warn(
            f"The group now mixes two versions of the code: {named} changed after "
            f"{', '.join(run.name for run in placed)} had started. To compare like with like, "
            f"run `launcher down {placed[0].group}` and spawn with --again."
        )
