"""Everything that a launch puts in the store before its first pod exists."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from agent import layout
from agent.store.manifest import Entry, pin
from agent.store.scan import Source
from agent.workspace import BIN
from launcher.config import Inputs
from launcher.console import count, say, size
from launcher.errors import ConfigError
from launcher.folder_index import FolderIndex, UploadOptions, upload_by_folder
from launcher.local_inputs import LocalInput, find_binaries, find_data
from launcher.project import Project
from launcher.snapshot import snapshot
from launcher.transfer_view import summary, watched


class Payload:
    """Making one only reads this machine, and finds every problem that can be found here."""

    def __init__(self, project: Project, inputs_by_model: Mapping[str, Inputs]) -> None:
        self._project = project
        self._inputs: dict[str, list[LocalInput]] = {}
        found: dict[str, list[LocalInput]] = {}
        for model, inputs in inputs_by_model.items():
            if repr(inputs) not in found:
                found[repr(inputs)] = [
                    *find_binaries(project, inputs.binaries),
                    *find_data(project, inputs.data, inputs.plain),
                ]
            self._inputs[model] = found[repr(inputs)]
        everything = [item for items in found.values() for item in items]
        self._sources = distinct_sources(everything)
        self._code = snapshot(project, {item.path for item in everything if item.path})

    def describe(self) -> str:
        return f"code ({_measure(self._code)}) and inputs ({_measure(self._sources)})"

    def upload(self) -> dict[str, list[str]]:
        """Returns the manifests that pin each model's files."""
        project, store = self._project, self._project.store
        with watched("Uploading") as progress:
            code_index = FolderIndex(store, f"{layout.INTERNAL}/code/{project.name}")
            code = code_index.upload(self._code, progress, UploadOptions(), project.root)
            stored = upload_by_folder(
                store, self._sources, progress, UploadOptions(pin=True), project.root
            )
        progress.raise_if_failed()
        say(summary("Uploaded", progress))
        by_key, code_key = {entry.path: entry for entry in stored}, pin(store, code)
        pinned: dict[int, str] = {}
        for items in self._inputs.values():
            if items and id(items) not in pinned:
                pinned[id(items)] = pin(store, (e for i in items for e in _in_pod(i, by_key)))
        return {
            model: [code_key, *([pinned[id(items)]] if items else [])]
            for model, items in self._inputs.items()
        }


def distinct_sources(inputs: Iterable[LocalInput]) -> list[Source]:
    by_key: dict[str, Source] = {}
    for source in (source for item in inputs for source in item.sources):
        first = by_key.setdefault(source.entry.path, source)
        if first.signature != source.signature and {first.entry.kind, source.entry.kind} != {"dir"}:
            raise ConfigError(
                f"{first.local} and {source.local} would both be stored as {source.entry.path}. "
                "Rename one of them."
            )
    return list(by_key.values())


def _in_pod(item: LocalInput, stored: Mapping[str, Entry]) -> Iterator[Entry]:
    if not item.is_binary:
        for source in item.sources:
            key = source.entry.path
            yield replace(stored[key], path=f"{item.path}{key[len(item.key) :]}")
        return
    on_path = f"{BIN}/{posixpath.basename(item.key)}"
    yield replace(stored[item.key], path=item.path or on_path)
    if item.path:
        yield Entry(on_path, "link", link=posixpath.relpath(item.path, BIN))


def _measure(sources: list[Source]) -> str:
    files = [source.entry for source in sources if source.entry.kind == "file"]
    return f"{count(len(files), 'file')}, {size(sum(entry.size for entry in files))}"
