"""Reads what made a run from its spec, its manifests and its agent's record."""

import posixpath
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TypeVar

import msgspec
from msgspec.structs import asdict, replace

from agent.core.errors import MissingObjectError, RecordError
from agent.core.placeholders import Command, preview
from agent.core.records.run import Download, RunInput, Spec
from agent.core.results.as_input import entries_of
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.manifest import Entry, read_entries
from launcher.base.parallel import in_parallel
from launcher.project.project import STATE_DIRECTORY
from launcher.runs.fleet import Fleet
from launcher.runs.made_of import Content, Provenance
from launcher.runs.status import RunStatus

T = TypeVar("T")


def with_provenance(fleet: Fleet, runs: Sequence[RunStatus]) -> list[RunStatus]:
    """What cannot be read is left out, with a warning. It takes two requests a run, or more."""
    return in_parallel(_Reader(fleet).completed, runs)


class _Reader:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        # The runs of a sweep have the same manifests, which are read once.
        self._code, self._inputs = cache(self._read_code), cache(self._read_inputs)
        self._reading = threading.Lock()

    def completed(self, run: RunStatus) -> RunStatus:
        records, made = self._fleet.records(run.run_id), Provenance()
        if environment := self._if_readable(records.environment):
            facts = asdict(environment)
            made = Provenance(**{name: facts[name] for name in facts if name != "format"})
        if not (spec := self._if_readable(records.spec)):
            return replace(run, provenance=made)
        with self._reading:
            made.code = self._code(spec.manifests[0]) if spec.manifests else None
            stored = self._inputs(tuple(spec.manifests[1:]), tuple(spec.run_inputs))
        made.inputs, made.setup = [*stored, *map(_downloaded, spec.downloads)], spec.setup
        made.requirements = spec.requirements or None
        return replace(run, provenance=made, command=run.command or _command_in(spec))

    def _read_code(self, manifest: str) -> Content | None:
        entries = self._if_readable(lambda: read_entries(self._fleet.store, manifest))
        return None if entries is None else _content("", entries)

    def _read_inputs(self, manifests: Sequence[str], of_runs: Sequence[RunInput]) -> list[Content]:
        def read() -> list[Content]:
            store = self._fleet.store
            entries = [entry for key in manifests for entry in read_entries(store, key)]
            return _by_input(entries + [e for each in of_runs for e in entries_of(store, each)])

        return self._if_readable(read) or []

    def _if_readable(self, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except (RecordError, MissingObjectError) as error:
            self._fleet.reporter.warn(str(error))
            return None


def _command_in(spec: Spec) -> Command | None:
    """An older launcher wrote it only there."""
    return preview(spec.command, spec.model, spec.params) or None


def _by_input(entries: Iterable[Entry]) -> list[Content]:
    """One item for each name at the project's top, and for each binary and archive."""
    groups: dict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        top = entry.path.partition("/")[0]
        groups[entry.path if top == STATE_DIRECTORY else top][entry.path] = entry
    contents = []
    for _, group in sorted(groups.items()):
        if any(entry.kind == "file" for entry in group.values()):
            contents.append(_content(posixpath.commonpath(list(group)), list(group.values())))
    return contents


def _content(path: str, entries: Sequence[Entry]) -> Content:
    """Unlike a manifest's own hash, this one leaves out the times and the places in the store."""
    files = [entry for entry in entries if entry.kind == "file"]
    named = sorted((e.path.removeprefix(path), e.hash, e.link) for e in entries if e.kind != "dir")
    digest = files[0].hash if files and files[0].path == path else None
    digest = digest or hash_bytes(msgspec.json.encode(named))
    return Content(
        path=path or ".",
        hash=f"blake3:{digest}" if all(file.hash for file in files) else None,
        files=len(files),
        size=sum(file.size for file in files),
    )


def _downloaded(item: Download) -> Content:
    known = {"sha256": item.sha256, "git-sha1": item.git_sha1, "version": item.version}
    digest = next((f"{kind}:{value}" for kind, value in known.items() if value), None)
    return Content(path=item.path, hash=digest, size=item.size, url=item.url)
