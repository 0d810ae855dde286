"""What every part of the API shares: the project, and its reporter."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from launcher.base.errors import ConfigError, did_you_mean
from launcher.base.reporter import Reporter
from launcher.project.project import SETTINGS
from launcher.providers.registry import open_project
from launcher.terminal.reporter import TerminalReporter

if TYPE_CHECKING:
    from launcher.runs.fleet import Fleet


class Client:
    def __init__(
        self,
        config: str | Path | None = None,
        env_file: str | Path | None = None,
        store: str | None = None,
        *,
        reporter: Reporter | None = None,
        mine: bool = False,
    ) -> None:
        """Reads the project's files. The default reporter writes progress to stderr.

        With `mine`, names and lists cover only the user's own runs.
        """
        for file in filter(None, (config, env_file)):
            if not Path(file).is_file():
                raise ConfigError(f"{file} is not a file.")
        config_file, keys = (Path(file) if file else None for file in (config, env_file))
        self.reporter = TerminalReporter() if reporter is None else reporter
        self.project = open_project(config_file, keys, store, self.reporter)
        self._mine = mine

    @cached_property
    def fleet(self) -> "Fleet":
        """The project's runs and pods. The commands that only move files never import it."""
        from launcher.runs.fleet import Fleet

        return Fleet(self.project, mine=self._mine)

    @property
    def store_name(self) -> str:
        return self.project.store.name


def require_known_settings(names: Iterable[str]) -> None:
    for name in names:
        if name not in SETTINGS:
            raise ConfigError(f"There is no setting {name!r}.{did_you_mean(name, SETTINGS)}")
