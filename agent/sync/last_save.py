"""Chooses the path for {last_save}: the one that a trainer must be given in order to resume."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from agent.core.results.formats import ORBAX_MARKERS, TRAINER_STATE
from agent.core.results.names import is_best
from agent.core.results.places import parents
from agent.core.results.saves import is_numbered_folder, series_of
from agent.core.transfer.manifest import Entry

_TRAINING_STATE = re.compile(r"optim|schedul|rng_state|random_states|\.distcp$|_states\.pt$")
_EXPORT = re.compile(r"(pytorch_|adapter_)?model[\w-]*\.(safetensors|bin)")


class _Choice(NamedTuple):
    """A candidate. The greatest wins, so the fields stand in the order of their importance."""

    is_where_training_stood: bool  # false of an exported model, the best so far, and a database
    saved_at_ns: int
    holds_the_model: bool
    size: int
    path: str


def last_save(saves: Sequence[tuple[str, list[Entry]]], restored: Collection[str]) -> str:
    """Returns the newest save's folder if it is a folder, and otherwise its file of weights."""
    return max(choice for name, data in saves for choice in _choices(name, data, restored)).path


def _choices(name: str, data: list[Entry], restored: Collection[str]) -> Iterator[_Choice]:
    saved_at_ns = max(entry.mtime_ns for entry in data)
    if is_numbered_folder(name):
        yield _Choice(True, saved_at_ns, True, 0, name)
        return
    with_state = {posixpath.dirname(e.path) for e in data if _is_training_state(e.path)}
    for entry in data:
        folder, file = posixpath.split(entry.path)
        is_export = bool(_EXPORT.fullmatch(file)) and f"{folder}/config.json" in restored
        orbax = (p for p in parents(entry.path) for m in ORBAX_MARKERS if f"{p}/{m}" in restored)
        path = next(orbax, entry.path)
        if series_of(name):
            yield _Choice(not is_best(file), saved_at_ns, not _is_training_state(file), 0, path)
        elif folder in with_state or f"{folder}/{TRAINER_STATE}" in restored:
            # Trainer's final folder has trainer_state.json but no optimizer, so it ranks lower.
            is_state = folder in with_state and not is_best(folder)
            yield _Choice(is_state, entry.mtime_ns, True, entry.size, folder)
        else:
            is_state = not (_EXPORT.fullmatch(file) or is_best(file) or entry.path == name)
            yield _Choice(is_state, entry.mtime_ns, True, entry.size, folder if is_export else path)


def _is_training_state(path: str) -> bool:
    return bool(_TRAINING_STATE.search(posixpath.basename(path)))
