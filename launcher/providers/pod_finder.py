"""Opens providers, and finds the pod behind a run with as few calls as it can."""

import itertools
import socket
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.errors import MayflyError
from agent.core.records.run import Launch
from launcher.base.errors import ProviderError
from launcher.project.project import Project
from launcher.providers.base import Pod, Provider
from launcher.providers.registry import CLOUDS, clouds_with_keys, open_provider, provider_for


def is_visible_here(launch: Launch) -> bool:
    """A local or docker pod can be seen only from the machine that started it."""
    return launch.site in ("", socket.gethostname())


class _PodList(NamedTuple):
    """A provider's answer when it was asked for all of its pods."""

    asked_at: int  # a mark, see `PodFinder.mark`
    by_name: dict[str, list[Pod]] | MayflyError


class PodFinder:
    """Safe to share between threads."""

    def __init__(
        self,
        project: Project,
        clock: Clock = SYSTEM_CLOCK,
        providers: Mapping[str, Provider] | None = None,
    ) -> None:
        """If `providers` are given, by name, then no other provider is ever opened."""
        self.project, self.clock = project, clock
        self._may_open = providers is None
        self._providers = dict(providers or {})
        self._opening = threading.Lock()
        self._marks = itertools.count()
        self._lists: dict[tuple[str, str], _PodList] = {}  # by provider and site
        self._listing: dict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)

    def provider(self, name: str) -> Provider:
        with self._opening:
            if name not in self._providers:
                if not self._may_open:
                    raise ProviderError(f"{name} is not among the providers that were given.")
                self._providers[name] = open_provider(name, self.project, self.clock)
            return self._providers[name]

    def provider_of(self, launch: Launch) -> Provider:
        if not is_visible_here(launch):
            raise ProviderError(
                f"Only the machine {launch.site} can see its {launch.provider} pods."
            )
        return self.provider(provider_for(launch.provider, launch.nodes))

    def clouds_with_keys(self) -> list[str]:
        """The names of the clouds that can be asked."""
        if self._may_open:
            return clouds_with_keys(self.project)
        return [name for name in CLOUDS if name in self._providers]

    def mark(self) -> int:
        """Stands for this instant in `find`."""
        return next(self._marks)

    def find(
        self, launch: Launch, listed_since: int | None = None, confirm: bool = False
    ) -> Pod | None:
        """The run's pod, or None if the provider has none.

        With a mark as `listed_since`, the answer comes from any list of the provider's pods that
        was asked for after that mark, so one call serves many runs. A list can lag behind: with
        `confirm`, a pod that it lacks is also asked for by its id.
        """
        if listed_since is None and launch.pod_id:
            return self.provider_of(launch).get(launch.pod_id)
        since = self.mark() if listed_since is None else listed_since
        named = self._pods_by_name(launch, since).get(launch.pod_name, [])
        pod = min(named, key=lambda pod: pod.id != launch.pod_id, default=None)
        if pod is None and launch.pod_id and confirm:
            return self.provider_of(launch).get(launch.pod_id)
        return pod

    def has_twins(self, launch: Launch, listed_since: int) -> bool:
        """Whether several pods have the run's name."""
        return len(self._pods_by_name(launch, listed_since).get(launch.pod_name, ())) > 1

    def listed(self, name: str, listed_since: int) -> list[Pod]:
        """All the pods of one of a cloud's providers. `listed_since` is as in `find`."""
        by_name = self._list((name, ""), lambda: self.provider(name), listed_since)
        return [pod for pods in by_name.values() for pod in pods]

    def _pods_by_name(self, launch: Launch, since: int) -> dict[str, list[Pod]]:
        where = provider_for(launch.provider, launch.nodes), launch.site
        return self._list(where, lambda: self.provider_of(launch), since)

    def _list(
        self, where: tuple[str, str], provider: Callable[[], Provider], since: int
    ) -> dict[str, list[Pod]]:
        with self._listing[where]:
            if where not in self._lists or self._lists[where].asked_at < since:
                self._lists[where] = self._list_pods(provider)
            listed = self._lists[where].by_name
        if isinstance(listed, MayflyError):
            # Each raise of one error would add to its traceback, once for every run.
            raise listed.with_traceback(None)
        return listed

    def _list_pods(self, provider: Callable[[], Provider]) -> _PodList:
        asked_at, by_name = self.mark(), defaultdict[str, list[Pod]](list)
        try:
            for pod in provider().pods():
                by_name[pod.name].append(pod)
        except MayflyError as error:
            return _PodList(asked_at, error)
        return _PodList(asked_at, by_name)
