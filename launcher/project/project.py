"""A user's project: its settings from every source, and its store."""

import base64
import json
import os
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from agent.core.store.address import StoreAddress
from agent.core.store.base import Store
from agent.core.store.opening import open_store
from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.project.config_file import (
    Table,
    merge,
    normalise,
    read_config_file,
    read_env_file,
    to_config,
)
from launcher.project.job_flags import with_job_flags
from launcher.project.schema import Config, Group, PodSettings
from launcher.project.store_location import StoreLocation, StoreSettings, locate_store

CONFIG_FILE = "launcher.toml"
ENV_FILE = ".env.runpod"
STATE_DIRECTORY = ".mayfly"
# On a keeper's pod, it holds the user's keys. A cloud sets some of their names to keys of its own.
PACKED_VARIABLES = "MAYFLY_KEEPER_VARIABLES"

# By table, the keys that a flag of spawn or a variable MAYFLY_<KEY> can override.
_KEYS = {
    "pod": PodSettings.__struct_fields__,
    "image": ("base", "repository", "template"),
    "limits": (
        *("max_runtime", "max_cost", "stall", "start_timeout", "keep_on_failure"),
        *("wait_for_capacity", "expected_duration", "stop_on_nan", "retries"),
    ),
    "group": Group.__struct_fields__,
}
SETTINGS = {key: (table, key) for table, keys in _KEYS.items() for key in keys}
SETTINGS["image"] = ("image", "reference")


class Project:
    def __init__(
        self,
        config: Path | None = None,
        env_file: Path | None = None,
        store: str | None = None,
        reporter: Reporter | None = None,
        region_of_volume: Callable[["Project", str], str | None] = lambda project, volume: None,
        provider_names: Sequence[str] | None = None,
    ) -> None:
        """A project knows no provider, so `providers.registry.open_project` gives the last two.

        Without `provider_names`, any name passes until that provider is opened.
        """
        self._provider_names = provider_names
        self.reporter = reporter or Reporter()
        self._region_of_volume = region_of_volume
        self.root = (config.absolute().parent if config else Path.cwd()).resolve()
        self.config_file = config or self.root / CONFIG_FILE
        self.env_file = env_file or self.root / ENV_FILE
        self.has_config = self.config_file.exists()
        if not (self.has_config or store):
            above = next((f for f in self.root.parents if (f / CONFIG_FILE).is_file()), None)
            if above:
                self.reporter.warn(
                    f"{above / CONFIG_FILE} is not used from here. Go there, or give --config."
                )
        self._table = read_config_file(self.config_file, provider_names) if self.has_config else {}
        self._store_flag = store
        from_file = read_env_file(self.env_file) if self.env_file.exists() else {}
        self.variables = from_file | {name: v for name, v in os.environ.items() if v}
        if packed := self.variables.get(PACKED_VARIABLES):
            self.variables |= json.loads(base64.b64decode(packed))

    def settings(
        self,
        flags: Mapping[str, object] | None = None,
        model: str = "",
        earlier: Table | None = None,
        with_variables: bool = True,
        defaults: Table | None = None,
    ) -> Config:
        """Returns the settings of one model.

        A flag wins over the environment, then come the env file, [models.NAME], and the rest of
        the config file. `earlier` holds the settings of a resumed run, which replace the file's.
        """
        own = self._table.get("models", {}).get(model, {})
        table = merge(merge(defaults or {}, self._table), own)
        names_gpu = own.get("pod", {}).get("gpu") or (flags or {}).get("gpu")
        if names_gpu and "cpus" not in own.get("pod", {}):  # it outranks `cpus` under [pod]
            table = merge(table, {"pod": {"cpus": 0}})
        table = with_job_flags(table | (earlier or {}), flags or {})
        for name, (section, key) in SETTINGS.items():
            variable = f"MAYFLY_{name.upper()}"
            source, value = f"--{name.replace('_', '-')}", (flags or {}).get(name)
            if value is None or value == ():
                source, value = variable, self.variables.get(variable) if with_variables else None
            if value is not None:
                value = list(value) if isinstance(value, tuple) else value
                override: Table = normalise({section: {key: value}}, Config)
                overriding = to_config(override, source, self._provider_names)
                table = merge(table, override)
                if name == "image":  # a template in the file would otherwise win over it
                    table = merge(table, {"image": {"template": None}})
                elif name == "interruptible" and not overriding.pod.interruptible:
                    table = merge(table, {"pod": {"bid": None}})
        return to_config(table, str(self.config_file), self._provider_names)

    @cached_property
    def config(self) -> Config:
        return to_config(self._table, str(self.config_file))

    @property
    def name(self) -> str:
        return unicodedata.normalize("NFC", self.config.name or self.root.name)

    def variable(self, name: str) -> str:
        """A key or an address, without the white space that pasting adds; "" if unset."""
        value = self.variables.get(name, "").strip()
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"{name} holds a character that no key has. Paste it again.")
        return value

    def secret_values(self, names: Sequence[str]) -> dict[str, str]:
        return {name: self.variables[name] for name in names if name in self.variables}

    @cached_property
    def location(self) -> StoreLocation:
        keys = StoreSettings(
            self.root,
            self.env_file,
            self.variable,
            lambda: self.config.pod.volume,
            partial(self._region_of_volume, self),
        )
        if given := self._store_flag or self.variables.get("MAYFLY_STORE"):
            return locate_store(keys, given, Path.cwd() if self._store_flag else self.root)
        return locate_store(keys, self.config.store, self.root)

    @property
    def address(self) -> StoreAddress:
        return self.location.address

    @cached_property
    def store(self) -> Store:
        return open_store(self.address, notify=self.reporter.say)

    def state_directory(self) -> Path:
        """Returns .mayfly/, which is created on first use and hidden from git."""
        directory = self.root / STATE_DIRECTORY
        directory.mkdir(exist_ok=True)
        (directory / ".gitignore").write_text("*\n")
        return directory

    def prepare_store(self) -> None:
        """Call this before the first write, so that git ignores a store inside the project."""
        if Path(self.address.url).is_relative_to(self.root / STATE_DIRECTORY):
            self.state_directory()
