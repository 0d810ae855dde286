"""Opens providers, and finds the pod behind a run with as few calls as it can."""

import socket
import threading
import time
from collections import defaultdict

from agent.core.errors import MayflyError
from agent.core.records.run import Launch
from launcher.base.errors import ProviderError
from launcher.project.project import Project
from launcher.providers.base import Pod, Provider
from launcher.providers.registry import open_provider, provider_for


def is_visible_here(launch: Launch) -> bool:
    return launch.site in ("", socket.gethostname())


class PodFinder:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._providers: dict[str, Provider] = {}
        self._listings: dict[str, tuple[float, dict[str, list[Pod]] | MayflyError]] = {}
        self._opening = threading.Lock()
        self._listing: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def provider(self, name: str) -> Provider:
        with self._opening:
            if name not in self._providers:
                self._providers[name] = open_provider(name, self.project)
            return self._providers[name]

    def provider_of(self, launch: Launch) -> Provider:
        if not is_visible_here(launch):
            raise ProviderError(
                f"Only the machine {launch.site} can see its {launch.provider} pods."
            )
        return self.provider(provider_for(launch.provider, launch.nodes))

    def find(self, launch: Launch, listed_since: float | None, confirm: bool = False) -> Pod | None:
        """With `listed_since`, one list that new serves every run; else the pod is asked for."""
        if listed_since is None and launch.pod_id:
            return self.provider_of(launch).get(launch.pod_id)
        named = self._by_name(launch, listed_since or time.monotonic()).get(launch.pod_name, [])
        pod = min(named, key=lambda pod: pod.id != launch.pod_id, default=None)
        if pod is None and launch.pod_id and confirm:  # a list can lag behind
            return self.provider_of(launch).get(launch.pod_id)
        return pod

    def _by_name(self, launch: Launch, since: float) -> dict[str, list[Pod]]:
        where = f"{provider_for(launch.provider, launch.nodes)} {launch.site}"
        with self._listing[where]:
            if where not in self._listings or self._listings[where][0] < since:
                asked_at, pods = time.monotonic(), defaultdict[str, list[Pod]](list)
                try:
                    for pod in self.provider_of(launch).pods():
                        pods[pod.name].append(pod)
                    self._listings[where] = asked_at, pods
                except MayflyError as error:
                    self._listings[where] = asked_at, error
            listed = self._listings[where][1]
        if isinstance(listed, MayflyError):
            raise listed
        return listed
