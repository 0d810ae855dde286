"""Watches a new pod until its agent takes over, since until then nothing else would end it."""

import contextlib
import re
import threading
import time

from agent.core import layout
from agent.core.errors import MayflyError, StoreError
from agent.core.records.log import last_lines
from agent.core.records.model import Phase, PodState, Reason, Status
from agent.core.records.run import SPEC_FORMAT, Outcome, Result, State
from agent.core.results.joining import node_records
from launcher.base.console import say
from launcher.base.text import duration
from launcher.image.inspection import would_ignore
from launcher.launch.create import Creation

MAX_POLL_S = 3.0
ASK_PROVIDER_EVERY_S = 3.0
_NOT_THE_HOST = re.compile(
    r"(?i)manifest (unknown|for .* not found)|pull access denied|unauthorized"
)
_ADVICE = (
    "Check that the provider can pull the image, that the image has bash, and that the pod can "
    "reach the store. A very large image may need a longer --start-timeout."
)

Report = State | Result | None


def await_first_heartbeat(creation: Creation, interrupted: threading.Event) -> bool:
    """Whether the agent has taken over on a sound host. Otherwise the pod is deleted."""
    timeout_s = creation.run.settings.limits.start_timeout
    started = asked = time.monotonic()
    failure = None
    while failure is None:
        with contextlib.suppress(StoreError):
            if _have_checked_in(reports := _reports(creation)):
                return _is_on_sound_hosts(creation, reports)
        waited_s = time.monotonic() - started
        if waited_s > timeout_s:
            what = f"No heartbeat came within {duration(timeout_s)}"
            failure = Outcome.failed(
                Reason.START_TIMEOUT, f"{what}, so the pod was deleted. {_ADVICE}"
            )
        elif time.monotonic() - asked > ASK_PROVIDER_EVERY_S:
            with contextlib.suppress(MayflyError):
                failure = _bad_news(creation, asked)
            asked = time.monotonic()
        elif interrupted.wait(min(0.1 + waited_s / 10, MAX_POLL_S)):
            if creation.launch.nodes == 1:
                return False
            what = (
                "Interrupted, so the cluster was deleted: nothing else ends one that never starts."
            )
            failure = Outcome(Status.CANCELLED, Reason.CANCELLED, what)

    # An error here leaves the pod alone: with the store unreadable, it may well be training.
    if _have_checked_in(reports := _reports(creation)):
        return _is_on_sound_hosts(creation, reports)
    if failure.reason == Reason.START_TIMEOUT and all(reports):
        return True  # still checking its host, under deadlines of its own
    creation.discard(failure)
    return False


def _reports(creation: Creation) -> list[Report]:
    nodes = node_records(creation.records, creation.launch.nodes)
    return [records.result() or records.state() for records in nodes]


def _have_checked_in(reports: list[Report]) -> bool:
    return all(r and not (isinstance(r, State) and r.phase == Phase.STARTING) for r in reports)


def _bad_news(creation: Creation, listed_since: float) -> Outcome | None:
    pod = creation.fleet.pods.find(creation.launch, listed_since, confirm=True)
    if words := creation.records.store.get(layout.last_words(creation.run.run_id)):
        return Outcome.failed(Reason.BOOTSTRAP_FAILED, " ".join(last_lines(words)))
    if pod and pod.state == PodState.STOPPED:
        return Outcome.failed(Reason.BAD_HOST, "The host stopped the pod before it had started.")
    if pod is None:
        what = "The pod ended before its agent had reported"
        return Outcome.failed(Reason.NEVER_STARTED, f"{what}. {_ADVICE}")
    if pod.trouble:
        reason = Reason.NEVER_STARTED if _NOT_THE_HOST.search(pod.trouble) else Reason.BAD_HOST
        return Outcome.failed(reason, f"The host says: {pod.trouble}")
    return None


def _is_on_sound_hosts(creation: Creation, reports: list[Report]) -> bool:
    endings = [r.outcome if isinstance(r, State) else r for r in reports]
    for ending in endings:
        if ending and ending.reason in (Reason.BAD_HOST, Reason.BAD_SPEC):
            detail = ending.detail
            if f"has format {SPEC_FORMAT}," in detail:  # an older agent cannot say what it lacks
                detail = would_ignore(creation.run.new_settings)
            creation.discard(Outcome(ending.status, ending.reason, detail))
            return False
    say(f"{creation.run.name}: started as {creation.run.run_id}")
    return True
