"""Fits a pod's variables into Vast's limits."""

import json

from launcher.base.errors import ConfigError
from launcher.image.older_agent import RENEW_AGENT
from launcher.providers import long_values

MAX_ENV_CHARACTERS = 32_768
# No source settles the limit of one value, and a pod that got half a key could save nothing.
MAX_VALUE_CHARACTERS = 256


def fit_variables(variables: dict[str, str], has_old_agent: bool) -> dict[str, str]:
    long = long_values.too_long(variables, MAX_VALUE_CHARACTERS)
    if long and has_old_agent:
        raise ConfigError(
            f"Vast gets a value of over {MAX_VALUE_CHARACTERS} characters in pieces, and the "
            f"image's older entrypoint would not join those of {', '.join(long)}. {RENEW_AGENT}"
        )
    fitted = long_values.split(variables, MAX_VALUE_CHARACTERS)
    if (size := len(json.dumps(fitted, separators=(",", ":")))) > MAX_ENV_CHARACTERS:
        raise ConfigError(
            f"Vast takes {MAX_ENV_CHARACTERS:,} characters of variables in all, and this pod's "
            f"come to {size:,}, Mayfly's own included. Shorten {', '.join(long) or '`secrets`'}, "
            "or use RunPod."
        )
    return fitted
