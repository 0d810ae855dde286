"""Watches a new pod until its agent takes over, since until then nothing else would end it."""

import contextlib
import re
import threading

from agent.core import layout
from agent.core.errors import MayflyError, StoreError
from agent.core.records.log import last_lines
from agent.core.records.model import LaunchRole, PodState, Reason, Status, traits_of
from agent.core.records.run import Outcome, Result, State
from agent.core.results.joining import node_records
from launcher.base.text import duration
from launcher.image.older_agent import would_ignore
from launcher.launch.create import Creation, sleep_unless
from launcher.runs.derive import is_from_older_agent
from launcher.runs.liveness import has_checked_host

MAX_POLL_S = 3.0
ASK_PROVIDER_EVERY_S = 3.0
# What a host says when the image is at fault, so that another host would fare no better.
_IMAGE_CANNOT_BE_PULLED = re.compile(
    r"(?i)manifest (unknown|for .* not found)|pull access denied|unauthorized"
)
_ADVICE = (
    "Check that the provider can pull the image, that the image has bash, and that the pod can "
    "reach the store. A very large image may need a longer --start-timeout."
)
_CLUSTER_INTERRUPTED = Outcome(
    Status.CANCELLED,
    Reason.CANCELLED,
    "Interrupted, so the cluster was deleted: nothing else ends one that never starts.",
)

Report = State | Result | None


def await_first_heartbeat(creation: Creation, interrupted: threading.Event) -> bool:
    """Whether the agent has taken over on a sound host.

    If not, the pod is deleted; but after an interruption it is left to start, unless it is a
    cluster.
    """
    clock, pods = creation.fleet.clock, creation.fleet.pods
    timeout_s = creation.run.settings.limits.start_timeout
    started = asked = clock.monotonic()
    listed_since, failure = pods.mark(), None
    while failure is None:
        with contextlib.suppress(StoreError):
            if all(map(has_checked_host, reports := _reports(creation))):
                return _keep_unless_refused(creation, reports)
        waited_s = clock.monotonic() - started
        if waited_s > timeout_s:
            what = f"No heartbeat came within {duration(timeout_s)}, so the pod was deleted."
            failure = Outcome.failed(Reason.START_TIMEOUT, f"{what} {_ADVICE}")
        elif clock.monotonic() - asked > ASK_PROVIDER_EVERY_S:
            with contextlib.suppress(MayflyError):
                failure = _failure_of_pod(creation, listed_since)
            asked, listed_since = clock.monotonic(), pods.mark()
        elif sleep_unless(interrupted, min(0.1 + waited_s / 10, MAX_POLL_S), clock):
            if creation.launch.role is not LaunchRole.CLUSTER:
                return False
            failure = _CLUSTER_INTERRUPTED

    # An error here leaves the pod alone: with the store unreadable, it may well be training.
    if all(map(has_checked_host, reports := _reports(creation))):
        return _keep_unless_refused(creation, reports)
    if failure.reason == Reason.START_TIMEOUT and all(reports):
        return True  # the agent is still checking its host, and has deadlines of its own
    creation.discard(failure)
    return False


def _reports(creation: Creation) -> list[Report]:
    """The latest word from each node."""
    nodes = node_records(creation.records, creation.launch.nodes)
    return [records.result() or records.state() for records in nodes]


def _failure_of_pod(creation: Creation, listed_since: int) -> Outcome | None:
    """Why the pod will never start, if its provider or its entrypoint shows that."""
    pod = creation.fleet.pods.find(creation.launch, listed_since, confirm=True)
    if error := creation.records.store.get(layout.entrypoint_error(creation.run.run_id)):
        return Outcome.failed(Reason.BOOTSTRAP_FAILED, " ".join(last_lines(error)))
    if pod is None:
        what = "The pod ended before its agent had reported."
        return Outcome.failed(Reason.NEVER_STARTED, f"{what} {_ADVICE}")
    if pod.state == PodState.STOPPED:
        return Outcome.failed(Reason.BAD_HOST, "The host stopped the pod before it had started.")
    if pod.trouble:
        is_images_fault = _IMAGE_CANNOT_BE_PULLED.search(pod.trouble)
        reason = Reason.NEVER_STARTED if is_images_fault else Reason.BAD_HOST
        return Outcome.failed(reason, f"The host says: {pod.trouble}")
    return None


def _keep_unless_refused(creation: Creation, reports: list[Report]) -> bool:
    """Delete the pod if the agent on any node has refused its host or its spec."""
    run = creation.run
    for report in filter(None, reports):
        ending = report.outcome if isinstance(report, State) else report
        if ending and traits_of(ending.reason).refuses_start:
            detail = ending.detail
            if (
                ending.reason == Reason.BAD_SPEC
                and run.new_settings
                and is_from_older_agent(report)
            ):
                detail = would_ignore(run.new_settings)  # that agent cannot say what it lacks
            creation.discard(Outcome(ending.status, ending.reason, detail))
            return False
    creation.fleet.reporter.say(f"{run.name}: started as {run.run_id}")
    return True
