"""Watches a new pod until its agent takes over, since until then nothing else would end it."""

import contextlib
import threading
import time

from agent.errors import StoreError
from agent.records import Outcome
from launcher.console import duration, say
from launcher.creating import Creation
from launcher.ending import remove_pod
from launcher.errors import ProviderError

MAX_POLL_S = 3.0
ASK_PROVIDER_EVERY_S = 3.0
_ADVICE = (
    "Check that the image comes from `launcher build-push`, that the provider can pull it, and "
    "that the pod can reach the store. A very large image may need a longer --start-timeout."
)


def await_first_heartbeat(creation: Creation, interrupted: threading.Event) -> bool:
    """Whether the agent has taken over on a sound host. Otherwise the pod is deleted."""
    assert creation.pod
    timeout_s = creation.run.settings.limits.start_timeout
    started = asked = time.monotonic()
    failure = None
    while failure is None:
        with contextlib.suppress(StoreError):
            if _has_reported(creation):
                return _is_on_a_sound_host(creation)
        waited_s = time.monotonic() - started
        if waited_s > timeout_s:
            what = f"No heartbeat came within {duration(timeout_s)}"
            failure = Outcome(
                "failed", "start_timeout", f"{what}, so the pod was deleted. {_ADVICE}"
            )
        elif time.monotonic() - asked > ASK_PROVIDER_EVERY_S:
            asked = time.monotonic()
            with contextlib.suppress(ProviderError):
                pod = creation.provider.get(creation.pod.id)
                if pod is None or pod.state == "stopped":
                    what = "The pod ended before its agent had reported"
                    failure = Outcome("failed", "never_started", f"{what}. {_ADVICE}")
        elif interrupted.wait(min(0.1 + waited_s / 10, MAX_POLL_S)):
            return False

    # An error here leaves the pod alone: with the store unreadable, it may well be training.
    if _has_reported(creation):
        return _is_on_a_sound_host(creation)
    if failure.reason == "start_timeout" and creation.records.state():
        return True  # still checking its host, under deadlines of its own
    creation.cancel()
    remove_pod(creation.provider, creation.pod.name, creation.pod.id)
    creation.end(failure)
    return False


def _has_reported(creation: Creation) -> bool:
    state = creation.records.state()
    return bool((state and state.phase != "starting") or creation.records.result())


def _is_on_a_sound_host(creation: Creation) -> bool:
    assert creation.pod
    state, result = creation.records.state(), creation.records.result()
    if (ending := result or (state and state.outcome)) and ending.reason == "bad_host":
        remove_pod(creation.provider, creation.pod.name, creation.pod.id)
        creation.end(Outcome(ending.status, ending.reason, ending.detail))
        return False
    say(f"{creation.run.model}: started as {creation.run.run_id}")
    return True
