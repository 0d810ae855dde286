"""Decides what a launch would do: its runs, their pods, and the requests for those."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

from launcher.base.errors import ConfigError
from launcher.files.signed_urls import require_in_config
from launcher.files.store_space import SpaceProbe
from launcher.launch.assign import deal_out, group_name
from launcher.launch.costs import require_covered
from launcher.launch.keeper_pod import plan_keeper
from launcher.launch.past_runs import PastRuns
from launcher.launch.placement import Placement, highest_price
from launcher.launch.plan import FilesOf, PlannedRun
from launcher.launch.repeats import finish_launch
from launcher.launch.self_ending import warn_of_failures
from launcher.launch.stages import linked
from launcher.launch.store_keys import StoreKeys
from launcher.providers.base import Request
from launcher.providers.registry import LOCAL_PROVIDERS
from launcher.runs.fleet import Fleet


class LaunchFiles(Protocol):
    """The code and the inputs of a launch. Only `upload` changes anything."""

    @property
    def size_bytes(self) -> int:
        """About how much the upload adds to the store."""

    def check(self, run: PlannedRun) -> None:
        """Raise ConfigError if the run is bound to fail with these files."""

    def complete(self, run: PlannedRun) -> PlannedRun:
        """A copy of the run with the settings and the variables that its files call for."""

    def describe(self) -> str:
        """A phrase for people, such as "code (3 files, 2 kB)"."""

    def upload(self) -> FilesOf:
        """Put the files in the store. Returns how each run finds its own there."""


class LaunchPlan:
    """Making one checks all that can be checked, and changes nothing."""

    rents_pods = True

    def __init__(
        self,
        fleet: Fleet,
        runs: Sequence[PlannedRun],
        payload: LaunchFiles,
        group: str | None = None,
        again: bool = True,
    ) -> None:
        """Unless `again`, a repeat of a launch that left runs without a pod starts only those."""
        self.fleet, self.payload = fleet, payload
        rents = any(run.provider not in LOCAL_PROVIDERS and not run.queued for run in runs)
        self.space = SpaceProbe(fleet.project, rents and self.rents_pods)
        for run in runs:
            payload.check(run)
        runs = [payload.complete(run) for run in runs]
        self._out_of = len(runs)
        partial_launch = [] if again else self.past_runs.of_partial_launch(runs)
        self.skipped, left = finish_launch(fleet, runs, partial_launch)
        earlier_group = next((run.group for run in self.skipped), None)
        self.group = group_name(group or earlier_group, fleet.clock.now())
        named = [dataclasses.replace(r, group=self.group, project=fleet.project.name) for r in left]
        self.runs = linked(fleet, named)
        # The stages that an earlier launch has left waiting for the runs that go on here.
        goes_on = any(run.follows for run in self.runs)
        self.still_queued = self.past_runs.queued_in(self.group) if goes_on else []
        self.pods: list[PlannedRun] = []  # also those of later stages, which a keeper rents
        self.keeper: PlannedRun | None = None
        failed = self.past_runs.failed_machines() if self.rents_pods else set()
        self.placement = Placement(fleet, failed)
        self.store_keys = StoreKeys(fleet)
        self.requests: dict[str, list[Request]] = {}  # by the pod's name, in the order of trying
        self.is_detached = False  # whether nobody will wait for the pods to start
        self.plan()
        for run in (r for pod in self.pods if pod.awaited or pod.limits.retries for r in pod.runs):
            if not run.queued:
                require_in_config(fleet.project, run.model, run.settings.inputs.data)
        warn_of_failures(fleet.project, self.pods, self.requests)

    @cached_property
    def past_runs(self) -> PastRuns:
        return PastRuns(self.fleet, self._out_of)

    @property
    def rented(self) -> list[PlannedRun]:
        """All the pods that the launch pays for."""
        return [*self.pods, self.keeper] if self.keeper else self.pods

    @property
    def needs_keeper(self) -> bool:
        asks = any(pod.awaited or pod.limits.retries for pod in self.pods)
        return asks or bool(self.still_queued)

    def plan(self) -> None:
        """Find each pod's requests. Call it again after changing `placement`."""
        group, self.keeper = self.runs[0].settings.group, None
        self._find_requests(self._deal_out(group.budget))
        if group.keeper:
            queued = self.fleet.launches([run.run_id for run in self.still_queued])
            self.keeper = plan_keeper(self.fleet, self.placement, self.pods, self.requests, queued)
            left = group.budget and group.budget - (self.keeper.budget or 0)
            self._find_requests(self._deal_out(left))

    def _deal_out(self, budget: float | None) -> list[PlannedRun]:
        return deal_out(self.runs, self._out_of, budget, self.fleet.clock)

    def _find_requests(self, pods: list[PlannedRun]) -> None:
        self.pods, self.placement.ceilings, moment = pods, {}, self.fleet.clock.now()
        self.requests = {pod.name: self.placement.candidates(pod, moment) for pod in self.rented}
        for pod in self.rented:
            requests, settings = self.requests[pod.name], pod.settings
            self.placement.ceilings[pod.name] = highest_price(pod, requests)
            self.store_keys.check(pod, requests)
            require_covered(pod, requests, self.is_detached)
            waits = settings.limits.wait_for_capacity or settings.limits.retries or pod.awaited
            if waits and not (requests or settings.pod.max_price or pod.keeping):
                raise ConfigError(
                    f"Nothing is on offer for {pod.name} now, so there is no price to show. "
                    "To wait for an offer, give --max-price." + self.placement.unasked_filters(pod)
                )

    def warn_unless_kept(self) -> None:
        """For a launcher that will not stay to keep the group itself."""
        if self.needs_keeper and not self.keeper:
            self.fleet.reporter.warn(
                "Retries and later stages need a keeper, and none will be running. Give --keeper "
                f"or --wait, or run `launcher keep {self.group}`."
            )

    def check_detachable(self) -> None:
        """Refuse a launch that cannot safely be left before its pods have started."""
        self.is_detached = True
        if any(pod.settings.pod.nodes > 1 and not pod.awaited for pod in self.pods):
            raise ConfigError(
                "A cluster takes no stopAt, so nothing would end one that never starts. "
                "Drop --detach."
            )
        for pod in self.pods:
            require_covered(pod, self.requests[pod.name], is_detached=True)
