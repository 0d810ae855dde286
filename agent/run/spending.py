"""Stops a job while its results can still be saved within its limits, and tells of an overrun."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from agent.core.records.budget import DELETING_S, Usage, allowance, hold_s, idle_hold_s, over_budget
from agent.core.records.model import Reason
from agent.core.records.run import Limits, Outcome, Spec
from agent.core.transfer.progress import Progress
from agent.pod.services import PodServices
from agent.pod.traffic import Traffic
from agent.run.heartbeat import Heartbeat
from agent.runtime.backlog import Backlog, Pace
from agent.runtime.workspace import Workspace

MEASURE_EVERY_S = 1.0


class Spending:
    def __init__(
        self, pod: PodServices, spec: Spec, heartbeat: Heartbeat, backlog: Callable[[], Backlog]
    ) -> None:
        self._pod, self._spec, self._heartbeat, self._own_backlog = pod, spec, heartbeat, backlog
        self._meter, self._pace = heartbeat.meter, Pace()
        self._traffic = Traffic(pod.env, heartbeat.state.traffic_cost)
        self._meter.traffic_cost = self._traffic.cost
        self._age_at_start_s = self._meter.age_s()
        self._backlog = self._published = Backlog()
        self._of_members: dict[str, Backlog] = {}
        self.downloads: list[Progress] = []

    def measure(self) -> None:
        """Call it regularly, and not from the main thread, since it may block."""
        for member in self._spec.members:  # the pod has the money, so it must leave time for them
            self._read_backlog_of(member.run_id)
        self.take_stock()
        self._pace.note(self._backlog, self._pod.clock.monotonic())
        own = self._own_backlog()
        if self._pod.env.is_member and own != self._published:
            with contextlib.suppress(OSError):
                self._pod.workspace.note_backlog(own)
                self._published = own

    def take_stock(self) -> None:
        """Bring the cost and the warnings up to date, without touching the disk."""
        self._backlog = Backlog.total([self._own_backlog(), *self._of_members.copy().values()])
        pulled_bytes = sum(each.moved_bytes for each in self.downloads)
        self._traffic.measure(pulled_bytes, self._backlog.sent_bytes)
        self._meter.traffic_cost = self._heartbeat.state.traffic_cost = self._traffic.cost
        self._warn_of_traffic()
        self._warn_of_overrun()

    def check(self) -> Outcome | None:
        """The guard of `max_runtime` and `max_cost`."""
        backlog, measured_s = self._backlog, self._pace.measured_s
        usage = Usage(
            self._meter.age_s(),
            upload_s=backlog.guessed_s if measured_s is None else measured_s,
            is_measured=measured_s is not None,
            traffic_cost=self._traffic.cost + self._traffic.cost_of_uploading(backlog.size_bytes),
        )
        return over_budget(self._limits, self._meter.price_per_hour, usage)

    def hold_s(self) -> float:
        meter = self._meter
        return hold_s(self._limits, meter.price_per_hour, meter.age_s(), meter.traffic_cost)

    def idle_hold_s(self) -> float:
        meter = self._meter
        return idle_hold_s(
            self._spec, self._limits, meter.price_per_hour, meter.age_s(), meter.traffic_cost
        )

    @property
    def _limits(self) -> Limits:
        return self._heartbeat.control.applied_to(self._spec.limits)

    def _read_backlog_of(self, run_id: str) -> None:
        workspace = Workspace(self._pod.env.work_dir, run_id)
        known = workspace.noted_backlog() or self._of_members.get(run_id, Backlog())
        if not workspace.is_unsaved:
            known = known._replace(files=0, size_bytes=0)
        self._of_members[run_id] = known

    def _warn_of_traffic(self) -> None:
        if self._traffic.is_past_worst_case and not self._limits.max_cost:
            self._heartbeat.warnings.set(
                "traffic",
                f"Its traffic has cost ${self._traffic.cost:.2f}, which is more than the stated "
                "worst case counts. Only --max-cost and --budget limit traffic.",
            )

    def _warn_of_overrun(self) -> None:
        limits, meter = self._limits, self._meter
        allowed_s, reason = allowance(limits, meter.price_per_hour)
        # A pod that was started again after its limit, only to save, was stopped in between.
        if not meter.price_per_hour or self._age_at_start_s > allowed_s + DELETING_S:
            return
        margin = meter.price_per_hour * DELETING_S / 3600
        if limits.max_cost and meter.cost() > limits.max_cost + margin:
            what = f"It has cost ${meter.cost():.4g}, over its limit of ${limits.max_cost:.4g}"
        elif reason == Reason.MAX_RUNTIME and meter.age_s() > allowed_s + DELETING_S:
            what = f"It has taken {meter.age_s():.0f} s, over its limit of {allowed_s:g} s"
        else:
            return
        self._heartbeat.warnings.set(
            "overrun",
            f"{what}, since a job's grace and its last save are never cut short. "
            "Fewer or smaller files, or a lower stop_grace, would end it sooner.",
        )
