"""What every part of one agent shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from agent.core.masking import Masker
from agent.core.records.pod_env import PodEnv
from agent.logs.run_log import RunLog
from agent.runtime.stop import Stop
from agent.runtime.workspace import workspace_of


class PodServices:
    """The pod's variables, directories, log and time. They exist before the store is read."""

    def __init__(self, env: PodEnv, stop: Stop) -> None:
        self.env, self.stop = env, stop
        self.scheduler, self.clock = stop.scheduler, stop.clock
        self.started_at = self.clock.monotonic()
        self.workspace = workspace_of(env)
        self.log = RunLog(self.workspace.logs, Masker(env.keys), self.clock)
        self.refresh_keys: Callable[[], None] = lambda: None  # set if the pod has keys of its own

    def mask_secrets(self, names: Iterable[str]) -> None:
        """Keep the values of these variables out of the log, as the pod's own keys are."""
        self.log.masker = Masker([*self.env.keys, *map(self.env.get, names)])
