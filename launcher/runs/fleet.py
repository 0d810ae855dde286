"""What every command works on: the runs in a project's store, and the pods behind them."""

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
from launcher.runs.names import RUN_ID, RunNames
from launcher.runs.order import latest_attempts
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
    ) -> None:
        """`store` becomes the project's store, and `providers` replace those of the registry."""
        if store is not None:
            project.store = store
        self.project, self.clock, self.reporter = project, clock, project.reporter
        self.pods = PodFinder(project, clock, providers)
        self.provider, self.provider_of = self.pods.provider, self.pods.provider_of
        self._opening = threading.Lock()

    @property
    def store(self) -> Store:
        """It is opened when first used, because a pod must be removable without it."""
        with self._opening:
            return self.project.store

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
            return name
        return self._names().resolve(name, this_project)

    def group(self, name: str, this_project: bool = False) -> list[str]:
        """The runs of a group or of a model's latest sweep, or none. "" is the latest group."""
        return [] if RUN_ID.fullmatch(name) else self._names().group(name, this_project)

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

    def _names(self) -> RunNames:
        ids = Marks(self.store).remaining(self.run_ids())
        return RunNames(ids, self.launches(ids), self.project.name, self.store.name)

    @cached_property
    def _reader(self) -> StatusReader:
        return StatusReader(self.store, self.pods, self.clock, self.reporter)
