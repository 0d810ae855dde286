"""Gets one run its pod. The record is written first, and the run never ends up with two pods."""

import contextlib
import dataclasses
import itertools
import threading
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from agent.core.clock import Clock
from agent.core.errors import MayflyError
from agent.core.records.model import LaunchRole, PodState, Reason, Status
from agent.core.records.run import Control, Outcome, RunRecords
from agent.core.records.wishes import Wish
from launcher.base.errors import (
    CreateUncertainError,
    NoCapacityError,
    NotAllowedError,
    ProviderError,
)
from launcher.base.parallel import in_parallel
from launcher.base.text import dollars, duration
from launcher.launch.costs import has_backstop
from launcher.launch.placement import Placement
from launcher.launch.plan import FilesOf, PlannedRun, common_files
from launcher.launch.queueing import put_back
from launcher.launch.record import describe_request, new_launch
from launcher.launch.secret_marks import secret_marks
from launcher.launch.store_keys import StoreKeys
from launcher.providers.base import Pod, Provider, Request
from launcher.providers.http_api import ApiError
from launcher.runs import catalogue
from launcher.runs.down import remove_pod
from launcher.runs.fleet import Fleet
from launcher.runs.wishes import state_wish, write_launch

CREATE_ATTEMPTS = 3
# A create whose reply was lost can still take effect, or show in the list, a little later.
LOOK_AGAIN_AFTER_S = (0, 1, 2, 4)
MIN_CAPACITY_PAUSE_S, MAX_CAPACITY_PAUSE_S = 2.0, 60.0
NOTICE_INTERRUPT_S = 0.2


class InterruptedLaunchError(MayflyError):
    """The user stopped the launch before this run had a pod."""


def sleep_unless(interrupted: threading.Event, seconds: float, clock: Clock) -> bool:
    """Sleep, but wake early if the event is set. Returns whether it is."""
    while seconds > 0 and not interrupted.is_set():
        clock.sleep(min(seconds, NOTICE_INTERRUPT_S))
        seconds -= NOTICE_INTERRUPT_S
    return interrupted.is_set()


def capacity_pause_s(waited_s: float) -> float:
    return min(max(MIN_CAPACITY_PAUSE_S, waited_s / 4), MAX_CAPACITY_PAUSE_S)


def _may_pass(error: MayflyError) -> bool:
    """Whether a later try can get the pod that this one did not."""
    is_outage = isinstance(error, ApiError) and error.is_uncertain
    return is_outage or type(error) in (NoCapacityError, InterruptedLaunchError)


class Creation:
    """One attempt at a pod for one run, or for the members of one shared pod."""

    provider: Provider  # these two are set once a request has been tried
    request: Request

    def __init__(
        self,
        fleet: Fleet,
        placement: Placement,
        keys: StoreKeys,
        run: PlannedRun,
        files_of: FilesOf,
        interrupted: threading.Event,
    ) -> None:
        self.fleet, self.run, self._keys = fleet, run, keys
        self.pod: Pod | None = None
        self.put_back_for: MayflyError | None = None
        self.records: RunRecords = fleet.records(run.run_id)
        self.launch = new_launch(fleet, run)
        if run.interactive or run.limits.keep_on_failure:
            self.launch.secret_marks = secret_marks(run, run.run_id)
        self._placement, self._files_of, self._interrupted = placement, files_of, interrupted
        self._files = common_files([files_of(each) for each in run.runs])
        self._uncertain = False  # whether a pod may exist that was never confirmed
        self._spec_at: datetime | None = None  # the `created_at` of the spec that is in the store
        self._clock, self._reporter = fleet.clock, fleet.reporter

    def create(self, may_put_back: bool = False) -> None:
        """Leaves either `pod` or `launch.ended` set, unless the runs go back to the queue."""
        launch = self.launch
        try:
            self._enter_in_catalogue()
            self._write_members()
            self.pod = self._create_or_wait()
        except MayflyError as error:
            if may_put_back and not self._uncertain and _may_pass(error):
                put_back(self.fleet, self.run)
                self.put_back_for = error
            else:
                self._give_up(error)
            return
        request, order = self.request, self.run.order(launch.created_at)
        launch.pod_id, launch.gpu = self.pod.id, request.gpu
        launch.price_per_hour = self.pod.price_per_hour or request.price_per_hour
        launch.stop_at = self.pod.stop_at
        if has_backstop(request) and not launch.stop_at:
            self._reporter.warn(
                "The provider confirmed no deadline (stopAt), so nothing there is known to end a "
                "pod whose agent never starts. Wait for the first heartbeat before you leave."
            )
        self._fit_deadline(self.pod, order.stop_at(launch.price_per_hour))
        price = f", {request.gpu} at {dollars(launch.price_per_hour)}/h" if request.gpu else ""
        self._reporter.say(f"{self.run.name}: pod {self.pod.id} on {request.place}{price}")
        self.save()
        if (cap := self.run.settings.pod.max_price) and launch.price_per_hour > cap + 1e-6:
            what = f"It costs {dollars(launch.price_per_hour)}/h, over --max-price"
            self.discard(Outcome.failed(Reason.OVER_PRICE, f"{what}. So it was deleted."))

    def discard(self, outcome: Outcome) -> None:
        """Delete a pod on which no job has begun."""
        assert self.pod
        self.cancel()
        remove_pod(self.provider, self.pod.name, self.pod.id, self._clock)
        self.end(outcome)

    def end(self, outcome: Outcome) -> None:
        self.launch.ended, self.launch.ended_at = outcome, self._clock.now()
        self.save()

    def cancel(self) -> None:
        """If a pod of this run ever starts, it ends itself without training."""
        with contextlib.suppress(MayflyError):
            state_wish(self.records, Wish(cancel=True))

    def save(self) -> None:
        try:
            write_launch(self.records, self.launch)
        except MayflyError as error:
            self._reporter.warn(f"The record of {self.run.run_id} is not up to date. {error}")

    def remove_duplicates(self) -> None:
        """A create whose reply was lost can make a second pod, and so can a second launcher."""
        first = self.run.runs[0]
        if not (self.pod and (self._uncertain or first.follows or first.queued)):
            return
        # A node's report does not name its cluster, and an outage must not spare a second one.
        state = None if self.launch.role is LaunchRole.CLUSTER else self.records.state()
        keep = state.pod_id if state else self.pod.id
        for pod in self._pods_of_this_name():
            if pod.id != keep:
                remove_pod(self.provider, pod.name, pod.id, self._clock)
        if keep != self.pod.id:
            self.pod, self.launch.pod_id = Pod(keep, self.launch.pod_name, PodState.RUNNING), keep
            self.save()

    def _enter_in_catalogue(self) -> None:
        ids = [run.run_id for run in (self.run, *self.run.members) if not run.follows]
        # `take_over` has entered the others.
        in_parallel(partial(catalogue.enter, self.fleet.store), ids)

    def _write_members(self) -> None:
        """Point each member's record at this pod, after the pod's own record exists."""

        def write(member: PlannedRun) -> None:
            records, launch = self.fleet.records(member.run_id), launches[member.run_id]
            launch.shared_pod, launch.lanes = self.run.run_id, self.run.lanes
            write_launch(records, launch)
            if member.queued or not records.spec():  # else it is from the pod that this replaces
                files = self._files_of(member)
                own = files.after_pod(self._files) if member.after or files != self._files else None
                unbudgeted = dataclasses.replace(member, budget=None)  # the pod has the budget
                records.write(unbudgeted.spec(self._clock.now(), files, own))

        if launches := {m.run_id: new_launch(self.fleet, m) for m in self.run.members}:
            self.records.write(self.launch)
            in_parallel(write, self.run.members)

    def _fit_deadline(self, pod: Pod, wanted: datetime) -> None:
        """A pod that is cheaper than its catalogue said gets more hours for its money."""
        if self.launch.stop_at and (wanted - self.launch.stop_at).total_seconds() > 60:
            try:
                self.provider.move_deadline(pod.id, wanted)
                self.launch.stop_at = wanted
            except ProviderError as error:
                self._reporter.warn(
                    f"The provider may stop {pod.id} before its budget is spent. {error}"
                )

    def _create_or_wait(self) -> Pod:
        """Try every candidate, and go on trying for as long as `wait_for_capacity` allows."""
        patience_s, began = self.run.settings.limits.wait_for_capacity, self._clock.monotonic()
        for round_number in itertools.count():
            try:
                return self._try_candidates()
            except ProviderError as error:
                waited_s = self._clock.monotonic() - began
                if waited_s >= patience_s or self._uncertain or not _may_pass(error):
                    raise
            if not round_number:
                self._reporter.say(
                    f"{self.run.name}: no GPU is free. Trying for {duration(patience_s)}; "
                    "keep this command running."
                )
            self.launch.created_at = self._clock.now()  # so that it reads as starting, not as lost
            self.save()
            pause_s = capacity_pause_s(waited_s)
            sleep_unless(self._interrupted, min(pause_s, patience_s - waited_s), self._clock)
            if self._interrupted.is_set() or (self.records.control() or Control()).cancel:
                break
        raise InterruptedLaunchError("Stopped while it waited for a GPU.")

    def _try_candidates(self) -> Pod:
        tried: list[str] = []
        refusals: list[NoCapacityError] = []
        with self._placement.turn(self.run):
            self.launch.created_at = self._clock.now()
            for request in self._placement.candidates(self.run, self.launch.created_at):
                # After a lost reply a pod may turn up yet, and must be where the record says.
                is_elsewhere = self._uncertain and request.provider != self.launch.provider
                if is_elsewhere or not self._placement.claim(request):
                    continue
                self._write_records(request)
                try:
                    return self._create_once(self._keys.equip(self.run, request, self._files_of))
                except NoCapacityError as error:
                    self._placement.release(request)
                    tried.append(f"{request.gpu} on {request.place}")
                    refusals.append(error)
        advice = "Add more choices to --gpu, try --provider any, or --wait-for-capacity 1h."
        advice += self._placement.unasked_filters(self.run)
        if not tried:
            raise NoCapacityError(f"No offer passes the filters; see `launcher offers`. {advice}")
        if all(isinstance(refusal, NotAllowedError) for refusal in refusals):
            raise refusals[-1]
        listed = "; ".join(tried[:6]) + (f"; {len(tried) - 6} more" if len(tried) > 6 else "")
        raise NoCapacityError(
            f"No pod was to be had. Tried: {listed}. Last answer: {refusals[-1]} {advice}"
        )

    def _write_records(self, request: Request) -> None:
        launch, before = self.launch, replace(self.launch)
        self.request, self.provider = request, self._placement.provider(self.run, request.provider)
        describe_request(launch, request)
        launch.start_timeout_s = self.run.limits.start_timeout_s + request.loading_s
        if launch != before or self._spec_at != launch.created_at:
            self.records.write(launch)
        if self._spec_at != launch.created_at:  # no pod exists that could have read an earlier one
            self.records.write(self.run.spec(launch.created_at, self._files))
            self._spec_at = launch.created_at

    def _create_once(self, request: Request) -> Pod:
        for _ in range(CREATE_ATTEMPTS if request.may_repeat else 1):
            if self._interrupted.is_set():
                raise InterruptedLaunchError("Interrupted before its pod was created.")
            try:
                return self.provider.create(request)
            except CreateUncertainError as error:
                self._uncertain, failure = True, error
            if pod := self._look_for_pod():
                return pod
        raise ProviderError(str(failure))

    def _look_for_pod(self) -> Pod | None:
        for pause_s in LOOK_AGAIN_AFTER_S:
            self._clock.sleep(pause_s)
            if pods := self._pods_of_this_name():
                return pods[0]
            if state := self.records.state():  # a short job has come and gone
                return Pod(state.pod_id, self.launch.pod_name, PodState.RUNNING)
        return None

    def _pods_of_this_name(self) -> list[Pod]:
        return [pod for pod in self.provider.pods() if pod.name == self.launch.pod_name]

    def _give_up(self, error: MayflyError) -> None:
        detail = str(error)
        if self.run.keeping and not self._spec_at:  # a keeper needs it, to try again
            with contextlib.suppress(MayflyError):
                self.records.write(self.run.spec(self.launch.created_at, self._files))
        if self._uncertain:
            self.cancel()
            detail += (
                f" A pod named {self.launch.pod_name} may exist all the same; it ends itself if "
                f"it starts. Make sure with `launcher down {self.run.run_id}`."
            )
        if isinstance(error, InterruptedLaunchError):
            self.end(Outcome(Status.CANCELLED, Reason.CANCELLED, detail))
        elif isinstance(error, NoCapacityError):
            self.end(Outcome.failed(Reason.NO_CAPACITY, detail))
        else:
            self.end(Outcome.failed(Reason.CREATE_FAILED, detail))
