"""Everything that a launch puts in the store before its first pod exists."""

import contextlib
import dataclasses
import heapq
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from agent.core.errors import MayflyError
from agent.core.hidden_secrets import TEXT_FIELDS, hide
from agent.core.placeholders import BRACED, as_line
from agent.core.records.pod_layout import BIN
from agent.core.records.run import Archive
from agent.core.transfer.manifest import Entry, by_path, pin, pin_sorted
from agent.core.transfer.progress import Progress
from agent.core.transfer.scan import Source, is_within
from launcher.base.errors import ConfigError
from launcher.base.text import count, size, transfer_summary
from launcher.files.folder_index import FolderIndex, UploadOptions, folder_of, upload_by_folder
from launcher.files.git_state import git_state
from launcher.files.git_version import version_variables
from launcher.files.left_out import list_left_out, warn_of_left_out
from launcher.files.local_inputs import LocalInput, distinct_sources, find_binaries, find_data
from launcher.files.remote_inputs import RemoteInputs, is_remote
from launcher.files.requirements_file import check_requirements
from launcher.files.signed_urls import has_credentials
from launcher.files.snapshot import snapshot
from launcher.files.upkeep import tidying
from launcher.image.cuda import cuda_of_binary, newest_cuda
from launcher.launch.file_checks import check_disk, check_lfs_pointers, check_programs
from launcher.launch.plan import FilesOf, PlannedRun, RunFiles
from launcher.launch.stages import place_of
from launcher.project.project import Project
from launcher.project.schema import JobSettings

WORTH_ASKING_BYTES = 10**7


class InputSet:
    """The files that one [inputs] table names. Models with the same table share one of these."""

    def __init__(self, project: Project, job: JobSettings, commands: str) -> None:
        data = job.inputs.without_runs.data
        self.places_of_results = list(map(place_of, job.inputs.of_runs))
        self.local = [
            *find_binaries(project, job.inputs.binaries, commands),
            *find_data(project, [item for item in data if not is_remote(item)], job.inputs.plain),
        ]
        self.remote = RemoteInputs(project, filter(is_remote, data), job.secrets)

    @property
    def binaries(self) -> list[Source]:
        return [item.sources[0] for item in self.local if item.is_binary]

    @cached_property
    def min_cuda(self) -> str | None:
        """The newest CUDA that one of the binaries needs."""
        return newest_cuda(cuda_of_binary(binary.local) for binary in self.binaries)

    def pin(
        self, project: Project, code: str, stored: Mapping[str, Entry], left_out: list[str]
    ) -> RunFiles:
        remote = sorted(self.remote.pin_stored(), key=by_path)
        entries = heapq.merge(*(_in_pod(item, stored) for item in self.local), remote, key=by_path)
        archives = [Archive(i.path, i.unpack_to) for i in self.local if i.path and i.unpack_to]
        manifests = [code, pin_sorted(project.store, entries)] if self.local or remote else [code]
        return RunFiles(manifests, self.remote.downloads, archives + self.remote.archives, left_out)


class Payload:
    """The project's code and inputs as they are now. `LaunchFiles` describes the methods."""

    def __init__(self, project: Project, runs: Sequence[PlannedRun]) -> None:
        self._project, jobs = project, {run.model: run.settings for run in runs}
        commands = "\n".join({_as_it_runs(run) for run in runs})
        self._inputs: dict[str, InputSet] = {}
        distinct: dict[str, InputSet] = {}
        for model, job in jobs.items():
            if (table := repr((job.inputs, job.secrets))) not in distinct:
                distinct[table] = InputSet(project, job, commands)
            self._inputs[model] = distinct[table]
        local = [item for inputs in distinct.values() for item in inputs.local]
        self._sources = distinct_sources(local)
        elsewhere = _kept_out_of_code(project, distinct.values())
        ignored: list[str] = []
        self._code = snapshot(project, elsewhere, ignored)
        self._left_out = list_left_out(project.root, ignored, commands, elsewhere)
        self._versions = version_variables(project.root, self._code)
        self._git = git_state(project.root, self._code)
        self._code_paths = {source.entry.path for source in self._code}
        self._checked_models: set[str] = set()

    def check(self, run: PlannedRun) -> None:
        inputs, reporter = self._inputs[run.model], self._project.reporter
        if config := run.params.get("config"):
            self._require_sent(config, inputs)
        if run.model in self._checked_models:  # the rest is the same for all of a model's runs
            return
        if requirements := run.settings.requirements:
            is_sent = partial(self._is_sent, inputs)
            check_requirements(self._project.root, requirements, is_sent)
        local = [source for item in inputs.local for source in item.sources]
        check_programs(inputs.binaries, self._code, run, reporter)
        check_lfs_pointers(self._code, local, _as_it_runs(run), reporter)
        warn_of_left_out(self._left_out, _as_it_runs(run), reporter)
        check_disk(sum(s.entry.size for s in self._code + local) + inputs.remote.size_bytes, run)
        self._checked_models.add(run.model)

    def complete(self, run: PlannedRun) -> PlannedRun:
        inputs, settings = self._inputs[run.model], run.settings
        pod = replace(settings.pod, min_cuda=newest_cuda([settings.pod.min_cuda, inputs.min_cuda]))
        return dataclasses.replace(
            run,
            settings=replace(settings, pod=pod, env=self._versions | settings.env),
            env=run.env | inputs.remote.variables,  # a URL with credentials must not be in the spec
            git=self._git,
        )

    def _is_sent(self, inputs: InputSet, path: str) -> bool:
        is_input = any(item.path and is_within(path, item.path) for item in inputs.local)
        return is_input or path in self._code_paths

    def _require_sent(self, path: str, inputs: InputSet) -> None:
        if (self._project.root / path).is_file() and not self._is_sent(inputs, path):
            raise ConfigError(f'{path} is ignored, so no pod gets it. Add "!{path}" to `exclude`.')

    @property
    def size_bytes(self) -> int:
        """The store is asked about large inputs, since those are often there already."""
        by_folder: dict[str, dict[str, int]] = {}
        for entry in (source.entry for source in self._sources):
            by_folder.setdefault(folder_of(entry), {})[entry.path] = entry.size
        for folder, sizes in by_folder.items():
            if sum(sizes.values()) >= WORTH_ASKING_BYTES:
                with contextlib.suppress(MayflyError):  # the upload will report it
                    for stored in FolderIndex(self._project.store, folder).read().entries:
                        if sizes.get(stored.path) == stored.size:
                            sizes[stored.path] = 0
        new_bytes = sum(sum(sizes.values()) for sizes in by_folder.values())
        return new_bytes + sum(source.entry.size for source in self._code)

    def describe(self) -> str:
        return f"code ({_measure(self._code)}) and local inputs ({_measure(self._sources)})"

    def upload(self) -> FilesOf:
        project, store = self._project, self._project.store
        reporter, progress = project.reporter, Progress()
        with tidying(store, reporter), reporter.transferring("Uploading", progress):
            code_index = FolderIndex.of_code(store, project.name)
            code = code_index.upload(self._code, progress, UploadOptions(), project.root)
            stored = upload_by_folder(
                store, self._sources, progress, UploadOptions(pin=True), project.root
            )
        progress.raise_if_failed()
        reporter.say(transfer_summary("Uploaded", progress))
        by_key, code_key = {entry.path: entry for entry in stored}, pin(store, code)
        files = {
            inputs: inputs.pin(project, code_key, by_key, self._left_out)
            for inputs in {*self._inputs.values()}
        }
        return lambda run: files[self._inputs[run.model]]


def _kept_out_of_code(project: Project, input_sets: Iterable[InputSet]) -> set[str]:
    """The paths that inputs will fill on the pod, and the config file if it holds a secret."""
    paths: set[str] = set()
    for inputs in input_sets:
        paths.update(item.path for item in inputs.local if item.path)
        paths.update(f"{item.unpack_to}/" for item in inputs.local if item.unpack_to)
        paths.update(inputs.remote.places, inputs.places_of_results)
    jobs = (project.config, *project.config.models.values())
    secrets = project.secret_values([name for job in jobs for name in job.secrets])
    texts = [getattr(job, name) for job in jobs for name in TEXT_FIELDS]
    has_signed_url = any(has_credentials(item) for job in jobs for item in job.inputs.data)
    if project.config.webhook or has_signed_url or hide(texts, secrets) != texts:
        paths.add(project.config_file.name)
    return paths


def _as_it_runs(run: PlannedRun) -> str:
    """The command and the setup, with the model and the parameters filled in."""
    values = run.params | {"model": run.model}
    text = f"{as_line(run.command)}\n{as_line(run.settings.setup or '')}"
    return BRACED.sub(lambda found: values.get(found[1], found[0]), text)


def _in_pod(item: LocalInput, stored: Mapping[str, Entry]) -> Iterator[Entry]:
    """In the order of their paths. They are made one by one, since there may be very many."""
    if not item.is_binary:
        for key in sorted(source.entry.path for source in item.sources):
            yield replace(stored[key], path=f"{item.path}{key[len(item.key) :]}")
        return
    on_path = f"{BIN}/{posixpath.basename(item.key)}"
    links = [Entry(on_path, "link", link=posixpath.relpath(item.path, BIN))] if item.path else []
    yield from sorted([replace(stored[item.key], path=item.path or on_path), *links], key=by_path)


def _measure(sources: list[Source]) -> str:
    files = [source.entry for source in sources if source.entry.kind == "file"]
    return f"{count(len(files), 'file')}, {size(sum(entry.size for entry in files))}"
