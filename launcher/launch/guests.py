"""Carries out `spawn --on`: uploads the files, and sends the runs to a pod that exists.

A run's records come first, and the wish that names it to the pod last. So a launcher that dies
leaves either a whole run or one that the pod never hears of, and the pod ends as it would have.
"""

import contextlib
from collections.abc import Sequence
from functools import partial

from agent.core import layout
from agent.core.errors import MayflyError, StoreError
from agent.core.records.model import Phase, PodState, Reason
from agent.core.records.run import Outcome, with_run_id
from agent.core.records.wishes import Wish
from launcher.base.errors import ConfigError
from launcher.base.parallel import in_parallel
from launcher.base.text import duration
from launcher.files.holds import holding
from launcher.keys.renewal import require_widenable, widen_store_key
from launcher.launch.hosts import Host
from launcher.launch.launch_plan import LaunchFiles
from launcher.launch.plan import FilesOf, PlannedRun
from launcher.launch.record import new_launch
from launcher.launch.spawn import Spawn
from launcher.launch.stages import with_results
from launcher.launch.succession import sole_turn
from launcher.runs import catalogue
from launcher.runs.derive import POD_ENDED_FIRST
from launcher.runs.fleet import Fleet
from launcher.runs.status import RunStatus
from launcher.runs.wishes import state_wish

POLL_S, ASK_PROVIDER_EVERY_S, ANSWER_S = 0.1, 2.0, 120.0
NO_ANSWER = Outcome.failed(
    Reason.NEVER_STARTED,
    f"The pod did not take the run within {duration(ANSWER_S)}. Spawn it without --on.",
)


class GuestSpawn(Spawn):
    """Its runs take turns on the host's pod, so it has no `pods` and no `requests`."""

    rents_pods = False

    def __init__(
        self,
        fleet: Fleet,
        runs: Sequence[PlannedRun],
        payload: LaunchFiles,
        host: Host,
        group: str | None = None,
    ) -> None:
        self.host, self._has_own_key = host, False
        super().__init__(fleet, runs, payload, group=group)

    def plan(self) -> None:
        for run in self.runs:
            if run.waits_for:
                raise ConfigError(
                    f"{run.name} waits for another run, which --on cannot do. Spawn the stages one "
                    "after the other."
                )
            self.host.require_secrets(run)
        self._has_own_key = require_widenable(
            self.fleet.project, self.host.run.run_id, self.fleet.clock
        )

    def go(self, await_start: bool) -> None:
        fleet = self.fleet
        with holding(fleet.store, fleet.clock, fleet.reporter) as hold:
            files_of = with_results(fleet, self.runs, self.payload.upload())
            hold.narrow_to(key for run in self.runs for key in files_of(run).manifests)
            if self._has_own_key:
                self._widen_key(files_of)
            try:
                in_parallel(partial(self._record, files_of), self.runs)
                wishes = state_wish(self.host.terms.records, Wish(guests=self._ids))
            except MayflyError as error:
                self._withdraw(Outcome.failed(Reason.CREATE_FAILED, str(error)))
                raise
        failure = POD_ENDED_FIRST if wishes.cancel else None
        if failure := failure or (self._await_taking() if await_start else None):
            self._withdraw(failure)
            name = self.group if len(self.runs) > 1 else self._ids[0]
            self.problems[self.runs[0].name] = with_run_id(failure.detail, name)
        else:
            self.started.update(self._ids)

    def statuses(self) -> list[RunStatus]:
        return self.fleet.statuses(self._ids)

    @property
    def _ids(self) -> list[str]:
        return [run.run_id for run in self.runs]

    def _widen_key(self, files_of: FilesOf) -> None:
        """In the turn that `extend` takes too, as both rewrite the pod's keys."""
        fleet, host_id = self.fleet, self.host.run.run_id
        access = self.store_keys.access_of_guests(self.runs, files_of)
        with sole_turn(fleet, layout.claims(host_id, "extend"), lambda: False) as is_ours:
            if not is_ours:
                raise ConfigError("Another launcher is changing the pod's store key. Try again.")
            widen_store_key(fleet.project, host_id, access, fleet.clock)

    def _record(self, files_of: FilesOf, run: PlannedRun) -> None:
        records, launch = self.fleet.records(run.run_id), new_launch(self.fleet, run)
        launch.shared_pod, launch.is_guest = self.host.run.run_id, True
        catalogue.enter(self.fleet.store, run.run_id)
        records.write(launch)
        records.write(run.spec(launch.created_at, files_of(run)))

    def _withdraw(self, outcome: Outcome) -> None:
        """If the pod does get to one of them, it reads this first and starts no job."""
        for run_id in self._ids:
            with contextlib.suppress(MayflyError):
                wish = Wish(cancel=True, ended=outcome, ended_at=self.fleet.clock.now())
                state_wish(self.fleet.records(run_id), wish)

    def _await_taking(self) -> Outcome | None:
        """None once the pod has begun the first run, or is seen at work on what comes before."""
        clock, reporter, first = self.fleet.clock, self.fleet.reporter, min(self._ids)
        records, began = self.fleet.records(first), clock.monotonic()
        asked = began
        while clock.monotonic() - began < ANSWER_S:
            with contextlib.suppress(StoreError):
                host = None
                if clock.monotonic() - asked > ASK_PROVIDER_EVERY_S:
                    asked, host = clock.monotonic(), self.fleet.status(self.host.run.run_id)
                if records.state():  # after the host, since a pod that has ended wrote all before
                    reporter.say(f"Started as {first}.")
                    return None
                if host and host.pod_state in (PodState.GONE, PodState.STOPPED):
                    return POD_ENDED_FIRST
                if host and host.phase == Phase.SAVING and not host.liveness(clock.now()).silent_s:
                    began = clock.monotonic()  # an `up` pod first saves, for as long as that takes
                if host and (before := _what_comes_first(host, first)):
                    reporter.say(f"Queued: the pod is busy with {before}.")
                    return None
            clock.sleep(POLL_S)
        return NO_ANSWER


def _what_comes_first(host: RunStatus, run_id: str) -> str | None:
    if host.is_over:
        return None if host.unsaved_guest == run_id else host.unsaved_guest
    return None if host.phase in (Phase.READY, Phase.SAVING) else "its own start"
