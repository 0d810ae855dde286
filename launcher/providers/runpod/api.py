"""HTTP calls to RunPod's REST v2, with its errors put into words."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.masking import Masker
from launcher.base.errors import ConfigError, ProviderError
from launcher.project.project import Project
from launcher.providers.http_api import MAX_PAGES, ApiError, HttpApi
from launcher.providers.runpod import CLOUD

MAX_RETRY_AFTER_S = 120

_ADVICE = {
    401: "The key is wrong or has expired. Make a new one in RunPod's console: Settings, API Keys.",
    402: "Add credit to the RunPod account.",
    403: "The key may be read-only or scoped. Give it read and write access to pods.",
}


def key_in_profile(project: Project) -> str:
    """Returns the key that RunPod's own tools have stored, or "" if there is none."""
    if not Path("~/.runpod/config.toml").expanduser().exists():
        return ""
    try:
        import runpod  # takes seconds, so only as the last resort

        profile = runpod.get_credentials(project.variable("RUNPOD_PROFILE") or "default") or {}
    except KeyError:  # the package reads [default] when it is imported
        profile = {}
    if not (key := str(profile.get("api_key", "")).strip()):
        project.reporter.warn(
            "~/.runpod/config.toml has no api_key under that profile, or is not valid TOML."
        )
    return key


class RunPodApi(HttpApi):
    def __init__(self, project: Project, clock: Clock = SYSTEM_CLOCK) -> None:
        if not (key := CLOUD.find_key(project)):
            raise ConfigError(
                f"RunPod needs RUNPOD_API_KEY. Set it in {project.env_file} or the environment."
            )
        super().__init__(CLOUD.api_origin(project), "/v2", key, clock)

    def unless_gone(self, method: str, path: str) -> Any:
        try:
            return self.call(method, path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def list_all(
        self, path: str, field: str, query: Mapping[str, str] | None = None
    ) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        params = dict(query or {})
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
            params["cursor"] = cursor
        raise ProviderError(f"RunPod's list of {field} does not end. Try again later.")

    def data_center_of(self, volume: str) -> str:
        return str(self.volume(volume)["dataCenter"])

    def volume(self, volume: str) -> dict[str, Any]:
        if found := self.unless_gone("GET", f"/network-volumes/{quote(volume, safe='')}"):
            return dict(found)
        volumes = self.list_all("/network-volumes", "networkVolumes")
        known = ", ".join(f"{v['id']} ({v['name']})" for v in volumes) or "none"
        raise ConfigError(f"This RunPod account has no network volume {volume}. It has: {known}.")

    def _refusal(self, reply: requests.Response, what: str, masker: Masker) -> ApiError:
        status = reply.status_code
        try:
            problem = reply.json()
            said = filter(None, [problem.get("detail"), *(problem.get("errors") or [])])
            detail = "; ".join(map(str, said)) or str(problem.get("title") or "no detail")
        except (ValueError, AttributeError):
            detail = reply.reason
            # Only RunPod's own word makes a pod gone, not a proxy's error page.
            status = 0 if status == 404 else status
        wait = reply.headers.get("Retry-After", "")
        wait_s = min(int(wait), MAX_RETRY_AFTER_S) if wait.isdigit() else 1
        return ApiError(
            f"RunPod answered {reply.status_code} to {what}: "
            f"{masker.mask(detail).rstrip('.')}. {_ADVICE.get(status, '')}".strip(),
            status,
            retry_after_s=wait_s if status == 429 else None,
        )
