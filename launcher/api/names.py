"""The ways in which a caller can name runs."""

from collections.abc import Iterable, Sequence

from launcher.base.errors import ConfigError
from launcher.runs.status import RunStatus as RunStatus

Name = str | RunStatus  # of a run, a model or a group
Names = Name | Sequence[Name]


def flattened(names: Sequence[Names]) -> list[Name]:
    """Lets a method take both `wait(runs)` and `wait(*runs)`."""
    flat: list[Name] = []
    for given in names:
        if isinstance(given, str | RunStatus) or not isinstance(given, Iterable):
            flat.append(given)
        else:
            flat.extend(given)
    return flat


def word_for(name: Name) -> str:
    """The name as a command would be given it."""
    if isinstance(name, RunStatus):
        return name.run_id
    if not isinstance(name, str):
        raise ConfigError("A run is named by a string, or by its RunStatus.")
    return name
