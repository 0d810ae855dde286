"""What every command works on: the runs in a project's store, and the pods behind them."""

import dataclasses
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property

from agent.core import layout
from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.records.run import Launch, RunRecords
from agent.core.store.base import Store
from launcher.base.errors import ConfigError
from launcher.project.project import Project
from launcher.providers.base import Provider
from launcher.providers.pod_finder import PodFinder
from launcher.runs import catalogue
from launcher.runs.names import RUN_ID, RunNames, UnknownNameError
from launcher.runs.order import latest_attempts
from launcher.runs.owners import OWNER_VARIABLE, belonging, current_owner, is_anothers
from launcher.runs.rm_marks import Marks, refuse_if_removed
from launcher.runs.status import RunStatus
from launcher.runs.status_reader import StatusReader, Survey


class Fleet:
    """Holds the store, the providers, the clock and the reporter. Safe to share between threads."""

    def __init__(
        self,
        project: Project,
        clock: Clock = SYSTEM_CLOCK,
        store: Store | None = None,
        providers: Mapping[str, Provider] | None = None,
        mine: bool = False,
    ) -> None:
        """`store` becomes the project's store, and `providers` replace those of the registry.

        With `mine`, names and lists cover only the user's own runs.
        """
        if store is not None:
            project.store = store
        self.project, self.clock, self.reporter = project, clock, project.reporter
        self.pods = PodFinder(project, clock, providers)
        self.provider, self.provider_of = self.pods.provider, self.pods.provider_of
        self.mine, self._said = mine, set[str]()
        self._opening = threading.Lock()

    @property
    def store(self) -> Store:
        """It is opened when first used, because a pod must be removable without it."""
        with self._opening:
            return self.project.store

    @cached_property
    def owner(self) -> str:
        """Who the user is."""
        return current_owner(self.project)

    def is_anothers(self, run: Launch | RunStatus) -> bool:
        return bool(run.owner) and is_anothers(run.owner, self.owner)

    def covers(self, run: Launch | RunStatus) -> bool:
        """Whether a name or a list may stand for it. What protects a run must not ask this."""
        return not self.mine or (bool(run.owner) and not self.is_anothers(run))

    def records(self, run_id: str) -> RunRecords:
        return RunRecords(self.store, run_id)

    def run_ids(self) -> list[str]:
        """Every run in the store, the oldest first."""
        return catalogue.run_ids(self.store)

    def survey(self) -> Survey:
        """Like `statuses` of all the `run_ids`, and quicker."""
        return self._reader.survey()

    def launch(self, run_id: str) -> Launch:
        """The launch record as it is now. RecordError if it is missing or damaged."""
        return self._reader.launch(run_id)

    def launches(self, run_ids: Sequence[str]) -> dict[str, Launch]:
        """The launch records that can be read. Those from the cache lack their `settings`."""
        return self._reader.launches(run_ids)

    def status(self, run_id: str) -> RunStatus:
        """One run as it is now, never from the cache. RecordError if it cannot be read."""
        return self._reader.status(run_id)

    def statuses(self, run_ids: Sequence[str], ask_providers: bool = True) -> list[RunStatus]:
        """A run whose records cannot be read is left out, with a warning."""
        return self._reader.statuses(run_ids, ask_providers)

    def resolve(self, name: str, this_project: bool = False) -> str:
        """A run's id, from all or part of it, a pod's id, or a model's name (its latest run)."""
        if RUN_ID.fullmatch(name) and self.store.stat(layout.record(name, "launch")):
            refuse_if_removed(self.store, [name])
            run_id, launches = name, self.launches([name])
        else:
            names = self.all_names()
            launches = dict(names.launches)
            try:
                run_id = self._covered(names).resolve(name, this_project)
            except UnknownNameError:  # it may be one that `mine` leaves out
                in_group = names.group(name, this_project) if self.mine and name else []
                run_id = in_group[-1] if in_group else names.resolve(name, this_project)
        if self.mine and not (run_id in launches and self.covers(launches[run_id])):
            owner = launches[run_id].owner if run_id in launches else ""
            whose = belonging({name: owner}) if owner else f"{name} has no known owner"
            raise ConfigError(f"{whose}, and --mine {self._narrows_to}.")
        self._say_whose([run_id], launches)
        return run_id

    def group(self, name: str, this_project: bool = False) -> list[str]:
        """The runs of a group or of a model's latest sweep, or none. "" is the latest group."""
        if RUN_ID.fullmatch(name):
            return []
        names = self._covered(self.all_names())
        try:
            run_ids = names.group(name, this_project)
        except UnknownNameError as error:
            if not self.mine:
                raise
            raise ConfigError(f"{error} --mine {self._narrows_to}.") from None
        if run_ids:
            self._say_whose(run_ids, names.launches, names.launches[run_ids[0]].group)
        return run_ids

    @catalogue.listing_once()
    def select(self, names: Sequence[str]) -> list[RunStatus]:
        """The named runs, and the latest attempts of named groups. No name is the latest group."""
        if "" in names:
            raise ConfigError("An empty word names no run. `launcher status` lists the runs.")
        selected: dict[str, RunStatus] = {}
        for name in names or [""]:
            if ids := self.group(name):
                runs = latest_attempts(self.statuses(ids))
            else:
                runs = [self.status(self.resolve(name))]
            selected |= {run.run_id: run for run in runs}
        return list(selected.values())

    def all_names(self) -> RunNames:
        """Whatever `mine` says."""
        ids = Marks(self.store).remaining(self.run_ids())
        return RunNames(ids, self.launches(ids), self.project.name, self.store.name)

    def _covered(self, names: RunNames) -> RunNames:
        if not self.mine:
            return names
        own = {run_id: launch for run_id, launch in names.launches.items() if self.covers(launch)}
        return dataclasses.replace(names, run_ids=list(own), launches=own)

    @property
    def _narrows_to(self) -> str:
        return f"takes only the runs of {self.owner}. Drop it, or set {OWNER_VARIABLE}"

    def _say_whose(
        self, run_ids: Sequence[str], launches: Mapping[str, Launch], group: str = ""
    ) -> None:
        """Once for each run, however often a command looks it up."""
        news = (i for i in run_ids if i in launches and i not in self._said)
        if owners := {i: launches[i].owner for i in news if self.is_anothers(launches[i])}:
            self._said.update(owners)
            self.reporter.say(f"In {group}, " * bool(group) + f"{belonging(owners)}.")

    @cached_property
    def _reader(self) -> StatusReader:
        return StatusReader(self.store, self.pods, self.clock, self.reporter)
