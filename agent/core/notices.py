"""What a webhook is told, and how each kind of service takes it."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

import requests
import tenacity

from agent import USER_AGENT
from agent.core.condensing import shortened
from agent.core.records.model import Status

TIMEOUT_S = 4
MAX_TEXT = 1900  # Discord takes 2,000 characters


class Message(Protocol):
    @property
    def text(self) -> str:
        """For a chat."""

    @property
    def document(self) -> dict[str, Any]:
        """For any other receiver."""


class Notice(NamedTuple):
    """Of one run."""

    run_id: str
    model: str
    status: str
    reason: str | None
    detail: str
    exit_code: int | None
    cost: float | None
    outputs_complete: bool
    warnings: Sequence[str] = ()
    project: str = ""
    group: str = ""
    params: Mapping[str, str] = {}
    score: float | None = None
    score_metric: str | None = None

    @property
    def headline(self) -> str:
        name = " ".join([self.model or "A run", *(f"{k}={v}" for k, v in self.params.items())])
        why = f" ({self.reason})" if self.reason not in (None, self.status) else ""
        status = "is running" if self.status == Status.RUNNING else self.status
        score = "" if self.score is None else f", {self.score_metric} {self.score:.4g}"
        cost = "" if self.cost is None else f", cost ${self.cost:.2f}"
        return f"{name} {status}{why}{score}{cost}."

    @property
    def text(self) -> str:
        whose = f" of {self.project}, group {self.group}" if self.group else ""
        rest = f"Run {self.run_id}{whose}. {self.detail}".strip()
        first = f"{shortened(self.headline, MAX_TEXT // 4)} {rest}"
        return fitted([first, *(f"Warning: {warning}" for warning in self.warnings)])

    @property
    def document(self) -> dict[str, Any]:
        return {**self._asdict(), "text": self.text}


def fitted(lines: Sequence[str]) -> str:
    """The lines as one text that a chat takes. A long one gets the room that the others leave."""
    parts, room = list(lines), MAX_TEXT
    for done, n in enumerate(sorted(range(len(parts)), key=lambda n: len(parts[n]))):
        parts[n] = shortened(parts[n], room // (len(parts) - done) - 1)
        room -= len(parts[n]) + 1
    return "\n".join(parts)


def format_of(url: str) -> str:
    host = urlsplit(url).hostname or ""
    return next((name for name in ("slack", "discord", "ntfy") if name in host), "json")


def request_for(message: Message, kind: str) -> dict[str, Any]:
    """Build the body, so that a model's name can neither ping a channel nor reach a header."""
    if kind == "slack":
        return {"json": {"text": html.escape(message.text, quote=False), "mrkdwn": False}}
    if kind == "discord":
        return {"json": {"content": message.text, "allowed_mentions": {"parse": []}}}
    if kind == "ntfy":
        return {"data": message.text.encode()}
    return {"json": message.document}


def send(url: str, kind: str, message: Message) -> str | None:
    """Returns what went wrong, if anything, without the URL, which is a secret."""

    @tenacity.retry(
        stop=tenacity.stop_after_attempt(2), wait=tenacity.wait_fixed(0.5), reraise=True
    )
    def post() -> None:
        options = request_for(message, kind or format_of(url))
        reply = requests.post(url, headers={"User-Agent": USER_AGENT}, timeout=TIMEOUT_S, **options)
        reply.raise_for_status()

    try:
        post()
    except requests.RequestException as error:
        return f"{type(error).__name__} {getattr(error.response, 'status_code', '')}".strip()
    return None
