"""The launcher's own errors."""

import difflib
from collections.abc import Iterable

from agent.core.errors import MayflyError


class ConfigError(MayflyError):
    """Wrong usage or configuration: exit code 2."""


class MissingInputError(ConfigError):
    """[inputs] names a file that is not on this machine."""


class ProviderError(MayflyError):
    """The provider refused, or could not be reached."""


class NoCapacityError(ProviderError):
    """No pod was made for this request, but the next candidate may succeed."""


class NotAllowedError(NoCapacityError):
    """The next candidate may succeed, but this one will be refused however long we wait."""


class CreateUncertainError(ProviderError):
    """The pod may or may not exist: look for it before asking again."""


class WaitTimeoutError(MayflyError):
    """The runs go on; only the wait for them has ended."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest choice; "" if none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]}?" if near else ""
