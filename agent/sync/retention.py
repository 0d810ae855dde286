"""Decides which numbered saves are pruned from the store, past a limit on their number or size."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from agent.core.metrics.names import is_lower_better
from agent.core.results.formats import ORBAX_MARKERS, TRAINER_STATE, named_as_best
from agent.core.results.names import is_best
from agent.core.results.places import OUTPUT
from agent.core.results.saves import Save, Tree, is_numbered_folder, number_of
from agent.core.transfer.scan import is_within

MAX_RANKS = 16

_COUNTS_STEPS = re.compile(r"step|epoch|iter|episode")
_MAY_COUNT_STEPS = re.compile(r"ckpt|checkpoint|model|snapshot|weights")
_SCORE = re.compile(r"([a-z][a-z_]*)[-_=]?(\d+\.\d+)")


class Pruning(NamedTuple):
    keep: int = 0  # how many saves of each series stay; 0 keeps all
    past_bytes: int = 0  # nothing is pruned up to this size; 0 when the user has set `keep`


def outdated(trees: Iterable[Tree], whole: Collection[str], pruning: Pruning) -> set[str]:
    """Returns the numbered saves that have `keep` newer ones among the `whole`.

    Nothing in {output} is ever pruned.
    """
    trees = [tree for tree in trees if tree.scope != OUTPUT and tree.numbered]
    size = sum(save.size for tree in trees for save in tree.numbered.values())
    if not pruning.keep or size <= pruning.past_bytes:
        return set()
    names = set()
    for tree in trees:
        for saves in filter(_counts_steps, tree.series.values()):
            newest = [n for n, save in enumerate(saves) if save.name in whole][-pruning.keep :]
            if len(newest) == pruning.keep:
                wanted = _wanted(tree, saves, every_scored=not pruning.past_bytes)
                names.update({save.name for save in saves[: newest[0]]} - wanted)
    return names


def label(save: Save) -> str:
    """Returns the path by which messages name a save: its folder, or its first file."""
    return save.name if is_numbered_folder(save.name) else save.data[0].entry.path


def _counts_steps(saves: Sequence[Save]) -> bool:
    """Whether a series' numbers count steps, so that a later save supersedes an earlier one.

    fold_1.pt and a trial in 1/ are results in their own right, and ckpt_0.pt may be one rank's
    part.
    """
    name = posixpath.basename(label(saves[-1])).lower()
    if is_numbered_folder(saves[-1].name):
        is_orbax = any(source.local.endswith(ORBAX_MARKERS) for source in saves[-1].sides)
        return is_orbax or not name.isdigit()
    may_be_ranks = len(saves) <= MAX_RANKS and any(not number_of(save.name) for save in saves)
    return bool(_COUNTS_STEPS.search(name) or (_MAY_COUNT_STEPS.search(name) and not may_be_ranks))


def _wanted(tree: Tree, saves: Sequence[Save], every_scored: bool) -> set[str]:
    """Returns the saves that stay however old they are: a pointer's target, and the best."""
    state_files = [
        source
        for save in saves[-2:]
        for source in save.members
        if source.local.endswith((TRAINER_STATE, ".ckpt"))
    ]
    best = {named_as_best(source.local, source.signature) for source in state_files}
    wanted, scores = set(), defaultdict(list)
    for save in saves:
        paths = [save.name, *(source.entry.path for source in save.data)]
        own_names = [save.name] if is_numbered_folder(save.name) else paths
        names = set(map(posixpath.basename, own_names))
        is_target = any(is_within(p, target) for p in paths for target in tree.pointers.values())
        if is_target or names & best or any(map(is_best, names)):
            wanted.add(save.name)
        for name in names:
            if every_scored and re.search(r"\d\.\d", name):
                wanted.add(save.name)
            for metric, value in _SCORE.findall(name.lower()):
                scores[metric].append((float(value), save.name))
    for metric, values in scores.items():
        if (is_lower := is_lower_better(metric)) is not None:
            wanted.add((min if is_lower else max)(values)[1])
    return wanted
