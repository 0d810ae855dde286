"""Decides what leaves the store: saves past a limit, and what the job itself has deleted."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from agent.metrics.names import is_lower_better
from agent.store.scan import is_within
from agent.sync.formats import ORBAX_MARKERS, TRAINER_STATE, named_as_best
from agent.sync.inventory import Generation, Kept
from agent.sync.names import is_temporary
from agent.sync.places import OUTPUT, parents, scope_of
from agent.sync.saves import Save, Tree, number_of, series_of

MAX_RANKS = 16

_COUNTS_STEPS = re.compile(r"step|epoch|iter|episode")
_MAY_COUNT_STEPS = re.compile(r"ckpt|checkpoint|model|snapshot|weights")
_SCORE = re.compile(r"([a-z][a-z_]*)[-_=]?(\d+\.\d+)")


class Pruning(NamedTuple):
    keep: int = 0  # of each series; 0 keeps all
    past_bytes: int = 0  # 0 when the user has set `keep`


def outdated(trees: Iterable[Tree], whole: Collection[str], pruning: Pruning) -> set[str]:
    """The numbered saves that have `keep` newer ones among the `whole`. {output} has none."""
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
    """A path that names a save: its folder, or its first file."""
    is_folder = series_of(save.name) and "/#" not in save.name
    return save.name if is_folder else save.data[0].entry.path


def _counts_steps(saves: Sequence[Save]) -> bool:
    """fold_1.pt and the trial in 1/ are results of their own, and ckpt_0.pt may be a rank's."""
    name = posixpath.basename(label(saves[-1])).lower()
    if "/#" not in saves[-1].name:
        is_orbax = any(source.local.endswith(ORBAX_MARKERS) for source in saves[-1].sides)
        return is_orbax or not name.isdigit()
    may_be_ranks = len(saves) <= MAX_RANKS and any(not number_of(save.name) for save in saves)
    return bool(_COUNTS_STEPS.search(name) or (_MAY_COUNT_STEPS.search(name) and not may_be_ranks))


def _wanted(tree: Tree, saves: Sequence[Save], every_scored: bool) -> set[str]:
    """Saves that stay however old: a pointer's target, and any that is known to be the best."""
    tellers = [
        source
        for save in saves[-2:]
        for source in save.members
        if source.local.endswith((TRAINER_STATE, ".ckpt"))
    ]
    best = {named_as_best(source.local, source.signature) for source in tellers}
    wanted, scores = set(), defaultdict(list)
    for save in saves:
        paths = [save.name, *(source.entry.path for source in save.data)]
        names = {
            posixpath.basename(path) for path in paths if "/#" in save.name or path == save.name
        }
        is_target = any(is_within(p, target) for p in paths for target in tree.pointers.values())
        if is_target or names & best or any("best" in name for name in names):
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


def replaced(
    gone: Sequence[Kept],
    files: Mapping[str, Kept],
    generations: Iterable[Generation],
    needed: Collection[str],
) -> set[str]:
    """Of the paths that the job has deleted, those with a newer whole state stored.

    `needed` are the paths that a pointer names, and those last saved together in place.
    """
    paths = {kept.entry.path for kept in gone}
    saves = {}  # the time and the size of what is still on the disk of each
    for generation in generations:
        for name in generation.units:
            if data := [entry for entry in generation.data(name) if entry.path not in paths]:
                saves[name] = max(e.mtime_ns for e in data), sum(e.size for e in data)
    newest_ns: dict[tuple[str, str], int] = defaultdict(int)  # by scope and suffix
    for path, kept in files.items():
        if not (path in paths or kept.torn or kept.is_data or is_temporary(path)):
            newest_ns[_kind_of(path)] = max(newest_ns[_kind_of(path)], kept.entry.mtime_ns)
    saved_ns = max((at_ns for at_ns, _ in saves.values()), default=0)

    by_save: dict[str, list[Kept]] = defaultdict(list)
    result = set()
    for kept in (kept for kept in gone if kept.entry.kind != "dir"):
        entry = kept.entry
        if kept.save:
            by_save[kept.save].append(kept)
        elif is_temporary(entry.path) or entry.mtime_ns <= max(
            saved_ns, newest_ns[_kind_of(entry.path)]
        ):
            result.add(entry.path)
    for name, members in by_save.items():
        data = [kept.entry for kept in members if kept.is_data]
        at_ns = max((entry.mtime_ns for entry in data), default=0)
        least = sum(entry.size for entry in data) / 4  # a note of the step replaces no weights
        if series_of(name):  # what is left of a half-deleted save is no newer state
            at_ns = max(at_ns, saves.get(name, (0,))[0])
        others = (
            state
            for other, state in saves.items()
            if scope_of(other) == scope_of(name) and (other != name or not series_of(name))
        )
        is_needed = any(is_within(entry.path, path) for entry in data for path in needed)
        if not is_needed and any(later_ns >= at_ns and size >= least for later_ns, size in others):
            result.update(kept.entry.path for kept in members)
    folders = paths - {kept.entry.path for kept in gone if kept.entry.kind != "dir"}
    if folders:
        staying = (path for path in files if path not in result and path not in folders)
        result |= folders - {parent for path in staying for parent in parents(path)}
    return result


def _kind_of(path: str) -> tuple[str, str]:
    return scope_of(path), posixpath.splitext(path)[1]
