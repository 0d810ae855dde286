"""Tells a webhook how a run ended, or what cannot wait for its end, from inside the pod."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
import structlog
import tenacity

from agent import USER_AGENT
from agent.core.records import pod_env
from agent.core.records.model import Status
from agent.core.records.run import Result
from agent.pod.services import PodServices
from agent.runtime.run_warnings import shortened

log = structlog.get_logger()

TIMEOUT_S = 4
GIVE_UP_AFTER_S = 10.0
MAX_TEXT = 1900  # Discord takes 2,000 characters


class Notice(NamedTuple):
    run_id: str
    model: str
    status: str
    reason: str | None
    detail: str
    exit_code: int | None
    cost: float | None
    outputs_complete: bool
    warnings: Sequence[str] = ()

    @property
    def text(self) -> str:
        why = f" ({self.reason})" if self.reason not in (None, self.status) else ""
        cost = "" if self.cost is None else f", cost ${self.cost:.2f}"
        status = "is running" if self.status == Status.RUNNING else self.status
        headline = f"{self.model or 'A run'} {status}{why}{cost}. Run {self.run_id}."
        parts = [f"{headline} {self.detail}".strip(), *(f"Warning: {w}" for w in self.warnings)]
        room = MAX_TEXT
        # The short ones first, so that a long one takes only the room that they leave.
        for done, n in enumerate(sorted(range(len(parts)), key=lambda n: len(parts[n]))):
            parts[n] = shortened(parts[n], room // (len(parts) - done) - 1)
            room -= len(parts[n]) + 1
        return "\n".join(parts)


def notify(pod: PodServices, model: str, result: Result) -> None:
    """Send the result to the pod's webhook, if it has one. A failure is only logged."""
    notice = Notice(
        run_id=pod.env.run_id,
        model=model,
        status=result.status,
        reason=result.reason,
        detail=result.detail,
        exit_code=result.exit_code,
        cost=result.cost,
        outputs_complete=result.outputs_complete,
        warnings=result.warnings or [],
    )
    _deliver(pod, notice)


def alert(pod: PodServices, model: str, warning: str) -> None:
    """Likewise, send a warning of a run that goes on."""
    _deliver(
        pod, Notice(pod.env.run_id, model, Status.RUNNING, None, "", None, None, False, [warning])
    )


def _deliver(pod: PodServices, notice: Notice) -> None:
    if url := pod.env.get(pod_env.WEBHOOK):
        kind = pod.env.get(pod_env.WEBHOOK_FORMAT)
        pod.scheduler.wait(pod.scheduler.submit(lambda: send(url, kind, notice)), GIVE_UP_AFTER_S)


def format_of(url: str) -> str:
    host = urlsplit(url).hostname or ""
    return next((name for name in ("slack", "discord", "ntfy") if name in host), "json")


def request_for(notice: Notice, kind: str) -> dict[str, Any]:
    """Build the body, so that a model's name can neither ping a channel nor reach a header."""
    if kind == "slack":
        return {"json": {"text": html.escape(notice.text, quote=False), "mrkdwn": False}}
    if kind == "discord":
        return {"json": {"content": notice.text, "allowed_mentions": {"parse": []}}}
    if kind == "ntfy":
        return {"data": notice.text.encode()}
    return {"json": {**notice._asdict(), "text": notice.text}}


def send(url: str, kind: str, notice: Notice) -> None:
    @tenacity.retry(
        stop=tenacity.stop_after_attempt(2), wait=tenacity.wait_fixed(0.5), reraise=True
    )
    def post() -> None:
        options = request_for(notice, kind or format_of(url))
        reply = requests.post(url, headers={"User-Agent": USER_AGENT}, timeout=TIMEOUT_S, **options)
        reply.raise_for_status()

    try:
        post()
    except requests.RequestException as error:  # its text would show the URL, which is a secret
        status = getattr(error.response, "status_code", None)
        log.warning("webhook_failed", error=type(error).__name__, status=status)
