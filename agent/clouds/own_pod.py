"""What the rest of the agent may ask of the cloud about this pod."""

from __future__ import annotations

from collections.abc import Callable

from agent.clouds import runpod, termination, vast
from agent.core.records.pod_env import PodEnv
from agent.runtime.stop import Stop


def terminate(pod: PodEnv, keep_disk: bool, stop: Stop, before_each: Callable[[str], None]) -> None:
    """Returns only once the cloud is shutting the container down."""
    calls = {"runpod": runpod, "vast": vast}[pod.provider]
    termination.climb(calls.ladder(pod, keep_disk), stop, before_each)


def own_price(pod: PodEnv) -> float:
    return runpod.own_price(pod)


def nodes_that_are_down(pod: PodEnv) -> set[int]:
    return runpod.nodes_that_are_down(pod)
