"""Splits a checkpoint directory into the checkpoints that are judged and stored whole."""

from __future__ import annotations

import contextlib
import json
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent.store.scan import Signature, Source, is_within
from agent.sync.formats import TRAINER_STATE, is_data, is_report, is_temporary, may_grow

_STEP_FOLDER = re.compile(r"((?:checkpoint|ckpt|global_step|step|epoch|iter)[-_=]?)(\d+)")
# Not ckpt_N.pt, which is as often one rank's shard as one step's save.
_STEP_FILE = re.compile(r"(.*?(?:step|epoch|iter)[-_=]?)(\d+)")

LEFTOVER_AFTER_NS = 10 * 10**9  # a temporary file that later saves have passed by

Fingerprint = dict[str, tuple[Signature, str]]


@dataclass
class Unit:
    """A directory, the loose files of one, or a pointer. It is named by that path."""

    sources: list[Source] = field(default_factory=list)
    target: str | None = None  # the path that a pointer names

    @property
    def files(self) -> list[Source]:
        return [source for source in self.sources if source.entry.kind != "dir"]

    @property
    def fingerprint(self) -> Fingerprint:
        return {s.entry.path: (s.signature, s.entry.link) for s in self.files}


@dataclass
class Tree:
    units: dict[str, Unit]
    growing: list[tuple[str, Source]]  # logs, which hold nothing up, with their unit's name


def is_step(name: str) -> bool:
    return bool(_STEP_FOLDER.fullmatch(posixpath.basename(name)))


def split(sources: Sequence[Source]) -> Tree:
    folders = {source.entry.path for source in sources if source.entry.kind == "dir"}
    holders = {""}  # folders above a step's folder, whose children stand by themselves
    for folder in folders:
        parts = folder.split("/")
        first_step = next((n for n, part in enumerate(parts) if is_step(part)), 0)
        holders.update("/".join(parts[:n]) for n in range(first_step + 1))

    tree = Tree({}, [])
    data = (s for s in sources if is_data(s) and not is_temporary(s.entry.path))
    newest_data_ns = max((source.entry.mtime_ns for source in data), default=0)
    for source in sources:
        entry = source.entry
        name = entry.path if entry.kind == "dir" else posixpath.dirname(entry.path)
        if name in holders and (target := _target_of(source, folders)) is not None:
            tree.units[entry.path] = Unit([source], target)
            continue
        while name not in holders and posixpath.dirname(name) not in holders:
            name = posixpath.dirname(name)
        is_passed_by = entry.mtime_ns < newest_data_ns - LEFTOVER_AFTER_NS
        if is_passed_by and is_temporary(entry.path) and not series_of(name):
            continue
        if entry.kind == "file" and (
            may_grow(entry.path) or (newest_data_ns and is_report(entry.path))
        ):
            tree.growing.append((name, source._replace(may_grow=True)))
        else:
            tree.units.setdefault(name, Unit()).sources.append(source)
    tree.units = {name: unit for name, unit in tree.units.items() if unit.files}
    return tree


def series_of(name: str) -> tuple[str, int] | None:
    """For a step's folder: what it shares with the other steps, and its number."""
    folder, base = posixpath.split(name)
    found = _STEP_FOLDER.fullmatch(base) or re.fullmatch(r"()(\d+)", base)
    return (f"{folder}/{found[1]}", int(found[2])) if found else None


def outdated(names: Iterable[str], keep: int, folders: bool) -> set[str]:
    """The numbered saves that are older than the newest `keep` of their series."""
    numbered = {}
    for name in names:
        folder, base = posixpath.split(name)
        found = _STEP_FOLDER.fullmatch(base) if folders else _STEP_FILE.match(base)
        # A score in the name shows that the trainer keeps this one for its merit.
        if found and keep and not re.search(r"best|\d\.\d", base):
            numbered[name] = (f"{folder}/{found[1]}", int(found[2]))
    steps = sorted(set(numbered.values()), reverse=True)
    newest = {step for s, _ in steps for step in [x for x in steps if x[0] == s][:keep]}
    return {name for name, step in numbered.items() if step not in newest}


def wanted_by_trainer(tree: Tree) -> set[str]:
    """Paths that must stay however old: a pointer's target, and Trainer's best checkpoint."""
    wanted = {unit.target for unit in tree.units.values() if unit.target}
    states = [s for u in tree.units.values() for s in u.files if s.local.endswith(TRAINER_STATE)]
    for state in sorted(states, key=lambda source: source.entry.mtime_ns)[-2:]:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            best = Path(json.loads(Path(state.local).read_bytes())["best_model_checkpoint"]).name
            wanted.add(posixpath.join(posixpath.dirname(posixpath.dirname(state.entry.path)), best))
    return wanted


def holds(paths: Iterable[str], target: str) -> bool:
    return any(is_within(path, target) for path in paths)


def _target_of(source: Source, folders: set[str]) -> str | None:
    folder, name = posixpath.split(source.entry.path)
    if source.entry.kind == "link":
        return posixpath.normpath(posixpath.join(folder, source.entry.link))
    if source.entry.kind == "file" and name == "latest" and source.entry.size < 256:
        with contextlib.suppress(OSError, ValueError):
            tag = Path(source.local).read_text().strip()
            path = posixpath.join(folder, tag or "?")  # empty while it is being written
            if not tag or is_step(tag) or path in folders:
                return path
    return None
