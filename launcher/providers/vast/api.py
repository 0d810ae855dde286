"""HTTP calls to Vast.ai, at the pace that it allows, with its errors put into words."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import requests

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.masking import Masker
from launcher.base.errors import ConfigError, ProviderError
from launcher.project.project import Project
from launcher.providers.http_api import MAX_PAGES, ApiError, HttpApi
from launcher.providers.vast import CLOUD

KEY_FILES = ("~/.config/vastai/vast_api_key", "~/.vast_api_key")
SESSION_FILE = "~/.config/vastai/vast_tfa_key"  # `vastai tfa login` writes it
# The least time between two calls of a kind. A 429 does not say how long to wait.
LEAST_GAP_S = {
    "PUT /v0/asks/N/": 4.5,
    "DELETE /v0/instances/N/": 3.0,
    "GET /v0/instances/N/": 2.0,
    "GET /v1/instances/": 1.0,
    "GET /v0/charges/": 1.0,
}

_WRONG_KEY = "The key is wrong. Make a new one in Vast's console, under Keys."
_TWO_FACTOR = re.compile(r"(?i)two.factor|\b2fa\b|session (has )?expired")
_NEEDS_SESSION = "needs_session"
_ADVICE = {
    _NEEDS_SESSION: (
        "The account needs a two-factor session. Store this key with `vastai set api-key`, run "
        "`vastai tfa login`, and try again."
    ),
    "auth_error": _WRONG_KEY,
    "insufficient_credit": "Add credit to the Vast account.",
    "search_quota_exceeded": "The day's quota of search results is used up. Try again tomorrow.",
}


def key_in_file(project: Project) -> str:
    """Returns the key that Vast's own client has stored, or "" if there is none."""
    return _first_key_in(KEY_FILES)


def _first_key_in(names: Iterable[str]) -> str:
    key = ""
    files = (Path(name).expanduser() for name in names)
    if file := next((file for file in files if file.is_file()), None):
        key = file.read_text("utf-8-sig", errors="replace").strip()
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"{file} holds a character that no key has. Paste the key again.")
    return key


class VastApi(HttpApi):
    """Every path ends with a slash: without it, Vast redirects and does nothing."""

    def __init__(self, project: Project, clock: Clock = SYSTEM_CLOCK) -> None:
        if not (key := CLOUD.find_key(project)):
            raise ConfigError(
                f"Vast.ai needs VAST_API_KEY. Set it in {project.env_file} or the environment."
            )
        super().__init__(CLOUD.api_origin(project), "/api", key, clock)
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._free_at: dict[str, float] = defaultdict(float)

    def instances(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        params: dict[str, str] = {}
        for _ in range(MAX_PAGES):
            reply = self.call("GET", "/v1/instances/", params=params)
            found += reply["instances"]
            if not (token := reply.get("next_token")):
                return found
            if token == params.get("after_token"):
                break
            params = {"after_token": token}
        raise ProviderError("Vast's list of instances does not end. Try again later.")

    def _send(
        self, method: str, path: str, body: object, params: Mapping[str, str] | None, masker: Masker
    ) -> Any:
        sent_with = self.bearer
        try:
            return self._send_in_turn(method, path, body, params, masker)
        except ApiError as error:
            # A session that belongs to another key may be another account's, with other instances.
            if error.code != _NEEDS_SESSION or self.key != _first_key_in(KEY_FILES):
                raise
            self.bearer = _first_key_in([SESSION_FILE]) or self.key
            if self.bearer == sent_with:
                raise
        return self._send_in_turn(method, path, body, params, masker)

    def _send_in_turn(
        self, method: str, path: str, body: object, params: Mapping[str, str] | None, masker: Masker
    ) -> Any:
        kind = _kind_of(f"{method} {path}")
        with self._turns[kind]:
            self._clock.sleep(max(0, self._free_at[kind] - self._clock.monotonic()))
            try:
                return super()._send(method, path, body, params, masker)
            finally:
                self._free_at[kind] = self._clock.monotonic() + LEAST_GAP_S.get(kind, 0)

    def _refusal(self, reply: requests.Response, what: str, masker: Masker) -> ApiError:
        status, code = reply.status_code, ""
        try:
            problem = reply.json()
            code = str(problem.get("error") or "")
            detail = ": ".join(
                filter(None, [code, str(problem.get("msg") or problem.get("detail") or "")])
            )
        except (ValueError, AttributeError):
            detail = reply.reason
        # Some refusals have the general code invalid_args, and their own in the message.
        code = next((c for c in ("no_such_ask", *_ADVICE) if c in detail), code)
        if status in (401, 403, 404) and _TWO_FACTOR.search(detail):
            code = _NEEDS_SESSION
        advice = _ADVICE.get(code, _WRONG_KEY if status == 401 else "")
        may_repeat = status == 429 and code != "search_quota_exceeded"
        said = Masker([self.bearer]).mask(masker.mask(detail)).rstrip(".")
        return ApiError(
            f"Vast answered {status} to {what}: {said}. {advice}".strip(),
            status,
            code,
            retry_after_s=(0 if _kind_of(what) in LEAST_GAP_S else 2) if may_repeat else None,
        )


def _kind_of(call: str) -> str:
    return re.sub(r"/\d+/", "/N/", call)
