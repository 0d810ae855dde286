"""HTTP calls to RunPod's REST v2, with its errors put into words."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import requests
import tenacity

from agent import USER_AGENT, pod_env
from agent.logs.masking import Masker
from launcher.console import warn
from launcher.errors import ConfigError, ProviderError

if TYPE_CHECKING:
    from launcher.project import Project

TIMEOUT_S = (10, 60)
ATTEMPTS = 5
RATE_LIMITED_ATTEMPTS = 20
MAX_RETRY_AFTER_S = 120
MAX_PAGES = 1000

_ADVICE = {
    401: "The key is wrong or has expired. Make a new one in RunPod's console: Settings, API Keys.",
    402: "Add credit to the RunPod account.",
    403: "The key may be read-only or scoped. Give it read and write access to pods.",
}


class RunPodError(ProviderError):
    def __init__(self, message: str, status: int = 0, retry_after_s: float = 1) -> None:
        super().__init__(message)
        self.status = status  # 0 when no usable reply came
        self.retry_after_s = retry_after_s

    @property
    def is_uncertain(self) -> bool:
        return self.status in (0, 408) or self.status >= 500


def find_api_key(project: "Project") -> str:
    if key := project.variable("RUNPOD_API_KEY"):
        return key
    if not Path("~/.runpod/config.toml").expanduser().exists():
        return ""
    try:
        import runpod  # takes seconds, so only as the last resort

        profile = runpod.get_credentials(project.variable("RUNPOD_PROFILE") or "default") or {}
    except KeyError:  # the package reads [default] when it is imported
        profile = {}
    if not (key := str(profile.get("api_key", "")).strip()):
        warn("~/.runpod/config.toml has no api_key under that profile, or is not valid TOML.")
    return key


class RunPodApi:
    def __init__(self, project: "Project") -> None:
        self.key = find_api_key(project)
        if not self.key:
            raise ConfigError(
                f"RunPod needs RUNPOD_API_KEY. Set it in {project.env_file} or the environment."
            )
        self.origin = project.variable(pod_env.RUNPOD_API).rstrip("/") or pod_env.DEFAULT_RUNPOD_API
        self._session = requests.Session()
        self._session.mount(self.origin, requests.adapters.HTTPAdapter(pool_maxsize=64))
        self._session.headers["User-Agent"] = USER_AGENT
        self._session.auth = self._authorise  # also keeps ~/.netrc from replacing the header

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: dict[str, str] | None = None,
        secrets: Iterable[str] = (),
    ) -> Any:
        """A POST is sent again only after a 429, since it may have taken effect."""
        masker = Masker([self.key, *secrets])

        def should_retry(state: tenacity.RetryCallState) -> bool:
            if (error := _error_of(state)) and error.status == 429:
                return state.attempt_number < RATE_LIMITED_ATTEMPTS
            repeatable = error is not None and error.is_uncertain and method != "POST"
            return repeatable and state.attempt_number < ATTEMPTS

        retrying = tenacity.Retrying(retry=should_retry, wait=_pause_s)
        return retrying(self._send, method, path, body, params, masker)

    def list_all(self, path: str, field: str) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        params: dict[str, str] = {}
        cursors: set[str] = set()
        while len(cursors) < MAX_PAGES:
            reply = self.call("GET", path, params=params)
            items += reply[field]
            paging = reply.get("pagination") or {}
            if not paging.get("hasNextPage"):
                return items
            cursor = paging.get("nextCursor")
            if not cursor or cursor in cursors:
                break
            cursors.add(cursor)
            params = {"cursor": cursor}
        raise ProviderError(f"RunPod's list of {field} does not end. Try again later.")

    def data_center_of(self, volume: str) -> str:
        try:
            return str(self.call("GET", f"/network-volumes/{quote(volume, safe='')}")["dataCenter"])
        except RunPodError as error:
            if error.status != 404:
                raise
        volumes = self.list_all("/network-volumes", "networkVolumes")
        known = ", ".join(f"{v['id']} ({v['name']})" for v in volumes) or "none"
        raise ConfigError(f"This RunPod account has no network volume {volume}. It has: {known}.")

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.key}"
        return request

    def _send(
        self, method: str, path: str, body: object, params: dict[str, str] | None, masker: Masker
    ) -> Any:
        try:
            reply = self._session.request(
                method, f"{self.origin}/v2{path}", params=params, json=body, timeout=TIMEOUT_S
            )
            if reply.ok:
                return None if reply.status_code == 204 else reply.json()
        except requests.RequestException as error:
            raise RunPodError(
                f"No usable reply from {self.origin} ({type(error).__name__}). Check the network."
            ) from None
        status = reply.status_code
        try:
            problem = reply.json()
            detail = "; ".join(map(str, [problem.get("detail"), *(problem.get("errors") or [])]))
        except (ValueError, AttributeError):
            detail = reply.reason
            # Only RunPod's own word makes a pod gone, not a proxy's error page.
            status = 0 if status == 404 else status
        wait = reply.headers.get("Retry-After", "")
        raise RunPodError(
            f"RunPod answered {reply.status_code} to {method} {path}: "
            f"{masker.mask(detail).rstrip('.')}. {_ADVICE.get(status, '')}".strip(),
            status,
            min(int(wait), MAX_RETRY_AFTER_S) if wait.isdigit() else 1,
        )


def _error_of(state: tenacity.RetryCallState) -> RunPodError | None:
    error = state.outcome.exception() if state.outcome else None
    return error if isinstance(error, RunPodError) else None


def _pause_s(state: tenacity.RetryCallState) -> float:
    error = _error_of(state)
    return error.retry_after_s if error and error.status == 429 else 0.1 * 2.0**state.attempt_number
