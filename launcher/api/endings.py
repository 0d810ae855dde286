"""Ending pods: down, reap, and start, which lets a stopped pod save and end."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from agent.core.errors import MayflyError, RecordError, StoreError
from launcher.api.client import Client
from launcher.api.names import Names, flattened, word_for
from launcher.base.errors import ConfigError
from launcher.base.parallel import READERS, in_parallel
from launcher.runs.down import bring_down_with_retry
from launcher.runs.down_targets import end_without_store, runs_of_others, spelt_out, with_pods
from launcher.runs.fleet import Fleet
from launcher.runs.owners import belonging
from launcher.runs.reap import Reaped, reap_pods
from launcher.runs.start import Started, await_saved, pods_to_start, start_pod
from launcher.runs.status import RunStatus


@dataclass
class Endings:
    """What came of ending some pods."""

    fleet: Fleet = field(repr=False)
    run_ids: list[str] = field(default_factory=list)  # those that were ended
    errors: dict[str, BaseException] = field(default_factory=dict)  # the others, by name

    @property
    def only_error(self) -> BaseException | None:
        """The error, if only one run was tried and it failed."""
        if len(self.errors) == 1 and not self.run_ids:
            return next(iter(self.errors.values()))
        return None

    def statuses(self) -> list[RunStatus]:
        """The runs that were ended, with each shared pod replaced by its runs."""
        if not self.run_ids:
            return []  # without asking the store, which may be down
        launches = self.fleet.launches(self.run_ids)
        return self.fleet.statuses(
            [member for run_id, launch in launches.items() for member in launch.members or [run_id]]
        )

    def statuses_unless_failed(self) -> list[RunStatus]:
        if self.only_error:
            raise self.only_error
        if self.errors:
            lines = (f"{name}: {error}" for name, error in self.errors.items())
            raise MayflyError("\n".join(lines)) from next(iter(self.errors.values()))
        return self.statuses()

    @contextlib.contextmanager
    def noting_error(self, name: str) -> Iterator[None]:
        try:
            yield
        except MayflyError as error:
            self.errors[name] = error


class Reaping(NamedTuple):
    pods: list[Reaped]  # each pod that billed for nothing, and what was done about it
    problems: list[str]


class EndingClient(Client):
    def down(
        self,
        *names: Names,
        everything: bool = False,
        every_project: bool = False,
        force: bool = False,
        timeout_s: float = 120,
    ) -> list[RunStatus]:
        """Stops runs, saves their outputs, deletes their pods and confirms that those are gone.

        `everything` means each run of this project that has a pod, and `every_project` each in the
        store. `force` deletes at once, which loses unsaved outputs. `timeout_s` is how long an
        agent may take to respond. If a pod could not be ended, this raises after trying the rest.
        """
        endings = self.try_down(
            *names,
            everything=everything,
            every_project=every_project,
            force=force,
            timeout_s=timeout_s,
        )
        return endings.statuses_unless_failed()

    def try_down(
        self,
        *names: Names,
        everything: bool = False,
        every_project: bool = False,
        force: bool = False,
        timeout_s: float = 120,
        confirm: Callable[[list[RunStatus]], bool] | None = None,
    ) -> Endings:
        """Like `down`, but returns the error of each run that could not be ended.

        `confirm` is shown the runs of other people, if there are any. Unless it agrees, they stay.
        """
        if bool(names) == bool(everything or every_project):
            raise ConfigError("Either name the runs to end, or give everything=True.")
        fleet, endings = self.fleet, Endings(self.fleet)
        words = tuple(word_for(name) for name in flattened(names))
        if names and not words:
            return endings
        try:
            fleet.store.stat("runs/any")  # a store that is down fails once here, not for each run
            if names:
                targets, unreadable = spelt_out(fleet, words), list[str]()
            else:
                targets, unreadable = with_pods(fleet, every_project)
        except (StoreError, ConfigError) as problem:
            end_without_store(fleet, words if force else (), problem)
            return endings

        agreed = self._agreed(targets, force, confirm, endings) if confirm else targets
        with ThreadPoolExecutor(READERS) as pool:
            futures = {name: pool.submit(self._end, name, force, timeout_s) for name in agreed}
        for name, future in futures.items():
            if error := future.exception():
                endings.errors[name] = error
            else:
                endings.run_ids.append(future.result())
        for run_id in unreadable:
            endings.errors[run_id] = RecordError("It cannot be read, and may still have a pod.")
        if not (targets or unreadable):
            whose = ", ".join(words) or self.project.name
            self.reporter.say(f"No run of {whose} in {fleet.store.name} has a pod.")
        return endings

    def start(
        self, *names: Names, wait: bool = True, timeout_s: float | None = None
    ) -> list[RunStatus]:
        """Starts stopped pods, so that they save what their disks hold and end themselves.

        No job goes on. `timeout_s` is how long an agent may take to respond, by default its run's
        `start_timeout`. If a pod did not save, this raises after trying the rest.
        """
        return self.try_start(*names, wait=wait, timeout_s=timeout_s).statuses_unless_failed()

    def try_start(
        self, *names: Names, wait: bool = True, timeout_s: float | None = None
    ) -> Endings:
        """Like `start`, but returns the error of each run that was not saved."""
        words = [word_for(name) for name in flattened(names)]
        if not names or "" in words:
            raise ConfigError("Name the runs whose pods are to start.")
        fleet, endings = self.fleet, Endings(self.fleet)
        run_ids: list[str] = []
        for word in words:
            with endings.noting_error(word):
                run_ids += pods_to_start(fleet, word)
        started: dict[str, Started | None] = {}
        for run_id in dict.fromkeys(run_ids):
            with endings.noting_error(run_id):
                started[run_id] = start_pod(fleet, run_id)
        for run_id, pod in started.items():
            with endings.noting_error(run_id):
                if pod and wait:
                    await_saved(fleet, pod, timeout_s)
                    self.reporter.say(f"{run_id}: its results are saved, and its pod is gone.")
                endings.run_ids.append(run_id)
        return endings

    def reap(
        self, *, silent_after_s: float = 1800, force: bool = False, dry_run: bool = False
    ) -> Reaping:
        """Removes this store's pods that are finished, never started, silent or stopped.

        A disk that may hold the only copy of results is kept, unless `force` is given.
        """
        return Reaping(*reap_pods(self.fleet, silent_after_s, force, dry_run))

    def _agreed(
        self,
        names: list[str],
        force: bool,
        confirm: Callable[[list[RunStatus]], bool],
        endings: Endings,
    ) -> list[str]:
        """Returns ids, since a model's name may mean another run once the question is answered."""

        def look(name: str) -> tuple[str, list[RunStatus]]:
            with contextlib.suppress(MayflyError):  # `_end` meets the same, and knows what to do
                name = self.fleet.resolve(name, this_project=True)
                return name, runs_of_others(self.fleet, name, force)
            return name, []

        touched = dict(in_parallel(look, names))
        theirs = {run.run_id: run for runs in touched.values() for run in runs}
        if theirs and not confirm(list(theirs.values())):
            for name, runs in touched.items():
                if owners := {run.run_id: run.owner or "" for run in runs}:
                    endings.errors[name] = MayflyError(f"Left as it is: {belonging(owners)}.")
        return [name for name in touched if name not in endings.errors]

    def _end(self, name: str, force: bool, timeout_s: float) -> str:
        """Ends one run and returns its id."""
        fleet = self.fleet
        try:
            name = fleet.resolve(name, this_project=True)
            bring_down_with_retry(fleet, name, force, timeout_s)
        except (StoreError, RecordError) as error:
            end_without_store(fleet, (name,) if force else (), error)
        else:
            pod_stays = fleet.launch(name).shared_pod and fleet.status(name).has_live_pod
            self.reporter.say(f"{name}: ended." if pod_stays else f"{name}: its pod is gone.")
        return name
