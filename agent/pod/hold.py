"""Keeps a pod up after its run, for the user to look at over SSH and to send guests to."""

from __future__ import annotations

import contextlib
import math
import threading
from concurrent.futures import Future
from datetime import datetime, timedelta

import structlog
from msgspec.structs import replace

from agent.core.errors import MayflyError
from agent.core.records import pod_env
from agent.core.records.budget import Usage, idle_hold_s, over_budget
from agent.core.records.model import Reason
from agent.core.records.run import Limits, Outcome, Result, RunRecords, Spec
from agent.core.records.wishes import Wish
from agent.pod.guest_agent import GuestAgent, guest_workspace
from agent.pod.services import PodServices
from agent.pod.sshd import SshServer
from agent.pod.traffic import Traffic
from agent.pod.wish_reader import LOOK_FOR_GUESTS_S, WishReader
from agent.runtime.background import Tolerant
from agent.runtime.backlog import Backlog
from agent.runtime.retry import retry_store
from agent.runtime.stop import CANCELLED, INTERRUPTED

log = structlog.get_logger()

STORE_WAIT_S = 2.5
# While a guest works, the result keeps saying that the pod is held, so that no launcher reaps it.
LEASE_S, RENEW_EVERY_S = 600.0, 30.0
_ENDS_THE_POD = (Reason.STORE_UNREACHABLE, Reason.MAX_COST)


class Hold:
    """The main thread waits for no store, so the pod ends in time even if that hangs."""

    def __init__(
        self, pod: PodServices, records: RunRecords, spec: Spec, result: Result, ssh: SshServer
    ) -> None:
        self._pod, self._records, self._spec, self._ssh = pod, records, spec, ssh
        self._clock, self._scheduler, self._result = pod.clock, pod.scheduler, result
        self._reader, self._wishes = WishReader(records), Wish()
        self._reading, self._read_at = pod.scheduler.submit(self._reader.read), -math.inf
        self._price = float(pod.env.get(pod_env.PRICE) or 0)
        self._traffic = Traffic(pod.env, result.traffic_cost)
        self._served: list[str] = []
        self._published_at, self._writing = -math.inf, threading.Lock()
        self._used_at = 0.0  # when an SSH session last put the end off

    def keep(self, until: datetime) -> None:
        """Return at the deadline, on a signal or on `launcher down`."""
        log.warning("holding_pod", until=until.isoformat(timespec="seconds"))
        self._ssh.revive()
        self._scheduler.submit(Tolerant("price", self._learn_price))
        # After a restart the deadline may seem past, although `launcher extend` has moved it.
        self._scheduler.wait(self._reading, STORE_WAIT_S)
        while not self._pod.stop.signalled:
            self._look()
            if self._wishes.cancel:
                break
            if guest := self._next_guest():
                if not self._serve(guest):
                    return
                until = self._result.held_until or until
                continue
            if self._spec.interactive and self._ssh.active_at > self._used_at:
                self._used_at, until = self._ssh.active_at, self._idle_until()
                self._renew(until)
            end = max(until, self._wishes.hold_until or until)
            if (left_s := (end - self._clock.now()).total_seconds()) <= 0:
                return
            self._pod.stop.sleep(min(left_s, LOOK_FOR_GUESTS_S))
            patience_s = min(LOOK_FOR_GUESTS_S, max(0, left_s - LOOK_FOR_GUESTS_S))
            self._scheduler.wait(self._read_again(), patience_s)
        if guest := self._result.unsaved_guest:  # a restart has cut it off
            self._conclude(guest, self._agent_of(guest), may_go_on=False)

    def close(self) -> None:
        if not self._pod.env.is_rented:  # a rented pod's disk goes by itself, and sooner
            self._remove_saved_workspaces()

    def _remove_saved_workspaces(self) -> None:
        for workspace in (guest_workspace(self._pod, guest) for guest in self._served):
            if not workspace.is_unsaved:
                workspace.remove()

    def _look(self) -> None:
        if self._reading.done() and not self._reading.exception():
            self._wishes = self._reading.result()
            self._ssh.on_request(self._wishes.ssh)

    def _read_again(self) -> Future[Wish]:
        self._look()
        if self._reading.done():
            self._reading = self._scheduler.submit(self._reader.read)
        return self._reading

    def _next_guest(self) -> str | None:
        """The project is lent only once the store has all that the pod's own run left in it."""
        if not (self._spec.may_take_guests and self._result.outputs_complete):
            return None
        asked = (self._result.unsaved_guest, *self._wishes.guests)
        return next((guest for guest in asked if guest and guest not in self._served), None)

    def _serve(self, guest: str) -> bool:
        """Do a guest's run, unless it has ended before a restart. Returns whether to go on."""
        agent, began, lent_s = self._agent_of(guest), self._clock.monotonic(), self._result.lent_s
        self._remove_saved_workspaces()  # this run needs the room
        self._served.append(guest)
        self._pod.workspace.mark_unsaved()  # so that any ending of the pod keeps its disk
        self._result = replace(self._result, unsaved_guest=guest)
        self._publish(self._clock.now() + timedelta(seconds=LEASE_S))
        outcome = agent.run_all(self._price)
        self._result.lent_s = lent_s + self._clock.monotonic() - began
        return self._conclude(guest, agent, may_go_on=outcome.reason not in _ENDS_THE_POD)

    def _conclude(self, guest: str, agent: GuestAgent, may_go_on: bool) -> bool:
        """Returns whether the pod waits for another guest."""
        with contextlib.suppress(MayflyError):
            agent.save_leftovers(lambda: None)
        if is_saved := not guest_workspace(self._pod, guest).is_unsaved:
            self._pod.workspace.mark_saved()
            self._result = replace(self._result, unsaved_guest="")
        goes_on = may_go_on and is_saved and not self._wishes.cancel
        self._publish(self._idle_until() if goes_on else self._clock.now())
        return goes_on

    def _agent_of(self, guest: str) -> GuestAgent:
        def why_stop() -> Outcome | None:
            if self._clock.monotonic() - self._read_at >= STORE_WAIT_S:
                self._read_at = self._clock.monotonic()
                self._read_again()
            self._look()
            self._renew(self._clock.now() + timedelta(seconds=LEASE_S))
            if self._pod.stop.signalled:
                return INTERRUPTED
            return CANCELLED if self._wishes.cancel else self._check_limits(guest)

        return GuestAgent(self._pod, self._records.store, self._spec, guest, why_stop)

    def _check_limits(self, guest: str) -> Outcome | None:
        backlog = guest_workspace(self._pod, guest).noted_backlog() or Backlog()
        traffic_cost = self._count_traffic(backlog.sent_bytes)
        traffic_cost += self._traffic.cost_of_uploading(backlog.size_bytes)
        usage = Usage(self._age_s, backlog.guessed_s, traffic_cost=traffic_cost)
        outcome = over_budget(self._limits, self._price, usage)
        return outcome and replace(outcome, detail=f"Its pod's limit came first. {outcome.detail}")

    def _count_traffic(self, uploaded_bytes: int = 0) -> float:
        """Returns what all the pod's traffic has cost. The next result that is written has it."""
        self._traffic.measure(0, uploaded_bytes)
        self._result.traffic_cost = self._traffic.cost
        return self._traffic.cost

    @property
    def _limits(self) -> Limits:
        return self._wishes.applied_to(self._spec.limits)

    @property
    def _age_s(self) -> float:
        starts = (self._spec.created_at, *(phase.began_at for phase in self._result.phases[:1]))
        return (self._clock.now() - min(starts)).total_seconds()

    def _idle_until(self) -> datetime:
        traffic_cost = self._count_traffic()
        seconds = idle_hold_s(self._spec, self._limits, self._price, self._age_s, traffic_cost)
        return self._clock.now() + timedelta(seconds=seconds)

    def _learn_price(self) -> None:
        if self._price and (launch := self._records.launch()):
            self._price = launch.price_per_hour or self._price

    def _renew(self, until: datetime) -> None:
        """Publish that end, but only now and then. Never blocks."""
        left_s = ((self._result.held_until or until) - self._clock.now()).total_seconds()
        if self._clock.monotonic() - self._published_at >= min(RENEW_EVERY_S, left_s):
            self._publish(until, wait_s=0)

    def _publish(self, until: datetime, wait_s: float = STORE_WAIT_S) -> None:
        def write() -> None:
            with self._writing:  # each write takes the latest, so a slow one undoes none
                retry_store(lambda: self._records.write(self._result), self._clock, LEASE_S)

        self._result = replace(self._result, held_until=until)
        self._published_at = self._clock.monotonic()
        self._scheduler.wait(self._scheduler.submit(Tolerant("hold", write)), wait_s)
