"""Counts a run's age and cost, for its budget and its records."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime

from agent.core.records import pod_env
from agent.pod.services import PodServices


class CostMeter:
    """Starts with the price in the pod's variables, and corrects it once `real_price` knows it.

    What a cloud charges for one pod can differ from its catalogue. Without `real_price`, the
    first price stands.
    """

    def __init__(
        self,
        pod: PodServices,
        born_at: datetime,
        real_price: Callable[[], float | None] | None = None,
    ) -> None:
        self._clock = clock = pod.clock
        self._born = clock.monotonic() - (clock.now() - born_at).total_seconds()
        self.price_per_hour = float(pod.env.get(pod_env.PRICE) or 0)
        self.traffic_cost = 0.0
        self._real_price = real_price if self.price_per_hour else None

    def age_s(self) -> float:
        return self._clock.monotonic() - self._born

    def cost(self) -> float:
        return round(self.price_per_hour * self.age_s() / 3600 + self.traffic_cost, 6)

    def learn_price(self) -> None:
        """May block, and may raise. Does nothing once it has succeeded."""
        if (ask := self._real_price) and (price := ask()):
            self.price_per_hour, self._real_price = price, None
