"""Which request a run tries next. One of these serves a whole launch."""

import contextlib
import dataclasses
import threading
from collections.abc import Collection, Iterable
from datetime import datetime

from msgspec.structs import replace

from agent.core.records.run import now
from launcher.base.errors import ConfigError
from launcher.launch.plan import PlannedRun
from launcher.project.schema import Pod
from launcher.providers.base import Provider, Request
from launcher.providers.market import clouds_for, gather
from launcher.providers.offers import Offer, ranking
from launcher.providers.registry import provider_for
from launcher.runs.fleet import Fleet

ANY_PRICE = 1e6


def highest_price(run: PlannedRun, requests: Collection[Request]) -> float:
    """What a run may come to pay an hour: no later search goes above it."""
    shown = max((request.price_per_hour for request in requests), default=0)
    return (run.settings.limits.wait_for_capacity and run.settings.pod.max_price) or shown


class Placement:
    def __init__(self, fleet: Fleet, failed_machines: Iterable[str]) -> None:
        self._fleet, self._failed_machines = fleet, set(failed_machines)
        self._failed_places: set[tuple[str | None, str]] = set()
        self._claimed: set[str] = set()
        self._turns: dict[int, threading.Semaphore] = {}
        self._lock = threading.Lock()
        self.picked: list[Offer] = []  # if the user chose, nothing else is tried
        self.shortlists = True  # whether, without a price cap, only the cheaper offers count
        self.ceilings: dict[str, float] = {}  # by run name: the highest price that was shown

    def provider(self, run: PlannedRun, name: str) -> Provider:
        return self._fleet.provider(provider_for(name, run.settings.pod.nodes))

    def turn(self, run: PlannedRun) -> threading.Semaphore:
        """Held while a run asks for its pod, so that its clock does not run while it queues."""
        names = self._names(run)
        at_once = min(self.provider(run, name).creates_at_once for name in names)
        return self._turns.setdefault(at_once, threading.Semaphore(at_once))

    def prepare(self, run: PlannedRun, requests: Collection[Request]) -> None:
        """For the providers that may be asked: no login goes to a cloud that has no offer."""
        with_offers = {request.provider for request in requests}
        for name in self._names(run):
            if name in with_offers:
                self.provider(run, name).prepare(run.order(now()))
            elif run.settings.limits.wait_for_capacity:
                with contextlib.suppress(ConfigError):  # then it never has any
                    self.provider(run, name).prepare(run.order(now()))

    def candidates(self, run: PlannedRun, created_at: datetime) -> list[Request]:
        order, pod, names = run.order(created_at), run.settings.pod, self._names(run)

        def ask(name: str, wanted: Pod) -> list[Request]:
            if not self.shortlists:
                wanted = replace(wanted, max_price=wanted.max_price or ANY_PRICE)
            settings = replace(order.settings, pod=wanted)
            return self.provider(run, name).plan(dataclasses.replace(order, settings=settings))

        def rank(request: Request) -> tuple[float, ...]:
            return ranking(pod.sort)(request.offer) if request.offer else ()

        by_gpu = gather(names, pod, ask, self._fleet.reporter)
        if pod.sort:  # it outranks the order in which the GPUs were named
            by_gpu = [[request for requests in by_gpu for request in requests]]
        if pod.sort or len(names) > 1:
            by_gpu = [sorted(requests, key=rank) for requests in by_gpu]
        ceiling = self.ceilings.get(run.name, ANY_PRICE)
        found = [
            request
            for requests in by_gpu
            for request in requests
            if request.price_per_hour <= ceiling
            and not (request.offer and request.offer.machine in self._failed_machines)
        ]
        if self.picked:
            found = [r for o in self.picked for r in found if r.offer and r.offer.id == o.id]
        return sorted(found, key=self._is_unpromising)

    def claim(self, request: Request) -> bool:
        """Whether this run may try it: one machine's offer is for the first run that asks."""
        if not (request.offer and request.offer.machine):
            return True
        with self._lock:
            is_free = request.offer.id not in self._claimed
            self._claimed.add(request.offer.id)
            return is_free and request.offer.machine not in self._failed_machines

    def release(self, request: Request) -> None:
        """It could not be had, and may come back."""
        self._claimed.discard(request.offer.id if request.offer else "")

    def note_failure(self, request: Request) -> None:
        """RunPod names no host, so there the GPU type and place go to the end of the line."""
        if request.offer and request.offer.machine:
            self._failed_machines.add(request.offer.machine)
        else:
            self._failed_places.add((request.gpu, request.place))

    def _is_unpromising(self, request: Request) -> tuple[bool, bool]:
        is_sold_out = bool(request.offer and request.offer.is_sold_out)
        return is_sold_out, (request.gpu, request.place) in self._failed_places

    def _names(self, run: PlannedRun) -> list[str]:
        if run.provider != "any":
            return [run.provider]
        return clouds_for(self._fleet.pods, None, run.settings.pod)
