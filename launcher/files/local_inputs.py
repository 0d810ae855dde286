"""Finds the binaries and data that [inputs] names, and gives each file its key."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.core import layout
from agent.core.results.places import is_private_name
from agent.core.transfer.archives import is_archive
from agent.core.transfer.push import SMALL_FILE_BYTES, plain_key
from agent.core.transfer.scan import Source, describe, leaves_tree, scan
from launcher.base.errors import ConfigError, MissingInputError
from launcher.project.project import Project
from launcher.project.schema import DataInput

# From this many small files on, they are sent in packs: one request each would be too slow.
MIN_FILES_TO_PACK = 500

_CARGO_COPY = re.compile(r"(.+)-[0-9a-f]{16}")


@dataclass(frozen=True)
class LocalInput:
    key: str  # where it is in the store; every source's path starts with it
    path: str | None  # where it is in the project, if it is inside
    sources: list[Source]
    unpack_to: str | None = None

    @property
    def is_binary(self) -> bool:
        return self.key.startswith(f"{layout.BINARIES}/")


def is_private(project: Project, item: os.DirEntry[str]) -> bool:
    """Whether a file or a folder must stay on this machine: it holds keys, or is the store."""
    if is_private_name(item.name):
        return True
    if item.is_dir():
        return os.path.realpath(item.path) == project.address.url
    if item.is_symlink() or item.name == project.env_file.name:
        target = Path(item.path).resolve()
        return target == project.env_file.resolve() or target.name.lower().startswith(".env")
    return False


def find_binaries(
    project: Project, patterns: Iterable[str], commands: str = ""
) -> list[LocalInput]:
    """Finds the programs that the patterns name, or raises a MissingInputError.

    If `commands` name a program that was found, a missing one that they do not name is only a
    warning.
    """
    found: dict[str, Path] = {}
    missing = []
    for pattern in patterns:
        programs = _programs(project.root, pattern)
        if not programs:
            missing.append(pattern)
        for program in programs:
            if found.setdefault(program.name, program) != program:
                raise ConfigError(
                    f"{found[program.name]} and {program} would both be {program.name} on the "
                    "pod's PATH. Rename one, or drop it from [inputs] binaries."
                )

    def is_named(name: str) -> bool:
        return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", commands))

    if any(map(is_named, found)):
        spare = [p for p in missing if not (glob.has_magic(p) or is_named(Path(p).name))]
        if spare:
            project.reporter.warn(
                f"{', '.join(spare)}: not built, and so not sent. The command names another."
            )
        missing = [pattern for pattern in missing if pattern not in spare]
    elif named := [pattern for pattern in missing if is_named(Path(pattern).name)]:
        missing = named
    if missing:
        raise MissingInputError(
            f"No binary matches {', '.join(missing)} in {project.root}. "
            "Build it first, or correct [inputs] binaries."
        )
    inputs = []
    for name, program in found.items():
        key = f"{layout.BINARIES}/{name}"
        source = describe(str(program), key, program.stat())
        source.entry.mode, source.entry.key = 0o755, plain_key(key)
        inputs.append(LocalInput(key, _within(project, program), [source]))
    return inputs


def find_data(project: Project, wanted: Iterable[DataInput], plain: bool) -> list[LocalInput]:
    inputs: dict[str, LocalInput] = {}
    for item in wanted:
        matches = matching_paths(project.root, item.source)
        if not matches:
            raise MissingInputError(
                f"The input {item.source} is not in {project.root}. Correct [inputs] data."
            )
        if item.sha256:
            raise ConfigError(f"{item.source}: sha256 is for URLs; local files are always checked.")
        for local in matches:
            path = _place(project, item, local, several=len(matches) > 1)
            inside = path.partition("/")[0] == layout.DATA
            key = path if inside else f"{layout.DATA}/{path}"
            unpack_to = archive_target(item, path) if item.unpack else None
            if item.unpack and not (local.is_file() and is_archive(local)):
                raise ConfigError(f"{local} is not a zip or tar archive, so it cannot be unpacked.")
            sources = scan_input(project, local, key, follow=True)
            inputs[path] = LocalInput(key, path, sources, unpack_to)
    choose_packing([source for found in inputs.values() for source in found.sources], plain)
    return list(inputs.values())


def _place(project: Project, item: DataInput, local: Path, several: bool) -> str:
    """Where an input is in the pod's project directory."""
    if item.to and not item.unpack:
        into_folder = several or (item.to.endswith("/") and not local.is_dir())
        return inner_path(f"{item.to}/{local.name}" if into_folder else item.to)
    path = _within(project, local) or (local.name if item.to else None)
    if not path or path == ".":
        raise ConfigError(
            f"The input {item.source} is not a path inside the project. Give it a place in the "
            f'pod: {{ from = "{item.source}", to = "data" }}.'
        )
    return path


def inner_path(text: str) -> str:
    path = posixpath.normpath(text.strip())
    if path.partition("/")[0] in ("", ".", "..") or "\0" in path:
        raise ConfigError(f'to = {text!r} must be a path inside the project, such as "data".')
    return path


def archive_target(item: DataInput, archive: str) -> str:
    """The folder that `to` names, or else one named after the archive."""
    if item.to:
        return "." if posixpath.normpath(item.to) == "." else inner_path(item.to)
    stem = re.sub(r"(?i)(\.tar)?\.\w+$", "", archive)
    return stem if stem != archive else f"{archive}-unpacked"


def scan_input(project: Project, local: Path, key: str, follow: bool) -> list[Source]:
    """Lists a file, or a folder and all in it. `follow` sends what links out of it point to."""
    top = describe(str(local), key, local.stat())
    if not local.is_dir():
        if local.name.lower().startswith(".env") or local.resolve() == project.env_file.resolve():
            raise ConfigError(f"{local} holds keys, which never go to the store. Use `secrets`.")
        if not local.is_file():
            raise ConfigError(f"{local} is neither a file nor a folder.")
        return [top]

    def skip(_: str, item: os.DirEntry[str]) -> bool:
        if (private := is_private(project, item)) and item.name != ".git":
            project.reporter.warn(f"{item.path} may hold keys, so it is not sent.")
        return private

    below = list(
        scan(str(local), f"{key}/", skip=skip, follow=(lambda _: True) if follow else None)
    )
    for source in below if follow else ():
        folder = posixpath.dirname(source.entry.path[len(key) + 1 :])
        leads_out = source.entry.link and leaves_tree(folder, source.entry.link)
        if leads_out and not os.path.exists(source.local):
            raise ConfigError(f"{source.local} links to nothing. Mend the link, or remove it.")
    return [top, *below]


def distinct_sources(inputs: Iterable[LocalInput]) -> list[Source]:
    """Each source once. Two different files with the same key are an error."""
    by_key: dict[str, Source] = {}
    for source in (source for item in inputs for source in item.sources):
        first = by_key.setdefault(source.entry.path, source)
        if first.signature != source.signature and {first.entry.kind, source.entry.kind} != {"dir"}:
            raise ConfigError(
                f"{first.local} and {source.local} would both be stored as {source.entry.path}. "
                "Rename one of them."
            )
    return list(by_key.values())


def choose_packing(sources: Sequence[Source], plain: bool) -> None:
    """Gives a key to each file that is stored by itself. Files without a key get packed."""
    files = [source.entry for source in sources if source.entry.kind == "file"]
    pack = not plain and sum(e.size < SMALL_FILE_BYTES for e in files) >= MIN_FILES_TO_PACK
    for entry in files:
        entry.key = "" if pack and entry.size < SMALL_FILE_BYTES else plain_key(entry.path)


def matching_paths(root: Path, pattern: str) -> list[Path]:
    pattern = os.path.expanduser(pattern.strip())
    names = (
        [pattern]
        if (root / pattern).exists()
        else glob.glob(pattern, root_dir=root, recursive=True)
    )
    return sorted(Path(os.path.normpath(root / name)) for name in names)


def _programs(root: Path, pattern: str) -> list[Path]:
    """A file that is named outright, or the programs among a pattern's or a folder's files."""
    named = root / os.path.expanduser(pattern.strip())
    if named.is_file():
        return matching_paths(root, pattern)
    candidates = sorted(named.iterdir()) if named.is_dir() else matching_paths(root, pattern)
    programs = [file for file in candidates if file.is_file() and _is_program(file)]
    names = {program.name for program in programs}
    return [
        p for p in programs if not ((copy := _CARGO_COPY.fullmatch(p.name)) and copy[1] in names)
    ]


def _is_program(file: Path) -> bool:
    """Looks at the first bytes too, as a download or a Windows checkout loses the mode."""
    if file.suffix == ".d" or file.name.startswith("."):
        return False
    with file.open("rb") as opened:
        return bool(file.stat().st_mode & 0o111) or opened.read(4).startswith((b"\x7fELF", b"#!"))


def _within(project: Project, local: Path) -> str | None:
    local = Path(os.path.normpath(local))
    return (
        local.relative_to(project.root).as_posix() if local.is_relative_to(project.root) else None
    )
