"""Counts what a pod pays for its traffic, where the cloud bills that apart."""

from __future__ import annotations

import contextlib

import psutil

from agent.core.records import pod_env
from agent.core.records.budget import TRAFFIC_PER_DISK
from agent.core.records.pod_env import PodEnv

GB = 1e9


def interface_bytes() -> int:
    """In and out, so that the job's own downloads count too. Zero if the kernel does not say."""
    with contextlib.suppress(OSError, psutil.Error):
        counters = psutil.net_io_counters(pernic=True)
        return sum(c.bytes_sent + c.bytes_recv for name, c in counters.items() if name != "lo")
    return 0


class Traffic:
    def __init__(self, env: PodEnv, earlier_cost: float) -> None:
        """`earlier_cost` is from before a restart. On a shared pod, the pod's own agent counts."""
        self._price = 0 if env.is_member else float(env.get(pod_env.TRAFFIC_PRICE) or 0) / GB
        self._counted_cost = self._price * GB * float(env.get(pod_env.TRAFFIC_GB) or "inf")
        self._earlier_cost = self.cost = earlier_cost
        self._bytes_at_start = interface_bytes() if self._price else 0

    def measure(self, pulled_bytes: int, uploaded_bytes: int) -> None:
        """The agent's own transfers are the floor, for a sandbox that shows no interface."""
        if self._price:
            own_bytes = pulled_bytes + TRAFFIC_PER_DISK * uploaded_bytes
            moved_bytes = max(own_bytes, interface_bytes() - self._bytes_at_start)
            self.cost = max(self.cost, self._earlier_cost + self._price * moved_bytes)

    def cost_of_uploading(self, size_bytes: int) -> float:
        return self._price * TRAFFIC_PER_DISK * size_bytes

    @property
    def is_past_worst_case(self) -> bool:
        return bool(self._price) and self.cost > self._counted_cost
