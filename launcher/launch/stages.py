"""Finds the runs that `after` and `run:NAME` stand for, and pins their results."""

import dataclasses
import graphlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property

from agent.core import layout
from agent.core.records.model import Status
from agent.core.records.run import Launch, RunInput
from agent.core.results.as_input import entries_of
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.manifest import pin
from launcher.base.errors import ConfigError, did_you_mean
from launcher.files.local_inputs import inner_path
from launcher.launch.file_checks import check_disk
from launcher.launch.plan import FilesOf, PlannedRun, RunFiles
from launcher.project.schema import DataInput
from launcher.runs.fleet import Fleet
from launcher.runs.lineage import lineages
from launcher.runs.order import latest_attempts
from launcher.runs.rm_marks import refuse_if_removed
from launcher.runs.status import RunStatus

MAX_FOLDER_BYTES = 200

Stage = PlannedRun | RunStatus


def linked(fleet: Fleet, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
    """The runs of one launch, each with the runs that come before it. Refuses what cannot be."""
    finder = _Finder(fleet, runs)
    runs = [finder.link(run) for run in runs]
    names = {run.run_id: run.model for run in runs}
    try:
        graphlib.TopologicalSorter({run.run_id: run.waits_for for run in runs}).prepare()
    except graphlib.CycleError as error:
        cycle = " after ".join(names[run_id] for run_id in reversed(error.args[1]))
        raise ConfigError(
            f"The stages form a cycle: {cycle}. Take one out of `after`, or out of the inputs."
        ) from None
    return runs


def with_results(fleet: Fleet, runs: Sequence[PlannedRun], files_of: FilesOf) -> FilesOf:
    """Adds a manifest of the results that each run takes from runs that have succeeded."""
    # An `rm` may have been at work since the launch was planned.
    taken = {each.run_id for run in runs for each in run.run_inputs}
    refuse_if_removed(fleet.store, taken, {run.resumes.run_id for run in runs if run.resumes})

    @cache
    def pinned(inputs: tuple[RunInput, ...]) -> tuple[str, int]:
        entries = [entry for each in inputs for entry in entries_of(fleet.store, each)]
        return pin(fleet.store, entries), sum(entry.size for entry in entries)

    added: dict[str, list[str]] = {}
    for run in runs:
        if ready := tuple(each for each in run.run_inputs if each.run_id not in run.waits_for):
            manifest, size_bytes = pinned(ready)
            check_disk(size_bytes, run)
            added[run.name] = [manifest]

    def of(run: PlannedRun) -> RunFiles:
        files = files_of(run)
        return files._replace(manifests=files.manifests + added.get(run.name, []))

    return of


def place_of(item: DataInput) -> str:
    """Where a `run:NAME` input goes in the project."""
    if not item.run or item.unpack or item.sha256:
        raise ConfigError(
            f"{item.source!r} is a folder of results. Write it as run:NAME, with a model's name or "
            "a run's id, and with no `unpack` or `sha256`."
        )
    return inner_path(item.to or layout.component(item.run))


class _Finder:
    def __init__(self, fleet: Fleet, runs: Sequence[PlannedRun]) -> None:
        self._fleet, self._runs = fleet, runs
        self._planned = {i: run for run in runs for i in (*run.follows, run.run_id)}
        self._named, self._latest = cache(self._find), cache(self._latest_attempt)

    def link(self, run: PlannedRun) -> PlannedRun:
        if run.after is None:
            before = [stage for name in run.settings.after for stage in self._named(name.strip())]
            inputs = []
            for item in run.settings.inputs.of_runs:
                place, name = place_of(item), item.run or ""
                # A model that takes its own results takes those of its last success.
                stages = self._last_success(name) if name == run.model else self._named(name)
                inputs += [RunInput(s.run_id, place + _folder(s, stages, name)) for s in stages]
                before += stages
        else:
            before = list(map(self._latest, run.after))
            inputs = [RunInput(self._latest(i.run_id).run_id, i.to) for i in run.run_inputs]
        taken = {each.run_id for each in inputs}
        waits_for = {s.run_id for s in before if not _has_succeeded(s, run, s.run_id in taken)}
        return dataclasses.replace(
            run,
            after=tuple(dict.fromkeys(stage.run_id for stage in before)),
            run_inputs=tuple(inputs),
            waits_for=frozenset(waits_for),
        )

    def _latest_attempt(self, run_id: str) -> Stage:
        if run_id in self._planned:
            return self._planned[run_id]
        return self._fleet.status(lineages(self._fleet, [run_id])[run_id][-1])

    def _find(self, name: str) -> Sequence[Stage]:
        """In this launch and the rest of its group, or else the latest success."""
        names, group = {run.name for run in self._runs}, self._runs[0].group
        others = [r for r in self._in_store(name, group) if r.name not in names]
        planned = [r for r in self._runs if name in (r.model, r.name)]
        return planned + others or self._last_success(name)

    def _last_success(self, name: str) -> Sequence[RunStatus]:
        by_age = sorted(self._called(name).values(), key=lambda x: x.created_at, reverse=True)
        if not by_age:
            return self._by_id_or_group(name)
        newest: list[RunStatus] = []
        for group in dict.fromkeys(launch.group for launch in by_age):
            runs = self._in_store(name, group)
            newest = newest or runs
            if runs and all(run.ended_as_intended for run in runs):
                say = self._fleet.reporter.say if runs is newest else self._fleet.reporter.warn
                which = runs[0].run_id if len(runs) == 1 else f"the {len(runs)} runs of {group}"
                say(f"{name} is {which}{'' if runs is newest else ', as no later one succeeded'}.")
                return runs
        return newest  # which is then refused

    def _by_id_or_group(self, name: str) -> list[RunStatus]:
        try:
            return self._fleet.select([name])
        except ConfigError:
            refuse_if_removed(self._fleet.store, [name])
            known = [*self._fleet.project.config.models, *(run.model for run in self._runs)]
            if name in known:
                raise ConfigError(f"{name} has never run. Add it to --models.") from None
            raise ConfigError(
                f"`after` or an input names {name!r}, which is no model of this launch, and no "
                f"run in the store.{did_you_mean(name, known)}"
            ) from None

    def _in_store(self, name: str, group: str) -> list[RunStatus]:
        ids = [run_id for run_id, launch in self._called(name).items() if launch.group == group]
        return latest_attempts(self._fleet.statuses(ids))

    def _called(self, name: str) -> dict[str, Launch]:
        return {i: x for i, x in self._launches.items() if name in (x.model, x.name)}

    @cached_property
    def _launches(self) -> Mapping[str, Launch]:
        fleet = self._fleet
        found = ((i, x) for i, x in fleet.all_names().launches.items() if fleet.covers(x))
        return {i: x for i, x in found if x.project == fleet.project.name and x.role.is_listed}


def _has_succeeded(stage: Stage, run: PlannedRun, needs_results: bool) -> bool:
    """False if it may yet. A run can wait only for its own group, which one keeper keeps."""
    if isinstance(stage, PlannedRun):
        return False
    if stage.ended_as_intended:
        if needs_results and stage.outputs_removed and stage.status == Status.SUCCEEDED:
            raise ConfigError(
                f"{run.name} needs the results of {stage.run_id}, which were removed."
            )
        return True
    if stage.group == run.group and (stage.retry_is_due or not stage.is_over):
        return False
    if stage.is_over:
        what, way_on = f"has not succeeded ({stage.status})", f"resume {stage.group}"
    else:
        what, way_on = "has not finished", f"wait {stage.run_id}"
    raise ConfigError(
        f"{run.name} comes after {stage.run_id}, which {what}. Run `launcher {way_on}`."
    )


def _folder(stage: Stage, stages: Iterable[Stage], name: str) -> str:
    """Each run of a sweep gets a folder that is named by its parameters, such as /lr=0.1,seed=2."""
    words = [f"{key}={value}" for key, value in stage.params.items()]
    if len({other.model for other in stages}) > 1:
        words.insert(0, stage.model)
    if not words or name not in (stage.model, stage.group):
        return ""
    folder = layout.component(",".join(words)).encode()
    if len(folder) > MAX_FOLDER_BYTES:
        folder = folder[: MAX_FOLDER_BYTES - 9] + b"-" + hash_bytes(folder)[:8].encode()
    return f"/{folder.decode(errors='ignore')}"
