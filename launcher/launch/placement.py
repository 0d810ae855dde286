"""Decides which request a run tries next."""

import contextlib
import dataclasses
import threading
from collections.abc import Collection, Iterable
from datetime import datetime

from msgspec.structs import replace

from launcher.base.errors import ConfigError
from launcher.launch.plan import PlannedRun
from launcher.project.schema import PodSettings
from launcher.providers.base import Provider, Request
from launcher.providers.market import clouds_for, default_floors, gather
from launcher.providers.offers import Offer, ranking
from launcher.providers.registry import ANY, CLOUDS, provider_for
from launcher.runs.fleet import Fleet

ANY_PRICE = 1e6


def highest_price(run: PlannedRun, requests: Collection[Request]) -> float:
    """Returns the most that a run may pay an hour. No later search for offers goes above it."""
    shown = max((request.price_per_hour for request in requests), default=0)
    if run.keeping:
        return run.keeping.max_price
    limits = run.settings.limits
    searches_later = limits.wait_for_capacity or limits.retries or run.awaited
    return (searches_later and run.settings.pod.max_price) or shown


class Placement:
    """One serves all the runs of a launch, so that they avoid each other's offers and failures."""

    def __init__(self, fleet: Fleet, failed_machines: Iterable[str]) -> None:
        self._fleet, self._failed_machines = fleet, set(failed_machines)
        self._failed_places: set[tuple[str | None, str]] = set()
        self._claimed: set[str] = set()
        self._turns: dict[int, threading.Semaphore] = {}
        self._ready: set[str] = set()
        self._lock = threading.Lock()
        self.picked: list[Offer] = []  # if the user has picked offers, no other is tried
        self.shortlists = True  # whether, without a price cap, only the cheaper offers count
        self.ceilings: dict[str, float] = {}  # by run name: the highest price that was shown

    def provider(self, run: PlannedRun, name: str) -> Provider:
        return self._fleet.provider(provider_for(name, run.settings.pod.nodes))

    def turn(self, run: PlannedRun) -> threading.Semaphore:
        """A run holds this while it asks for its pod, so that time in the queue is not counted."""
        names = self._names(run)
        at_once = min(self.provider(run, name).creates_at_once for name in names)
        return self._turns.setdefault(at_once, threading.Semaphore(at_once))

    def prepare(self, run: PlannedRun, requests: Collection[Request]) -> None:
        """Prepares only providers that may be asked, so no login goes to a cloud with no offer."""
        with_offers = {request.provider for request in requests}
        for name in self._names(run):
            if name in with_offers:
                self._prepare_once(run, name)
            elif run.settings.limits.wait_for_capacity:
                with contextlib.suppress(ConfigError):  # this cloud can never fill the order
                    self._prepare_once(run, name)

    def _prepare_once(self, run: PlannedRun, name: str) -> None:
        """Pods that start alike need it only once."""
        start = repr((name, run.settings.image, run.settings.requirements))
        if start not in self._ready:
            self.provider(run, name).prepare(run.order(self._fleet.clock.now()))
            self._ready.add(start)

    def candidates(self, run: PlannedRun, created_at: datetime) -> list[Request]:
        """Returns the requests that the run may try, the best first."""
        order, pod, names = run.order(created_at), run.settings.pod, self._names(run)
        kinds = run.keeping.picked if run.keeping else ()  # the offers themselves may be gone

        def ask(name: str, wanted: PodSettings) -> list[Request]:
            if kinds or not self.shortlists:
                wanted = replace(wanted, max_price=wanted.max_price or ANY_PRICE)
            settings = replace(order.settings, pod=wanted)
            needs = list(order.new_settings)
            if name in CLOUDS and not CLOUDS[name].known_to_old_agents:
                needs.append(f"how to end its pod at {CLOUDS[name].title}")
            ordered = dataclasses.replace(order, settings=settings, new_settings=needs)
            return self.provider(run, name).plan(ordered)

        def rank(request: Request) -> tuple[float, ...]:
            return ranking(pod.sort)(request.offer) if request.offer else ()

        by_gpu = gather(names, pod, ask, self._fleet.reporter)
        if pod.sort:  # --sort outranks the order in which the GPUs were named
            by_gpu = [[request for requests in by_gpu for request in requests]]
        if pod.sort or len(names) > 1:
            by_gpu = [sorted(requests, key=rank) for requests in by_gpu]
        ceiling = run.keeping.max_price if run.keeping else self.ceilings.get(run.name, ANY_PRICE)
        found = [
            request
            for requests in by_gpu
            for request in requests
            if request.price_per_hour <= ceiling
            and not (request.offer and request.offer.machine in self._failed_machines)
        ]
        if self.picked and not pod.cpus:
            found = [r for o in self.picked for r in found if r.offer and r.offer.id == o.id]
        elif kinds:
            found = [r for r in found if r.offer and (r.offer.provider, r.offer.gpu) in kinds]
        return sorted(found, key=self._is_unpromising)

    def unasked_filters(self, run: PlannedRun) -> str:
        """Sentences, each with a leading space, on what narrows a search without being asked."""
        return default_floors(self._names(run), run.settings.pod)

    def claim(self, request: Request) -> bool:
        """Whether the request may be tried. One machine's offer goes to the first run that asks."""
        if not (request.offer and request.offer.machine):
            return True
        with self._lock:
            is_free = request.offer.id not in self._claimed
            self._claimed.add(request.offer.id)
            return is_free and request.offer.machine not in self._failed_machines

    def release(self, request: Request) -> None:
        """Gives up the claim on an offer that could not be rented, as it may come back."""
        self._claimed.discard(request.offer.id if request.offer else "")

    def note_failure(self, request: Request) -> None:
        """Avoids the host from now on. If none is named, its GPU and place are tried last."""
        self.avoid(request.offer.machine if request.offer else None, request.gpu, request.place)

    def avoid(self, machine: str | None, gpu: str | None, place: str) -> None:
        if machine:
            self._failed_machines.add(machine)
        else:
            self._failed_places.add((gpu, place))

    def _is_unpromising(self, request: Request) -> tuple[bool, bool]:
        is_sold_out = bool(request.offer and request.offer.is_sold_out)
        return is_sold_out, (request.gpu, request.place) in self._failed_places

    def _names(self, run: PlannedRun) -> list[str]:
        if run.provider != ANY:
            return [run.provider]
        return clouds_for(self._fleet.pods, None, run.settings.pod)
