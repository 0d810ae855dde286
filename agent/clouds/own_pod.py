"""What the rest of the agent may ask of the cloud about this pod."""

from __future__ import annotations

from collections.abc import Callable

from agent.clouds import runpod, termination
from agent.clouds.ladder import ladder
from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.records.pod_env import PodEnv
from agent.runtime.stop import Stop


def terminate(
    pod: PodEnv,
    keep_disk: bool,
    stop: Stop,
    before_each: Callable[[str], None],
    clock: Clock = SYSTEM_CLOCK,
) -> None:
    """Ends the pod, and returns only once the cloud is shutting the container down.

    With `keep_disk` the pod is stopped instead, unless the cloud keeps refusing that.
    `before_each` is given the name of every rung before it is tried.
    """
    termination.terminate(ladder(pod, keep_disk), stop, before_each, clock)


def own_price(pod: PodEnv) -> float | None:
    """Returns the pod's real price an hour, or None where the cloud cannot tell it."""
    # A cluster's member would be told its own price, and not the cluster's.
    return runpod.own_price(pod) if pod.provider == runpod.NAME and pod.nodes == 1 else None


def nodes_that_are_down(pod: PodEnv) -> set[int]:
    """Returns the ranks of the cluster's nodes that the cloud reports as down, if it can tell."""
    return runpod.nodes_that_are_down(pod) if pod.provider == runpod.NAME else set()
