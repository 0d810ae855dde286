"""Sorts the files of one scope into saves, notes and other files."""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from agent.core.results import names
from agent.core.results.formats import ORBAX_MARKERS
from agent.core.results.inventory import NOTES
from agent.core.results.places import CHECKPOINTS, inner, parents
from agent.core.transfer.scan import Source

DATA_FROM_BYTES = 1024 * 1024
MAX_NOTES = 200
MAX_UNNAMED_WEIGHTS = 1000  # in one top-level folder; any more are taken for a data set

_STEP_WORDS = "checkpoint|ckpt|global_step|step|epoch|iter"
_STEP_FOLDER = re.compile(rf"((?:{_STEP_WORDS})[-_=]?)(\d+)")
_STEP_FILE = re.compile(r"(?:step|epoch|iter|episode)s?[-_=]?(\d+)")
_NUMBERED_FILE = re.compile(r"(?:[-_=]|ckpt|checkpoint|model|^)(\d+)(?:\.[a-z]\w*)*$")
_SHARD = re.compile(r"rank|shard|part|-of-|states?_\d|distcp")
_POINTER = re.compile(r"la(te)?st|best|checkpoint")


@dataclass
class Save:
    """A numbered folder, the files of one number, a database, or all that is saved in place.

    Its name is the folder's path, FOLDER/#NUMBER, the database's path, or the scope, in that order.
    """

    name: str
    data: list[Source] = field(default_factory=list)
    sides: list[Source] = field(default_factory=list)

    @property
    def members(self) -> list[Source]:
        return self.data + self.sides

    @property
    def saved_at_ns(self) -> int:
        return max((source.entry.mtime_ns for source in self.data or self.sides), default=0)

    @property
    def size(self) -> int:
        return sum(source.entry.size for source in self.members)


@dataclass
class Tree:
    """The files of one scope, sorted into saves."""

    scope: str
    sources: Sequence[Source]
    in_place: Save
    notes: Save  # it has only `sides`
    numbered: dict[str, Save] = field(default_factory=dict)
    databases: list[Save] = field(default_factory=list)
    # The name of each file's save, by the file's path.
    save_of: dict[str, str] = field(default_factory=dict)
    # By a note's path: the path that it names.
    pointers: dict[str, str] = field(default_factory=dict)

    @property
    def saves(self) -> list[Save]:
        return [self.in_place, *self.numbered.values(), *self.databases]

    @cached_property
    def series(self) -> dict[str | None, list[Save]]:
        """The numbered saves of each series, ordered by when they were written, oldest first."""
        series = defaultdict(list)
        for save in sorted(
            self.numbered.values(), key=lambda s: (s.saved_at_ns, number_of(s.name))
        ):
            if save.data:
                series[series_of(save.name)].append(save)
        return dict(series)

    @cached_property
    def step_notes(self) -> set[str]:
        """Notes such as state.json beside model.pt. They are useless without the in-place save."""
        folders = {posixpath.dirname(source.entry.path) for source in self.in_place.data}
        notes = (s.entry.path for s in self.notes.sides if s.entry.path not in self.pointers)
        beside = (path for path in notes if posixpath.dirname(path) in folders)
        return set(filter(names.may_hold_the_step, beside))

    @cached_property
    def temporary(self) -> list[Source]:
        files = (source for source in self.sources if source.entry.kind == "file")
        return [source for source in files if names.is_temporary(source.entry.path)]


@dataclass(frozen=True)
class Clues:
    """What is known of the files besides their names. Each collection holds paths."""

    weights: Collection[str] = ()
    databases: Collection[str] = ()
    downloads: Collection[str] = ()
    is_distributed: bool = False  # if so, the 1 in ckpt_1.pt may be a rank and not a step


def split(scope: str, sources: Sequence[Source], clues: Clues) -> Tree:
    tree = Tree(scope, sources, Save(scope), Save(f"{scope}/{NOTES}"))
    files = [s for s in sources if s.entry.kind == "file" and not names.is_log(s.entry.path)]
    orbax = {
        posixpath.dirname(s.entry.path)
        for s in files
        if posixpath.basename(s.entry.path) in ORBAX_MARKERS
    }
    data = _find_data(scope, files, orbax, clues)

    by_folder: dict[str, list[Source]] = defaultdict(list)
    for source in sources:
        path = source.entry.path
        if path in clues.databases:
            if path in data:
                tree.databases.append(Save(path, [source]))
        else:
            folder = path if source.entry.kind == "dir" else posixpath.dirname(path)
            by_folder[_numbered_folder(folder, _is_in(f"{folder}/*", orbax))].append(source)
    rest = by_folder.pop("", [])
    saves = {name: _save_of(name, members, data) for name, members in by_folder.items()}
    real_series = {series_of(name) for name, save in saves.items() if save.data}
    for name, save in saves.items():
        # Trainer resumes from any checkpoint-N, even an empty one, so each must be judged.
        if series_of(name) in real_series or re.search(r"/checkpoint-\d+$", name):
            tree.numbered[name] = save
            tree.save_of.update((source.entry.path, name) for source in by_folder[name])
        else:
            rest += by_folder[name]
    _split_rest(tree, rest, data, clues)
    tree.save_of.update((s.entry.path, save.name) for save in tree.saves for s in save.members)
    return tree


@lru_cache(2**14)
def series_of(name: str) -> str | None:
    """Returns what a numbered save's name shares with the rest of its series, or else None."""
    folder, base = posixpath.split(name)
    found = _STEP_FOLDER.fullmatch(base) or re.fullmatch(r"(#?)(\d+)", base)
    return f"{folder}/{found[1]}" if found else None


def is_numbered_folder(name: str) -> bool:
    """Whether a save is a folder such as checkpoint-5, and not the files of one number."""
    return bool(series_of(name)) and "/#" not in name


def number_of(name: str) -> int:
    return int(re.findall(r"\d+", name)[-1])


def _is_in(path: str, folders: Collection[str]) -> bool:
    return bool(folders) and any(parent in folders for parent in parents(path))


def _find_data(scope: str, files: list[Source], orbax: set[str], clues: Clues) -> set[str]:
    """Returns the paths of the files that hold weights or a database."""

    def is_data(source: Source) -> bool:
        path = source.entry.path
        if names.is_temporary(path) or names.is_setting(path):
            return False
        if path in clues.weights:
            return True
        if scope == CHECKPOINTS:  # the user has said that saves are here
            is_large = source.entry.size >= DATA_FROM_BYTES and not names.is_media(path)
            if is_large or names.has_data_format(path) or path in clues.databases:
                return True
        if path in clues.downloads:
            return False
        if path in clues.databases:
            return not (names.is_in_data_set(path) or names.is_download(path))
        if _is_in(path, orbax):
            return posixpath.basename(path) not in ORBAX_MARKERS
        return scope != CHECKPOINTS and names.is_weights(path)

    data = {source.entry.path for source in files if is_data(source)}
    if scope == CHECKPOINTS or len(data) <= MAX_UNNAMED_WEIGHTS:
        return data
    unnamed = [p for p in data if not (names.is_named_as_state(p) or names.is_in_state_folder(p))]
    counts = Counter(inner(path).partition("/")[0] for path in unnamed)
    return data - {p for p in unnamed if counts[inner(p).partition("/")[0]] > MAX_UNNAMED_WEIGHTS}


@lru_cache(2**12)
def _numbered_folder(folder: str, is_orbax: bool) -> str:
    """Returns the outermost numbered folder at or above this one, or "".

    A name that is only a number is as often a trial as a step. It counts only for Orbax, or inside
    a folder that is named for checkpoints.
    """
    parts = folder.split("/")
    for depth in range(1, len(parts)):
        is_bare_step = re.fullmatch(r"[0-9]+", parts[depth]) and (
            is_orbax or re.search("ckpt|checkpoint", parts[depth - 1])
        )
        if _STEP_FOLDER.fullmatch(parts[depth]) or is_bare_step:
            name = "/".join(parts[: depth + 1])
            return "" if names.is_temporary(name) else name
    return ""


def _save_of(name: str, members: Sequence[Source], data: Collection[str]) -> Save:
    files = [s for s in members if s.entry.kind != "dir" and not names.is_log(s.entry.path)]
    files = [source for source in files if not names.is_temporary(source.entry.path)]
    chosen = {s.entry.path for s in files if s.entry.path in data} or _fallback_data(files)
    return Save(
        name,
        [source for source in files if source.entry.path in chosen],
        [source for source in files if source.entry.path not in chosen],
    )


def _fallback_data(sources: Sequence[Source]) -> set[str]:
    """Returns the files that are taken to hold the job's state when none looks like weights."""
    paths = [s.entry.path for s in sources if s.entry.kind == "file"]
    paths = [path for path in paths if not (names.is_setting(path) or names.is_temporary(path))]
    paths = [path for path in paths if not names.is_picture(path)]
    if paths and not paths[0].startswith(f"{CHECKPOINTS}/"):
        return set(filter(names.is_state_as_text, paths))
    return {path for path in paths if not names.is_report(path)} or set(paths)


def _split_rest(tree: Tree, sources: Sequence[Source], data: set[str], clues: Clues) -> None:
    """Sorts the files that are in no numbered folder."""
    files = [s for s in sources if s.entry.kind != "dir" and not names.is_log(s.entry.path)]
    files = [source for source in files if not names.is_temporary(source.entry.path)]
    has_weights = any(s.entry.path in data for s in files) or tree.databases
    if not (has_weights or any(save.data for save in tree.numbered.values())):
        data = _fallback_data(files) - set(clues.downloads)
    others = []
    for source in files:
        if source.entry.path not in data:
            others.append(source)
        elif name := _numbered_file(source.entry.path, clues.is_distributed):
            tree.numbered.setdefault(name, Save(name)).data.append(source)
        else:
            tree.in_place.data.append(source)

    save_folders = {posixpath.dirname(source.entry.path) for source in tree.in_place.data}
    save_folders.update(map(posixpath.dirname, tree.numbered))
    for source in others:
        entry = source.entry
        is_beside = posixpath.dirname(entry.path) in save_folders or (
            save_folders and tree.scope == CHECKPOINTS
        )
        is_note = entry.link or (names.is_note(entry.path) and not names.is_report(entry.path))
        if not (is_beside and is_note):
            continue
        if save := tree.numbered.get(_numbered_file(entry.path, clues.is_distributed)):
            save.sides.append(source)
        elif entry.size < DATA_FROM_BYTES and len(tree.notes.sides) < MAX_NOTES:
            tree.notes.sides.append(source)
            if target := target_of(source):
                tree.pointers[entry.path] = target


@lru_cache(2**12)
def _numbered_file(path: str, is_distributed: bool) -> str:
    """Returns a numbered file's save, or "". model_5.pt and optimizer_5.pt are FOLDER/#5."""
    folder, name = posixpath.split(path)
    found = _STEP_FILE.search(name)
    if not (found or is_distributed or _SHARD.search(name)):
        found = _NUMBERED_FILE.search(name)
    return f"{folder}/#{int(found[1])}" if found else ""


def target_of(source: Source) -> str:
    """Returns the path that a link or a file such as `latest` points to, or ""."""
    folder, name = posixpath.split(source.entry.path)
    named = source.entry.link
    if not named and _POINTER.match(name) and source.entry.size < 512:
        with contextlib.suppress(OSError, ValueError):
            named = posixpath.basename(Path(source.local).read_text().strip())
        if not (_STEP_FOLDER.fullmatch(named) or names.has_data_format(named)):
            return ""
    return named and posixpath.normpath(posixpath.join(folder, named))
