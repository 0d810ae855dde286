"""The project under examination, with as much of it as can be read."""

import os
from collections.abc import Mapping
from pathlib import Path

from agent.core.errors import MayflyError
from agent.core.masking import Masker
from agent.core.records.pod_env import is_key
from launcher.base.terminal import TerminalReporter
from launcher.launch.plan import plan_run
from launcher.launch.sweeps import Variant
from launcher.project.config_file import read_env_file
from launcher.project.project import CONFIG_FILE, ENV_FILE, Project
from launcher.project.schema import Config
from launcher.project.store_location import DEFAULT_DIRECTORY
from launcher.providers.registry import CLOUDS, region_of_volume


class Subject:
    """A file that is broken is left out, so that what does not depend on it is still checked."""

    def __init__(
        self,
        config: Path | None,
        env_file: Path | None,
        store: str | None,
        flags: Mapping[str, object],
    ) -> None:
        self.flags = flags
        self.config_file = config or Path.cwd() / CONFIG_FILE
        self.env_file = env_file or self.config_file.absolute().parent / ENV_FILE
        self.config_error = self.env_error = ""
        try:
            if self.env_file.exists():
                read_env_file(self.env_file)
        except (MayflyError, OSError) as error:
            self.env_error, env_file = str(error), Path(os.devnull)
        try:
            self.project = Project(config, env_file, store, TerminalReporter(), region_of_volume)
        except (MayflyError, OSError) as error:
            self.config_error, config = str(error), self.config_file.with_name(".no-config")
            self.project = Project(config, env_file, store, TerminalReporter(), region_of_volume)
        # For what has nothing to do with the store, and should not fail with it.
        self.storeless = Project(
            config, env_file, str(self.project.root / DEFAULT_DIRECTORY), TerminalReporter()
        )
        self.project.env_file = self.storeless.env_file = self.env_file
        try:
            self.settings = self.project.settings(flags)
        except MayflyError as error:
            self.config_error, self.settings = str(error), self.project.config
        self.providers = {self._provider(model) for model in self.settings.models or [""]}

    @property
    def rents(self) -> bool:
        return bool(self.providers & {*CLOUDS, "any"})

    @property
    def masker(self) -> Masker:
        secrets = {
            n for job in (self.settings, *self.settings.models.values()) for n in job.secrets
        }
        variables = self.project.variables.items()
        return Masker([value.strip() for n, value in variables if is_key(n) or n in secrets])

    def _provider(self, model: str) -> str:
        """As spawn would choose it."""
        try:
            settings = self.project.settings(self.flags, model)
            bare = Config(pod=settings.pod, image=settings.image)
            return plan_run(self.storeless, Variant(model, {}), bare, "true", 0).provider
        except MayflyError:  # the check of the config reports it
            return self.settings.pod.provider or "local"
