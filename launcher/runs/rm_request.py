"""What a user asks `rm` to delete."""

from collections.abc import Sequence
from dataclasses import dataclass

from launcher.base.errors import ConfigError


@dataclass(frozen=True)
class Narrowing:
    """Which of the named runs go, and how much of each."""

    older_than_s: float | None = None
    keep_best: int | None = None
    checkpoints_only: bool = False

    def __bool__(self) -> bool:
        return self != Narrowing()

    def check(self, names: Sequence[str]) -> None:
        age, best = self.older_than_s, self.keep_best
        if age is not None and not (isinstance(age, int | float) and age >= 0):
            raise ConfigError(f"older_than_s must be a number of seconds, not {age!r}.")
        if best is not None and not (isinstance(best, int) and best >= 1):
            raise ConfigError(f"The number of best runs to keep must be 1 or more, not {best!r}.")
        if self and not names and age is None:
            raise ConfigError(
                "Name a run or a group, or give --older-than to choose among all of this "
                "project's runs."
            )


@dataclass(frozen=True)
class Request:
    words: Sequence[str]  # paths, whole ids of runs, and names of groups
    unused: bool
    force: bool
    narrowing: Narrowing
