"""The runs in a project's store, and the pods behind them."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

from msgspec.structs import replace

from agent.core import layout
from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.errors import MayflyError, RecordError
from agent.core.records.model import PodState
from agent.core.records.run import Launch, RunRecords, now
from agent.core.store.base import Store
from launcher.base.console import warn
from launcher.base.errors import ConfigError, did_you_mean
from launcher.project.project import Project
from launcher.providers.base import Pod
from launcher.providers.pod_finder import PodFinder
from launcher.runs.status import Records, RunStatus, derive_member_status, derive_status
from launcher.runs.status_cache import StatusCache

T = TypeVar("T")

READERS = 32
RUN_ID = re.compile(r"\d{8}-\d{6}-[a-z0-9-]+")
MIN_PARTIAL_ID = 4

Look = Callable[[Launch, bool], Pod | None]


def latest_attempts(runs: Iterable[RunStatus]) -> list[RunStatus]:
    """A run that was resumed, or whose pod was replaced, gives way to the later one."""
    by_age = sorted(runs, key=lambda run: run.created_at)
    latest = {(run.group, run.name): run for run in by_age}
    return in_order(r for r in by_age if latest[r.group, r.name] is r or not r.is_over)


def in_order(runs: Iterable[RunStatus]) -> list[RunStatus]:
    """Group by group, the one that was last added to at the end, and as its runs were named."""
    by_age = sorted(runs, key=lambda run: run.created_at)
    last_at = {run.group: run.created_at for run in by_age}
    return sorted(by_age, key=lambda r: (last_at[r.group] if r.group else r.created_at, r.position))


class Fleet:
    def __init__(self, project: Project, clock: Clock = SYSTEM_CLOCK) -> None:
        self.project, self.clock, self.reporter = project, clock, project.reporter
        self.pods = PodFinder(project)
        self.provider, self.provider_of = self.pods.provider, self.pods.provider_of
        self._opening = threading.Lock()

    @property
    def store(self) -> Store:
        """Opened when first used: a pod must be removable without it."""
        with self._opening:
            return self.project.store

    def records(self, run_id: str) -> RunRecords:
        return RunRecords(self.store, run_id)

    def launch(self, run_id: str) -> Launch:
        launch = self.records(run_id).launch()
        if launch is None:
            raise RecordError(f"The run {run_id} has no launch record in {self.store.name}.")
        return launch

    def run_ids(self) -> list[str]:
        """Oldest first."""
        folders = (item.key for item in self.store.children(layout.RUNS) if item.key.endswith("/"))
        return sorted(folder.split("/")[1] for folder in folders)

    def resolve(self, name: str, this_project: bool = False) -> str:
        """A run's id, from all or part of it, a pod's id, or a model's name (its latest run)."""
        if RUN_ID.fullmatch(name) and self.store.stat(layout.record(name, "launch")):
            return name
        ids = self.run_ids()
        launches = self.launches(ids)
        named = [i for i, x in launches.items() if name in (x.model, x.name, x.pod_id, x.pod_name)]
        if named:
            ours = [i for i in named if launches[i].project == self.project.name]
            if this_project and not ours and name == launches[named[-1]].model:
                other = launches[named[-1]].project
                raise ConfigError(f"{name} is a run of {other}. Name it by its id: {named[-1]}.")
            latest = max(ours or named, key=lambda i: launches[i].created_at)
            if name == launches[latest].model and len(_variants(launches, latest)) > 1:
                raise ConfigError(f"{name} is a sweep. Name one run of `launcher status {name}`.")
            return latest
        if any(name == launch.group for launch in launches.values()):
            raise ConfigError(f"{name} is a group. Name one run of `launcher status {name}`.")
        partial = [i for i in ids if len(name) >= MIN_PARTIAL_ID and name.lower() in i]
        if len(partial) == 1:
            return partial[0]
        if partial:
            raise ConfigError(f"{name} fits several runs: {', '.join(partial[-5:])}. Name one.")
        words = (word for launch in launches.values() for word in (launch.model, launch.group))
        raise ConfigError(
            f"No run {name!r} is in {self.store.name}.{did_you_mean(name, [*ids, *words])} "
            "`launcher status` lists the runs."
        )

    def group(self, name: str, this_project: bool = False) -> list[str]:
        """The runs of a group, or of a model's latest sweep; or none. "" is the latest group."""
        if RUN_ID.fullmatch(name):
            return []
        launches = {i: x for i, x in self.launches(self.run_ids()).items() if not x.members}
        ours = {i: x for i, x in launches.items() if x.project == self.project.name}
        if not name:
            if not ours:
                raise ConfigError(f"{self.store.name} has no run of {self.project.name}.")
            name = max(ours.values(), key=lambda launch: launch.created_at).group
        found = [i for i, launch in ours.items() if launch.group == name]
        if not found and (of_model := [i for i, launch in ours.items() if launch.model == name]):
            variants = _variants(ours, max(of_model, key=lambda i: ours[i].created_at))
            found = [i for ids in variants.values() for i in ids] if len(variants) > 1 else []
        return found or [i for i, x in launches.items() if x.group == name and not this_project]

    def select(self, names: Sequence[str]) -> list[RunStatus]:
        """Runs and groups, the latest group if none is named; of a group, the latest attempts."""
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

    def launches(self, run_ids: Sequence[str]) -> dict[str, Launch]:
        """Those that can be read. Only `launch` is sure to have the settings."""
        settled = self._cache.runs
        found = {i: settled[i].launch for i in run_ids if i in settled}
        found |= _each(self.launch, [i for i in run_ids if i not in found], lambda error: None)
        return {run_id: found[run_id] for run_id in run_ids if run_id in found}

    def status(self, run_id: str) -> RunStatus:
        launch = self.launch(run_id)
        shared_pod = self.status(launch.shared_pod) if launch.shared_pod else None
        return self._status(run_id, launch, shared_pod, lambda x, _: self.pods.find(x, None))

    def statuses(self, run_ids: Sequence[str], ask_providers: bool = True) -> list[RunStatus]:
        """A run whose records cannot be read is left out, with a warning."""
        since = time.monotonic()

        def listed(launch: Launch, confirm: bool) -> Pod | None:
            return self.pods.find(launch, since, confirm)

        found = self._statuses(run_ids, listed if ask_providers else None)
        self._cache.save()
        return [found[run_id] for run_id in run_ids if run_id in found]

    @cached_property
    def _cache(self) -> StatusCache:
        return StatusCache(self.store.name)

    def _statuses(self, run_ids: Sequence[str], look: Look | None) -> dict[str, RunStatus]:
        def complain(error: RecordError) -> None:
            if look:
                warn(str(error))

        found = {i: run for i in run_ids if (run := self._settled(i, look))}
        launches = _each(self.launch, [i for i in run_ids if i not in found], complain)
        # A shared pod before its runs: once it has ended, all that they will write is there.
        shared = sorted({launch.shared_pod for launch in launches.values()} - {""})
        found |= self._statuses(shared, look) if shared else {}

        def one(run_id: str) -> RunStatus:
            launch = launches[run_id]
            run = self._status(run_id, launch, found.get(launch.shared_pod), look)
            if not launch.shared_pod or launch.shared_pod in self._cache.runs:
                self._cache.note(launch, run)
            return run

        return found | _each(one, [i for i in launches if i not in found], complain)

    def _settled(self, run_id: str, look: Look | None) -> RunStatus | None:
        """As it was, unless the provider shows a pod for it after all."""
        if not (settled := self._cache.runs.get(run_id)):
            return None
        pod_state = _state_of(settled.launch, look, is_over=True)[1]
        return replace(settled.run, pod_state=pod_state) if not pod_state.exists else None

    def _status(
        self, run_id: str, launch: Launch, shared_pod: RunStatus | None, look: Look | None
    ) -> RunStatus:
        records = self.records(run_id)
        result = records.result()
        state = None if result and result.outputs_complete else records.state()
        if shared_pod:
            launch.pod_name, launch.pod_id = shared_pod.pod_name, shared_pod.pod_id
            launch.provider = shared_pod.provider
            return derive_member_status(run_id, Records(launch, state, result), shared_pod, now())
        if state and launch.nodes == 1:  # of two pods from one create, the first to report counts
            launch.pod_id = state.pod_id
        pod, pod_state = _state_of(launch, look, is_over=bool(result or launch.ended))
        last_words = None
        if result is None and pod_state.is_down:
            result = records.result()  # it may have finished between the two questions
            last_words = (
                None if result or launch.ended else self.store.get(layout.last_words(run_id))
            )
        is_unsaved = result and not result.outputs_complete and pod_state == PodState.RUNNING
        if is_unsaved and result and state and state.heartbeat_at > result.finished_at:
            result = None  # started again, to save what the store would not take before
        run = derive_status(run_id, Records(launch, state, result, last_words), pod_state, now())
        run.pod_id = run.pod_id or (pod.id if pod else None)
        return run


def _variants(launches: Mapping[str, Launch], run_id: str) -> dict[str, list[str]]:
    """The runs of that run's model in its group, by name."""
    one, by_name = launches[run_id], dict[str, list[str]]()
    for other_id, other in launches.items():
        if (other.project, other.group, other.model) == (one.project, one.group, one.model):
            by_name.setdefault(other.name, []).append(other_id)
    return by_name


def _state_of(launch: Launch, look: Look | None, is_over: bool) -> tuple[Pod | None, PodState]:
    try:
        if look:
            pod = look(launch, not is_over)
            return pod, pod.state if pod else PodState.GONE
    except MayflyError as error:
        if not is_over:
            warn(f"Cannot tell whether {launch.provider} pods still exist. {error}")
    return None, PodState.UNKNOWN


def _each(
    read: Callable[[str], T], run_ids: Sequence[str], if_damaged: Callable[[RecordError], None]
) -> dict[str, T]:
    def one(run_id: str) -> dict[str, T]:
        try:
            return {run_id: read(run_id)}
        except RecordError as error:
            if_damaged(error)
            return {}

    with ThreadPoolExecutor(READERS) as pool:
        return {run_id: x for found in pool.map(one, run_ids) for run_id, x in found.items()}
