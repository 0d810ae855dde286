"""What a pod must be able to read and write in the store."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from agent.core import layout
from agent.core.records.pod_key import Access
from agent.core.records.run import Pruning

_AGENTS = posixpath.dirname(layout.agent_bundle(""))  # first, as a stock image has only one key
_BY_HASH = tuple(f"{f}/" for f in (_AGENTS, layout.MANIFESTS, layout.PACKS, layout.OBJECTS))
MAX_NAMED_SIBLINGS = 8
_ID_TIME = len("YYYYMMDD-HHMMSS-")
# How many levels of a key name one run's folder. Any other input is told by its first level.
_RUN_LEVELS = {layout.MODELS: 3, layout.CHECKPOINTS: 2, layout.LOGS: 2, layout.RUNS: 2}


class RunOnPod(NamedTuple):
    run_id: str
    model: str
    earlier: Sequence[str] = ()  # the attempts whose records and saves it may need
    pruning: Pruning | None = None


def access_of(
    runs: Sequence[RunOnPod], input_keys: Iterable[str], siblings: Collection[str], nodes: int
) -> Access:
    """The pod's own run comes first. `siblings` are the runs of its group on other pods."""
    writes = [folder for run in runs for folder in _folders(run.run_id, run.model)]
    if nodes > 1:  # by this a node tells a silent node from a store that takes no writes
        writes.append(f"{layout.INTERNAL}/probe")
    contests = [run.pruning for run in runs if run.pruning]
    writes += [f"{each.folder}/{each.lineage}.*" for each in contests]
    reads = [f"{folder}*" for folder in _BY_HASH] + [f"{each.folder}/*" for each in contests]
    reads += [f for run in runs for old in run.earlier for f in _folders(old, run.model)[:-1]]
    reads += _covering(key for key in input_keys if not key.startswith(_BY_HASH))
    if len(siblings) <= MAX_NAMED_SIBLINGS:
        reads += [f"{layout.RUNS}/{run_id}/*" for run_id in sorted(siblings)]
    else:  # the ids of one launch begin with the same few seconds
        reads += sorted({f"{layout.RUNS}/{run_id[:_ID_TIME]}*" for run_id in siblings})
    return Access(tuple(writes), tuple(dict.fromkeys(reads)))


def _folders(run_id: str, model: str) -> list[str]:
    own = (layout.outputs(model, run_id), layout.checkpoints(run_id), f"{layout.LOGS}/{run_id}")
    return [f"{folder}/*" for folder in (f"{layout.RUNS}/{run_id}", *own)]


def _covering(keys: Iterable[str]) -> list[str]:
    """For each top-level folder, the one input in it, or else the folder that has them all."""
    groups: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for key in keys:
        levels = key.split("/")
        groups[tuple(levels[: _RUN_LEVELS.get(levels[0], 1)])].add(key)
    return sorted(
        f"{posixpath.commonpath(list(group))}/*" if len(group) > 1 else group.pop()
        for group in groups.values()
    )
