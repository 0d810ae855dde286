"""Chooses which found files are left out when a job writes more than [outputs] max_size."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from agent.core.results.inventory import Generation
from agent.core.results.names import is_temporary
from agent.core.results.places import parents
from agent.core.transfer.scan import Source

MAX_FILES = 20_000
# A group is split if one of its subgroups has this share of it.
DOMINANT_SHARE = 0.9
MAX_STEMS = 10  # files of one suffix with more kinds of name than this are one data set


@dataclass
class FileGroup:
    """Files that are left out together.

    From the widest to the narrowest, a group is a folder, its files of one suffix, those of them
    whose names differ only in numbers, or one file.
    """

    name: str  # a folder's name ends with /
    children: dict[str, FileGroup] = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)
    size: int = 0
    files: int = 0
    is_suffix: bool = False


def groups_to_leave(
    loose: Sequence[Source], saved: Collection[str], max_bytes: int, unlisted: Mapping[str, int]
) -> list[FileGroup]:
    """Returns the largest groups of `loose` files, as many as must go for the rest to fit.

    `saved` are the files of saves, which are never left out. `unlisted` counts by folder the files
    that the walk skipped.
    """
    size = sum(source.entry.size for source in loose)
    files = len(loose) + sum(unlisted.values())
    max_files = max(MAX_FILES - len(saved), MAX_FILES // 10)
    if size <= max_bytes and files <= max_files:
        return []
    with_saves = {f"{parent}/" for path in saved for parent in parents(path)}
    root = _tree_of(loose)
    candidates = [group for scope in root.children.values() for group in scope.children.values()]
    left = []
    while candidates and (size > max_bytes or files > max_files):
        by_size = size > max_bytes

        def weight(group: FileGroup, by_size: bool = by_size) -> int:
            return group.size if by_size else group.files + unlisted.get(group.name[:-1], 0)

        group = max(candidates, key=weight)
        candidates.remove(group)
        fork = group
        while len(fork.children) == 1:
            (fork,) = fork.children.values()
        largest = max(map(weight, fork.children.values()), default=0)
        # Split it, so that metrics.csv is not left out along with out/cache/ or train.csv.
        if (
            group.name in with_saves
            or weight(group) > largest >= DOMINANT_SHARE * weight(group)
            or (group.is_suffix and len(group.children) <= MAX_STEMS)
        ):
            candidates += group.children.values()
            continue
        if not group.name.endswith("/") and group.files == 1:
            group.name = group.paths[0]
        group.files += unlisted.get(group.name[:-1], 0)
        size, files = size - group.size, files - group.files
        left.append(group)
    return left


def _tree_of(sources: Sequence[Source]) -> FileGroup:
    root = FileGroup("")
    for source in sources:
        path, group = source.entry.path, root
        folders = [f"{parent}/" for parent in parents(path)]
        stem, suffix = posixpath.splitext(posixpath.basename(path))
        kinds = (f"{folders[0]}{each}{suffix}" for each in ("*", re.sub(r"\d+", "*", stem)))
        for depth, name in enumerate((*reversed(folders), *kinds, path)):
            if name not in group.children:
                group.children[name] = FileGroup(name, is_suffix=depth == len(folders))
            group = group.children[name]
            group.paths.append(path)
            group.size, group.files = group.size + source.entry.size, group.files + 1
    return root


def partial_folders(
    missing: Sequence[Source],
    left: Sequence[FileGroup],
    generations: Mapping[str, Sequence[Generation]],
) -> list[str]:
    """Returns the found folders that hold no save and are only partly stored.

    They are not restored, since the job would take half a data set for all of it.
    """
    if not (missing or left):
        return []
    whole = [entry for each in generations.values() for entry in each[0].entries]
    saved_ns = max((entry.mtime_ns for entry in whole), default=0)
    # What came after the last save is no part of the state that a job resumes from.
    paths = [s.entry.path for s in missing if s.entry.mtime_ns < saved_ns]
    paths = [path for path in paths if not is_temporary(path)] + [group.paths[0] for group in left]
    with_saves = {parent for entry in whole for parent in parents(entry.path)}
    folders = set()
    for path in paths:
        below_scope = [*parents(path)][:-1]
        folders.add(next((p for p in reversed(below_scope) if p not in with_saves), ""))
    return sorted(folders - {""})
