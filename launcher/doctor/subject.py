"""The project under examination, with as much of it as can be read."""

import contextlib
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from agent.core.errors import MayflyError
from agent.core.masking import Masker
from agent.core.records.pod_env import is_key
from launcher.base.reporter import Reporter
from launcher.launch.provider_choice import choose_provider
from launcher.project.config_file import read_env_file
from launcher.project.project import CONFIG_FILE, ENV_FILE
from launcher.project.schema import Config
from launcher.project.store_location import DEFAULT_DIRECTORY
from launcher.providers.registry import ANY, CLOUDS, key_variables, open_project


class Subject:
    """A file that is broken is left out, so that what does not depend on it is still checked."""

    def __init__(
        self,
        config: Path | None,
        env_file: Path | None,
        store: str | None,
        flags: Mapping[str, object],
        reporter: Reporter,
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
            self.project = open_project(config, env_file, store, reporter)
        except (MayflyError, OSError) as error:
            self.config_error, config = str(error), self.config_file.with_name(".no-config")
            self.project = open_project(config, env_file, store, reporter)
        # Checks that do not concern the store use this one, so that a broken store spares them.
        self.storeless = open_project(
            config, env_file, str(self.project.root / DEFAULT_DIRECTORY), reporter
        )
        self.project.env_file = self.storeless.env_file = self.env_file
        try:
            self.settings = self.project.settings(flags)
        except MayflyError as error:
            self.config_error, self.settings = str(error), self.project.config
        self.providers = {self._provider(model) for model in self.settings.models or [""]}

    @property
    def rents(self) -> bool:
        return bool(self.providers & {*CLOUDS, ANY})

    @cached_property
    def masker(self) -> Masker:
        jobs = (self.settings, *self.settings.models.values())
        names = {name for job in jobs for name in job.secrets} | key_variables()
        values = [v for n, v in self.project.variables.items() if is_key(n) or n in names]
        values.append(self.settings.webhook or "")
        # These may come from the files of other programs.
        for cloud in CLOUDS.values():
            with contextlib.suppress(MayflyError, OSError):
                values.append(cloud.find_key(self.project))
        with contextlib.suppress(MayflyError, OSError):
            address = self.project.address.to_env()
            values += [value for name, value in address.items() if is_key(name)]
        return Masker(values)

    def _provider(self, model: str) -> str:
        """Returns the provider that spawn would choose for the model."""
        try:
            settings = self.project.settings(self.flags, model)
            bare = Config(pod=settings.pod, image=settings.image)
            return choose_provider(self.storeless, bare)
        except MayflyError:  # the check of the config reports it
            return self.settings.pod.provider or "local"
