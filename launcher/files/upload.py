"""Works out what `launcher upload` is to send."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from agent.core import layout
from agent.core.transfer.scan import Source
from launcher.base.errors import ConfigError, MissingInputError
from launcher.files.local_inputs import (
    LocalInput,
    choose_packing,
    distinct_sources,
    find_binaries,
    find_data,
    scan_input,
)
from launcher.files.remote_inputs import is_remote
from launcher.files.stored_tree import clean_prefix
from launcher.project.project import Project
from launcher.project.schema import DataInput, Inputs

DEFAULT_BINARIES = "target/release/examples"


def sources_of_path(
    project: Project, local: Path, destination: str | None, plain: bool
) -> list[Source]:
    """A folder's contents go into DEST. A file becomes DEST, or goes into it if it ends with /."""
    local = Path(os.path.abspath(local))
    key = local.name if destination is None else clean_prefix(destination)
    if destination is not None and not local.is_dir() and (destination.endswith("/") or not key):
        key = f"{key}/{local.name}".lstrip("/")
    sources = scan_input(project, local, key, follow=False)
    if not key:
        sources = sources[1:]
        for source in sources:
            source.entry.path = source.entry.path.lstrip("/")
    if reserved := {s.entry.path.partition("/")[0] for s in sources} & {
        layout.RUNS,
        layout.INTERNAL,
    }:
        raise ConfigError(f"{min(reserved)}/ in the store is Mayfly's own. Give another DEST.")
    choose_packing(sources, plain)
    return sources


def sources_of_inputs(
    project: Project, binaries: bool, data: bool, plain: bool
) -> tuple[list[Source], dict[str, str]]:
    """Returns the local [inputs] of every model, and an error for each one that is missing."""
    tables = [project.settings(model=model).inputs for model in ("", *project.config.models)]
    if not any(table.binaries or table.data for table in tables):
        tables = [_defaults(project, binaries, data, tables[0].plain)]
    found: list[LocalInput] = []
    missing: dict[str, str] = {}

    def look(name: str, find: Callable[[], list[LocalInput]]) -> None:
        try:
            found.extend(find())
        except MissingInputError as error:
            missing[name] = str(error)

    for pattern in dict.fromkeys(p for table in tables for p in table.binaries if binaries):
        look(pattern, partial(find_binaries, project, [pattern]))
    for item in {repr(item): item for table in tables for item in table.data if data}.values():
        if not is_remote(item):
            look(item.source, partial(find_data, project, [item], plain=True))
    if not (found or missing):
        raise ConfigError(f"[inputs] in {project.config_file} names no such local files to upload.")
    data_sources = [source for item in found if not item.is_binary for source in item.sources]
    choose_packing(data_sources, plain or any(table.plain for table in tables))
    return distinct_sources(found), missing


def _defaults(project: Project, binaries: bool, data: bool, plain: bool) -> Inputs:
    wanted = [path for path, asked in ((DEFAULT_BINARIES, binaries), (layout.DATA, data)) if asked]
    present = [path for path in wanted if (project.root / path).is_dir()]
    if not present:
        raise ConfigError(
            f"There is no {' or '.join(wanted)} in {project.root}. Name the files under [inputs] "
            f"in {project.config_file.name}, or give a path: launcher upload SRC [DEST]."
        )
    for path in wanted:
        if path not in present:
            project.reporter.say(f"There is no {path} here, so nothing is sent from it.")
    return Inputs(
        binaries=[DEFAULT_BINARIES] if DEFAULT_BINARIES in present else [],
        data=[DataInput(source=layout.DATA)] if layout.DATA in present else [],
        plain=plain,
    )
