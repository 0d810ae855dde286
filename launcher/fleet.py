"""The runs in a project's store, and the pods behind them."""

import contextlib
import re
import socket
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from agent import layout
from agent.errors import MayflyError, RecordError
from agent.records import Launch, RunRecords, now
from agent.store.base import Store
from launcher.console import warn
from launcher.errors import ConfigError, ProviderError, did_you_mean
from launcher.project import Project
from launcher.providers import open_provider
from launcher.providers.base import Pod, Provider
from launcher.run_status import PodState, RunStatus, derive_status

READERS = 32
RUN_ID = re.compile(r"\d{8}-\d{6}-[a-z0-9-]+")
MIN_PARTIAL_ID = 4

Listings = dict[str, list[Pod] | MayflyError]


class Fleet:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._providers: dict[str, Provider] = {}
        self._opening = threading.Lock()
        self._lock = threading.RLock()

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

    def provider(self, name: str) -> Provider:
        with self._lock:
            if name not in self._providers:
                self._providers[name] = open_provider(name, self.project)
            return self._providers[name]

    def provider_of(self, launch: Launch) -> Provider:
        if launch.site not in ("", socket.gethostname()):
            raise ProviderError(
                f"Only the machine {launch.site} can see its {launch.provider} pods."
            )
        return self.provider(launch.provider)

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
        named = [i for i, x in launches.items() if name in (x.model, x.pod_id, x.pod_name)]
        if named:
            ours = [i for i in named if launches[i].project == self.project.name]
            if this_project and not ours and name == launches[named[-1]].model:
                other = launches[named[-1]].project
                raise ConfigError(f"{name} is a run of {other}. Name it by its id: {named[-1]}.")
            return max(ours or named, key=lambda i: launches[i].created_at)
        partial = [i for i in ids if len(name) >= MIN_PARTIAL_ID and name.lower() in i]
        if len(partial) == 1:
            return partial[0]
        if partial:
            raise ConfigError(f"{name} fits several runs: {', '.join(partial[-5:])}. Name one.")
        hint = did_you_mean(name, [*ids, *(launch.model for launch in launches.values())])
        raise ConfigError(
            f"No run {name!r} is in {self.store.name}.{hint} `launcher status` lists the runs."
        )

    def launches(self, run_ids: Sequence[str]) -> dict[str, Launch]:
        """Those that can be read."""
        with ThreadPoolExecutor(READERS) as pool:
            found = zip(run_ids, pool.map(self._readable, run_ids), strict=True)
            return {run_id: launch for run_id, launch in found if launch}

    def status(self, run_id: str) -> RunStatus:
        return self._status(run_id, None)

    def statuses(self, run_ids: Sequence[str]) -> list[RunStatus]:
        """A run whose records cannot be read is left out, with a warning."""
        listings: Listings = {}

        def one(run_id: str) -> RunStatus | None:
            try:
                return self._status(run_id, listings)
            except RecordError as error:
                warn(str(error))
                return None

        with ThreadPoolExecutor(READERS) as pool:
            return [run for run in pool.map(one, run_ids) if run]

    def _readable(self, run_id: str) -> Launch | None:
        with contextlib.suppress(RecordError):
            return self.records(run_id).launch()
        return None

    def _status(self, run_id: str, listings: Listings | None) -> RunStatus:
        records, launch = self.records(run_id), self.launch(run_id)
        result = records.result()
        is_over = bool(result or launch.ended)
        state = None if result and result.outputs_complete else records.state()
        if state:  # of two pods from one create, the run is the one's that reported first
            launch.pod_id = state.pod_id
        pod_state: PodState
        try:
            pod = self._find_pod(launch, listings, confirm=not is_over)
            pod_state = pod.state if pod else "gone"
        except MayflyError as error:
            pod, pod_state = None, "unknown"
            if not is_over:
                warn(f"Cannot tell whether {launch.provider} pods still exist. {error}")
        if result is None and pod_state in ("gone", "stopped"):
            result = records.result()  # it may have finished between the two questions
        is_unsaved = result and not result.outputs_complete and pod_state == "running"
        if is_unsaved and result and state and state.heartbeat_at > result.finished_at:
            result = None  # started again, to save what the store would not take before
        run = derive_status(run_id, launch, state, result, pod_state, now())
        run.pod_id = run.pod_id or (pod.id if pod else None)
        return run

    def _find_pod(self, launch: Launch, listings: Listings | None, confirm: bool) -> Pod | None:
        provider = self.provider_of(launch) if listings is None else None
        if provider and launch.pod_id:
            return provider.get(launch.pod_id)
        listed = self._listing(launch, {} if listings is None else listings)
        named = (pod for pod in listed if pod.name == launch.pod_name)
        pod = min(named, key=lambda pod: pod.id != launch.pod_id, default=None)
        if pod is None and launch.pod_id and confirm:  # a list can lag behind
            return self.provider_of(launch).get(launch.pod_id)
        return pod

    def _listing(self, launch: Launch, listings: Listings) -> list[Pod]:
        """One call to each provider, or one failure, serves every run."""
        where = f"{launch.provider} {launch.site}"
        with self._lock:
            if where not in listings:
                try:
                    listings[where] = self.provider_of(launch).pods()
                except MayflyError as error:
                    listings[where] = error
        if isinstance(listed := listings[where], MayflyError):
            raise listed
        return listed
