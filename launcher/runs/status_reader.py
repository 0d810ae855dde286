"""Reads the statuses of runs from the store and their providers, in as few calls as it can."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from agent.core import layout
from agent.core.clock import Clock
from agent.core.errors import MayflyError, RecordError
from agent.core.metrics.judging import judged
from agent.core.metrics.stored import Metrics, read_metrics
from agent.core.records.model import LaunchRole, PodState
from agent.core.records.run import Launch, Result, RunRecords, State
from agent.core.store.base import Store
from launcher.base.parallel import in_parallel
from launcher.base.reporter import Reporter
from launcher.providers.base import Pod
from launcher.providers.pod_finder import PodFinder
from launcher.runs.catalogue import run_ids as list_runs
from launcher.runs.catalogue import with_removals
from launcher.runs.derive import (
    Records,
    derive_member_status,
    derive_status,
    for_user,
    is_from_older_agent,
    was_seen_down,
)
from launcher.runs.sightings import first_seen_down
from launcher.runs.status import RunStatus
from launcher.runs.status_cache import Recorded, StatusCache

T = TypeVar("T")

WORTH_SETTLING, LIKELY_OVER_AFTER = 200, timedelta(hours=1)
SUSPECT_CLOCK_FROM_S = 30  # a few heartbeats

# Finds a run's pod. The flag asks it to make sure before it answers that there is none.
FindPod = Callable[[Launch, bool], Pod | None]


class Survey(NamedTuple):
    run_ids: list[str]
    runs: list[RunStatus]  # those that can be read
    listed_since: int  # a mark of the `PodFinder`, since which it has the providers' lists


class StatusReader:
    """`Fleet` describes the public methods. A `find` of None means: ask no provider."""

    def __init__(
        self,
        store: Store,
        pods: PodFinder,
        clock: Clock,
        reporter: Reporter,
        cache: StatusCache | None = None,
    ) -> None:
        self._store, self._pods, self._clock, self._reporter = store, pods, clock, reporter
        self._cache = cache or StatusCache(store.name)
        self._has_settled = False

    def launch(self, run_id: str) -> Launch:
        launch = RunRecords(self._store, run_id).launch()
        if launch is None:
            raise RecordError(f"The run {run_id} has no launch record in {self._store.name}.")
        return launch

    def launches(self, run_ids: Sequence[str]) -> dict[str, Launch]:
        settled = self._cache.runs
        found = {i: settled[i].launch for i in run_ids if i in settled}
        read = _read_each(self.launch, [i for i in run_ids if i not in found], lambda error: None)
        self._settle_if_many(read)
        found |= read
        return {run_id: found[run_id] for run_id in run_ids if run_id in found}

    def status(self, run_id: str) -> RunStatus:
        return with_removals(self._store, [for_user(self._read_afresh(run_id))])[0]

    def statuses(self, run_ids: Sequence[str], ask_providers: bool) -> list[RunStatus]:
        return self._statuses(run_ids, ask_providers, self._pods.mark())

    def survey(self) -> Survey:
        since = self._pods.mark()
        with ThreadPoolExecutor() as pool:
            listing = pool.submit(list_runs, self._store)
            # A large store takes long to list. Meanwhile, ask the providers that its runs are at.
            launches = (settled.launch for settled in self._cache.runs.values())
            for launch in {(x.provider, x.nodes > 1, x.site): x for x in launches}.values():
                pool.submit(self._pods.find, launch, since)  # an error is kept with the list
        return Survey(listing.result(), self._statuses(listing.result(), True, since), since)

    def _statuses(self, run_ids: Sequence[str], ask_providers: bool, since: int) -> list[RunStatus]:
        def find_in_list(launch: Launch, confirm: bool) -> Pod | None:
            return self._pods.find(launch, since, confirm)

        try:
            found = self._read_many(run_ids, find_in_list if ask_providers else None)
        finally:  # a first reading that is interrupted is not made again
            self._cache.save()
        runs = [for_user(found[run_id]) for run_id in run_ids if run_id in found]
        return with_removals(self._store, runs)

    def _settle_if_many(self, launches: dict[str, Launch]) -> None:
        """Fills the cache, or else whoever only names runs would read them all every time."""
        before = self._clock.now() - LIKELY_OVER_AFTER
        old = [run_id for run_id, launch in launches.items() if launch.created_at < before]
        if len(old) >= WORTH_SETTLING and not self._has_settled:
            self._has_settled = True  # those that are left go on, and a loop would read them again
            quiet = StatusReader(self._store, self._pods, self._clock, Reporter(), self._cache)
            quiet.statuses(old, ask_providers=True)

    def _read_afresh(self, run_id: str) -> RunStatus:
        launch = self.launch(run_id)
        shared_pod = None
        if launch.role is LaunchRole.MEMBER:
            shared_pod = Recorded(
                self.launch(launch.shared_pod), self._read_afresh(launch.shared_pod)
            )
        return self._read_one(run_id, launch, shared_pod, lambda x, _: self._pods.find(x))

    def _read_many(self, run_ids: Sequence[str], find: FindPod | None) -> dict[str, RunStatus]:
        def warn_of(error: RecordError) -> None:
            if find:  # otherwise the statuses are only background to another command
                self._reporter.warn(str(error))

        found = {i: run for i in run_ids if (run := self._from_cache(i, find))}
        launches = _read_each(self.launch, [i for i in run_ids if i not in found], warn_of)
        # A shared pod is read before its members: once it has ended, they have written everything.
        members = (launch for launch in launches.values() if launch.role is LaunchRole.MEMBER)
        if shared_pods := sorted({launch.shared_pod for launch in members}):
            found |= self._read_many(shared_pods, find)
        pods = {
            i: Recorded(x, found[i]) for i, x in self.launches(shared_pods).items() if i in found
        }

        def read(run_id: str) -> RunStatus:
            launch = launches[run_id]
            run = self._read_one(run_id, launch, pods.get(launch.shared_pod), find)
            if launch.role is not LaunchRole.MEMBER or launch.shared_pod in self._cache.runs:
                self._cache.keep_if_settled(launch, run, self._clock.now())
            return run

        return found | _read_each(read, [i for i in launches if i not in found], warn_of)

    def _from_cache(self, run_id: str, find: FindPod | None) -> RunStatus | None:
        """None if the run is not in the cache, or if the provider shows a pod for it after all."""
        if not (settled := self._cache.runs.get(run_id)):
            return None
        _, pod_state = self._ask_provider(settled.launch, find, is_over=True)
        if pod_state.exists:  # so it has cost more than was kept
            self._cache.forget(run_id)
            return None
        return replace(settled.run, pod_state=pod_state)

    def _read_one(
        self, run_id: str, launch: Launch, shared_pod: Recorded | None, find: FindPod | None
    ) -> RunStatus:
        records = RunRecords(self._store, run_id)
        result = records.result()
        state = None if result and result.outputs_complete else records.state()
        if (report := result or state) and report.metrics and is_from_older_agent(report):
            with contextlib.suppress(RecordError):  # such an agent works out no score
                curves = read_metrics(records) or Metrics()
                report.metrics = judged(report.metrics, curves.job, launch.objective)
        if shared_pod:
            pod_run, member = shared_pod.run, Records(launch, state, result)
            launch.pod_name, launch.pod_id = pod_run.pod_name, pod_run.pod_id
            launch.provider = pod_run.provider
            return derive_member_status(
                run_id, member, pod_run, shared_pod.launch, self._clock.now()
            )
        if launch.is_queued and not (state or result):
            return derive_status(run_id, Records(launch), PodState.GONE, self._clock.now())

        recorded_id, launch.pod_id = launch.pod_id, launch.pod_id_given(state or result)
        is_over = bool(result or launch.ended) or was_seen_down(launch, state)
        is_over = is_over and not (result and result.unsaved_guest)
        pod, pod_state = self._ask_provider(launch, find, is_over)
        if pod and pod.id != recorded_id and pod.name != launch.pod_name:  # a pod wrote that id
            named_by = records.key("state" if state else "result")
            raise RecordError(f"{named_by} names {pod.id}, which is another run's pod.")
        entrypoint_error = seen_down_at = None
        if result is None and pod_state.is_down:
            result = records.result()  # it may have finished between the two questions
            if not (result or launch.ended):
                entrypoint_error = self._store.get(layout.entrypoint_error(run_id))
                if launch.pod_id:
                    last_sign_at = state.heartbeat_at if state else launch.created_at
                    seen_down_at = first_seen_down(run_id, last_sign_at, self._clock.now())
        if result and state and _is_saving_again(result, state, pod_state):
            result = None
        if state and not result and pod_state.is_live:
            state = self._in_store_time(records, state)
        found = Records(launch, state, result, entrypoint_error, seen_down_at)
        run = derive_status(run_id, found, pod_state, self._clock.now())
        run.pod_id = run.pod_id or (pod.id if pod else None)
        return run

    def _in_store_time(self, records: RunRecords, state: State) -> State:
        """An older agent goes by its host's clock, so the store says when its heartbeat came."""
        off_s = abs((self._clock.now() - state.heartbeat_at).total_seconds())
        if is_from_older_agent(state) and off_s > SUSPECT_CLOCK_FROM_S:
            stored = self._store.stat(records.key("state"))
            if stored and stored.mtime:
                return replace(state, heartbeat_at=datetime.fromtimestamp(stored.mtime, UTC))
        return state

    def _ask_provider(
        self, launch: Launch, find: FindPod | None, is_over: bool
    ) -> tuple[Pod | None, PodState]:
        if find is None:
            return None, PodState.UNKNOWN
        try:
            pod = find(launch, not is_over)
        except MayflyError as error:
            if not is_over:
                self._reporter.warn(
                    f"Cannot tell whether {launch.provider} pods still exist. {error}"
                )
            return None, PodState.UNKNOWN
        return pod, pod.state if pod else PodState.GONE


def _is_saving_again(result: Result, state: State, pod_state: PodState) -> bool:
    """Whether the pod was started again, to save what the store would not take before."""
    is_unsaved = not result.outputs_complete
    return is_unsaved and pod_state == PodState.RUNNING and state.heartbeat_at > result.finished_at


def _read_each(
    read: Callable[[str], T], run_ids: Sequence[str], if_damaged: Callable[[RecordError], None]
) -> dict[str, T]:
    """Read in parallel, and leave out the runs whose records are damaged."""

    def one(run_id: str) -> dict[str, T]:
        try:
            return {run_id: read(run_id)}
        except RecordError as error:
            if_damaged(error)
            return {}

    return {run_id: x for found in in_parallel(one, run_ids) for run_id, x in found.items()}
