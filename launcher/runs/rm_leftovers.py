"""Finds what an interrupted sync left: objects that it had sent, and that no inventory names."""

from collections.abc import Callable, Collection
from functools import partial

from agent.core import layout
from agent.core.store.base import Stored
from launcher.base.parallel import in_parallel
from launcher.runs.fleet import Fleet
from launcher.runs.rm_cache import StampedCache, final_stamp
from launcher.runs.rm_folders import contents_of
from launcher.runs.rm_needs import Needs, lineage_of
from launcher.runs.rm_references import named_keys
from launcher.runs.status import RunStatus


def leftovers(
    fleet: Fleet, needs: Needs, is_stale: Callable[[float], bool], besides: Collection[str]
) -> dict[str, int]:
    """Keys and sizes. Only a run's having none is cached, so the cache can delete nothing."""
    moment = fleet.clock.now()
    going_on = {lineage_of(run) for run in needs.runs if needs.may_go_on(run)}
    # A `store:` input takes all that is in a folder of checkpoints, named or not.
    taken = {i for manifest in needs.references.manifests.values() for i in manifest.checkpoints_of}
    resting = [
        run
        for run in needs.runs
        if not (run.removed or needs.may_have_pod(run) or lineage_of(run) in going_on)
        and run.run_id not in besides
        and run.run_id not in taken
    ]
    cache = StampedCache(fleet.store.name, "tidy", bool)
    stamps = {run.run_id: final_stamp(run, moment) for run in resting}
    tidy = cache.known(stamps)
    unknown = [run for run in resting if run.run_id not in tidy]
    contents = contents_of(fleet.store, unknown, len(needs.runs))

    def unnamed(run: RunStatus) -> list[Stored] | None:
        if not (aside := list(filter(_is_set_aside, contents[run.run_id]))):
            return []
        read = partial(named_keys, fleet.records(run.run_id), run.nodes)
        if (named := needs.readable(run.run_id, read)) is None:
            return None
        return [item for item in aside if not any(item.key in keys for keys in named)]

    found = dict(zip((run.run_id for run in unknown), in_parallel(unnamed, unknown), strict=True))
    cache.keep(stamps, {run_id: True for run_id, items in found.items() if items == []})

    lineages = {lineage_of(run) for run in unknown if found[run.run_id]}
    later = [
        r for r in needs.runs if r.earlier_runs and not r.removed and lineage_of(r) in lineages
    ]
    borrowed = needs.references.borrowed(run.run_id for run in later)
    unsure = {lineage_of(run) for run in later if run.run_id not in borrowed}
    lent = {key for each in borrowed.values() for key in (*each.outputs, *each.checkpoints)}
    lent.update(needs.keys_in_use())
    return {
        item.key: item.size
        for run in unknown
        if lineage_of(run) not in unsure
        for item in found[run.run_id] or ()
        if item.key not in lent and is_stale(item.mtime)
    }


def _is_set_aside(item: Stored) -> bool:
    """A plain file is the user's to see and to delete, whether or not an inventory names it."""
    return f"/{layout.INTERNAL}/" in item.key and not item.key.endswith("/")
