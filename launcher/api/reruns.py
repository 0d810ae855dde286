"""Running an earlier run's job afresh."""

from collections.abc import Mapping
from pathlib import Path

from launcher.api.client import Client
from launcher.api.launches import require_launch_settings, start_all
from launcher.api.names import Name, word_for
from launcher.base.errors import ConfigError
from launcher.launch.hosts import find_host
from launcher.launch.rerun import plan_rerun
from launcher.launch.spawn import Spawn
from launcher.runs.status import RunStatus


class RerunClient(Client):
    def plan_rerun(
        self,
        run: Name,
        params: Mapping[str, object] | None = None,
        *,
        group: str | None = None,
        on: Name | None = None,
        manifest: Path | None = None,
        **settings: object,
    ) -> Spawn:
        """Checks what `rerun` would start, and that its files are there, changing nothing."""
        require_launch_settings(settings)
        if not isinstance(params, Mapping | None):
            raise ConfigError('`params` takes a dict, such as {"lr": 0.1}.')
        host = None if on is None else find_host(self.fleet, word_for(on))
        if host:
            settings = host.fitted(self.project, settings, manifest)
        return plan_rerun(self.fleet, word_for(run), params or {}, settings, group, manifest, host)

    def rerun(
        self,
        run: Name,
        params: Mapping[str, object] | None = None,
        *,
        group: str | None = None,
        on: Name | None = None,
        **settings: object,
    ) -> list[RunStatus]:
        """Runs a job from its beginning, with the code, inputs and settings that this run had.

        `params` replace some of its parameters. Returns the new run in a list, as `spawn` does.
        """
        return start_all(
            [self.plan_rerun(run, params, group=group, on=on, manifest=None, **settings)]
        )
