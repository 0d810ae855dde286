"""--env, --data and --setup, which change the job and not its pod."""

from collections.abc import Mapping
from os import PathLike, fspath

from launcher.base.errors import ConfigError
from launcher.project.config_file import Table, merge, normalise
from launcher.project.schema import Config

JOB_FLAGS = ("env", "data", "setup")


def with_job_flags(table: Table, flags: Mapping[str, object]) -> Table:
    """`env` and `data` add to the file's, and `setup` replaces it."""
    if env := flags.get("env"):
        table = merge(table, normalise({"env": _variables(env)}, Config))
    if data := flags.get("data"):
        listed = data if isinstance(data, list | tuple) else [data]
        given = [fspath(item) if isinstance(item, PathLike) else item for item in listed]
        if not all(
            isinstance(item, dict) or (isinstance(item, str) and item.strip()) for item in given
        ):
            raise ConfigError("--data takes a path, a URL, store:KEY or run:NAME.")
        items = list(table.get("inputs", {}).get("data", []))
        for item in normalise({"inputs": {"data": given}}, Config)["inputs"]["data"]:
            items += [] if item in items else [item]
        table = merge(table, {"inputs": {"data": items}})
    if (setup := flags.get("setup")) is not None:
        table = table | {"setup": setup or None}
    return table


def _variables(given: object) -> Table:
    """No error quotes what was given, which may be a key."""
    pairs = [given] if isinstance(given, str) else given
    if isinstance(pairs, Mapping):
        if all(isinstance(value, str | int | float) for value in pairs.values()):
            return dict(pairs)
    elif isinstance(pairs, list | tuple) and all("=" in str(pair) for pair in pairs):
        return dict(str(pair).split("=", 1) for pair in pairs)
    raise ConfigError("--env takes NAME=VALUE. To pass a secret, list its name in `secrets`.")
