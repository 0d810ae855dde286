"""Watches a new pod until its agent takes over, since until then nothing else would end it."""

import contextlib
import re
import threading

from agent.core import layout
from agent.core.errors import MayflyError, StoreError
from agent.core.masking import Masker
from agent.core.records.log import last_lines
from agent.core.records.model import LaunchRole, PodState, Reason, Status, traits_of
from agent.core.records.run import Outcome, Result, State
from agent.core.results.joining import node_records
from launcher.base.text import duration
from launcher.image.older_agent import would_ignore
from launcher.launch.costs import affordable_start_s
from launcher.launch.create import Creation, sleep_unless
from launcher.providers.base import Pod
from launcher.runs.derive import is_from_older_agent
from launcher.runs.liveness import has_checked_host

MAX_POLL_S = 3.0
ASK_PROVIDER_EVERY_S = 3.0
SLOW_LOAD_S = 120.0
MAX_QUOTE_CHARACTERS = 300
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
    timeout_s = creation.run.settings.limits.start_timeout_s
    paid_s = affordable_start_s(creation.run, creation.launch.price_per_hour)
    started = asked = clock.monotonic()
    listed_since, failure = pods.mark(), None
    pod, loading_s = creation.pod, 0.0
    while failure is None:
        with contextlib.suppress(StoreError):
            if all(map(has_checked_host, reports := _reports(creation))):
                return _keep_unless_refused(creation, reports)
        waited_s = clock.monotonic() - started
        allowed_s = timeout_s + min(loading_s, creation.request.loading_s)
        if waited_s > min(allowed_s, paid_s):
            failure = _too_late(allowed_s, paid_s, _last_word(creation, pod))
        elif clock.monotonic() - asked > ASK_PROVIDER_EVERY_S:
            with contextlib.suppress(MayflyError):
                pod = pods.find(creation.launch, listed_since, confirm=True)
                failure = _failure_of_pod(creation, pod)
            if pod and pod.is_loading:
                before_s, loading_s = loading_s, loading_s + clock.monotonic() - asked
                if before_s < SLOW_LOAD_S <= loading_s:
                    _say_that_it_loads(creation, timeout_s)
            asked, listed_since = clock.monotonic(), pods.mark()
        elif sleep_unless(interrupted, min(0.1 + waited_s / 10, MAX_POLL_S), clock):
            if creation.launch.role is not LaunchRole.CLUSTER:
                return False
            failure = _CLUSTER_INTERRUPTED
            if creation.run.queued:  # to stop a keeper is not to cancel its runs
                failure = Outcome.failed(Reason.INTERRUPTED, failure.detail)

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


def _failure_of_pod(creation: Creation, pod: Pod | None) -> Outcome | None:
    """Why the pod will never start, if its provider or its entrypoint shows that."""
    if error := creation.records.store.get(layout.entrypoint_error(creation.run.run_id)):
        return Outcome.failed(Reason.BOOTSTRAP_FAILED, " ".join(last_lines(error)))
    if pod is None:
        what = "The pod ended before its agent had reported."
        return Outcome.failed(Reason.NEVER_STARTED, f"{what} {_ADVICE}")
    if pod.state == PodState.STOPPED:
        what = "The host stopped the pod before it had started."
        return Outcome.failed(Reason.BAD_HOST, what + _last_word(creation, pod))
    if pod.trouble:
        is_images_fault = _IMAGE_CANNOT_BE_PULLED.search(pod.trouble)
        reason = Reason.NEVER_STARTED if is_images_fault else Reason.BAD_HOST
        return Outcome.failed(reason, _last_word(creation, pod).strip())
    return None


def _too_late(allowed_s: float, paid_s: float, last_word: str) -> Outcome:
    within, advice = duration(allowed_s), _ADVICE
    if paid_s < allowed_s:
        within = f"{duration(paid_s)}, which is all that its money pays for"
        advice = "Raise --budget or --max-cost."
    what = f"No heartbeat came within {within}, so the pod was deleted."
    return Outcome.failed(Reason.START_TIMEOUT, f"{what}{last_word} {advice}")


def _last_word(creation: Creation, pod: Pod | None) -> str:
    """What the host says, with a leading space. It goes into the store, and may quote a key."""
    if not (pod and (said := pod.trouble or pod.message)):
        return ""
    shown = creation.request.masked(creation.run.settings.secrets)[creation.request.env_field]
    hidden = [
        value for name, value in creation.request.variables.items() if shown.get(name) != value
    ]
    said = " ".join(Masker(hidden).mask(said).split())[:MAX_QUOTE_CHARACTERS]
    return f" The host says: {said.rstrip('.')}."


def _say_that_it_loads(creation: Creation, timeout_s: float) -> None:
    longest = duration(timeout_s + creation.request.loading_s)
    creation.fleet.reporter.say(
        f"{creation.run.name}: the host is still loading the image, which bills no GPU. "
        f"It has {longest} in all to start."
    )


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
